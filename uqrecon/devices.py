"""Which device runs the work, and how exactly it computes."""

import ctypes
import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from uqrecon.errors import InputError

log = logging.getLogger(__name__)


@cache
def has_kernels(device: torch.device) -> bool:
    """A torch build has none for cards that are older or newer than it knows."""
    try:
        return torch.ones(1, device=device).add(1).item() == 2
    except RuntimeError:
        log.warning("This build of torch can't run on %s.", device_name(device))
        return False


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Under `torchrun`, each process of a machine takes its own card."""
    if isinstance(name, torch.device):
        return name
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not (asked := re.fullmatch(r"auto|cuda(?::(\d+))?", name)):
        raise InputError(f"device is '{name}'; it must be auto, cpu, cuda or cuda:N")
    if asked[1] and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise InputError(f"device is '{name}', but each process needs its own card; set CUDA_VISIBLE_DEVICES instead")
    index = int(asked[1] or os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise InputError(f"device is '{name}', but torch finds {torch.cuda.device_count()} CUDA devices")
    if has_kernels(device := torch.device("cuda", index)):
        return device
    if name == "auto":
        return torch.device("cpu")
    raise InputError(f"device is '{name}', but this torch has no kernels for {device_name(device)}; install another")


def device_name(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def card_bytes(device: torch.device) -> int | None:
    """A GPU's whole memory, which unlike its free memory is the same in every run."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off TF32 and the caller's autocast for a while, whose rounding would pass for EU, and fix cuDNN's order."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before, deterministic = [backend.fp32_precision for backend in backends], torch.backends.cudnn.deterministic
    try:
        torch.backends.cudnn.deterministic = True
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.backends.cudnn.deterministic = deterministic
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, which then zeroes it again page by page.

    It can't be undone, so only our own commands call it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)

"""Devices and ranks. Without `torchrun` there is one rank and these do nothing."""

import atexit
import ctypes
import os
import platform
from datetime import timedelta
from typing import Any, TypeVar

import ignite.distributed as idist
import torch

from uqrecon.errors import InputError

T = TypeVar("T")


def start(name: str) -> torch.device:
    """Choose the device, and join the other ranks if there are any."""
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device is '{name}'; it must be auto, cpu, cuda or cuda:N")
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise InputError(f"device is '{name}', but torch finds {torch.cuda.device_count()} CUDA devices")
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # its rounding would pass for EU
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not torch.distributed.is_initialized():
        idist.initialize("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
        atexit.register(idist.finalize)
    keep_freed_memory()
    return device


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, which then zeroes it again page by page."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def is_main() -> bool:
    return idist.get_rank() == 0


def barrier() -> None:
    idist.barrier()


def share(items: list[T]) -> list[T]:
    """This rank's part. No item is repeated to even the parts out."""
    return items[idist.get_rank() :: idist.get_world_size()]


def gather(items: list[T]) -> list[T]:
    """The inverse of `share`, on every rank."""
    if (ranks := idist.get_world_size()) == 1:
        return items
    parts: list[Any] = [None] * ranks
    torch.distributed.all_gather_object(parts, items)
    return [parts[index % ranks][index // ranks] for index in range(sum(map(len, parts)))]

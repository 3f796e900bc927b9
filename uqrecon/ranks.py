"""The processes that `torchrun` starts. Without it there is one rank, and these do nothing."""

import atexit
import logging
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from uqrecon.devices import choose_device


def join_ranks(device: str | torch.device) -> None:
    """Only the first rank goes on logging."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        device = choose_device(device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
        atexit.register(dist.destroy_process_group)
        if not is_main():
            logging.getLogger("uqrecon").setLevel(logging.ERROR)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_main() -> bool:
    return rank() == 0


def barrier() -> None:
    if count() > 1:
        dist.barrier()


def share[T](items: list[T]) -> list[T]:
    """This rank's part. No item is repeated to even the parts out."""
    return items[rank() :: count()]


def gather[T](items: list[T]) -> list[T]:
    """The inverse of `share`, on every rank."""
    if (ranks := count()) == 1:
        return items
    parts: list[Any] = [None] * ranks
    dist.all_gather_object(parts, items)
    return [parts[index % ranks][index // ranks] for index in range(sum(map(len, parts)))]

"""Random draws as functions of named keys, so that resuming, batching and sharding change nothing."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

type Key = tuple[str | int | float, ...]


def seed_of(key: Key) -> int:
    """A 63-bit seed that is the same in every process."""
    return int.from_bytes(hashlib.sha256("\0".join(map(str, key)).encode()).digest()[:8], "big") >> 1


def numpy_rng(*key: str | int | float) -> np.random.Generator:
    return np.random.default_rng(seed_of(key))


def torch_rng(*key: str | int | float) -> torch.Generator:
    """A CPU generator: draws are made there and moved, so that every device sees the same numbers."""
    return torch.Generator().manual_seed(seed_of(key))


@contextmanager
def seeded(*key: str | int | float) -> Iterator[None]:
    """Seed torch's global CPU generator for a while, and then give the caller's state back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_of(key))
        yield

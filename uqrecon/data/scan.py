"""What the three values (`Image`, `Sinogram` and `KSpace`) share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F

from uqrecon.data.grid import Grid
from uqrecon.errors import reading
from uqrecon.memory import require

type Stacks = dict[str, Any]  # arrays, or things indexed like them, whose first axis is the slice
type Batch = dict[str, Any]


class Scan(ABC):
    """A stack of slices, in memory or in a file whose header has been read.

    Attributes:
        path: The file that it came from, if any.
        modality: What the scan itself says, if anything.
        is_measurement: False for an image, whose measurement is to be simulated.
        complete: Whether it holds a truth: an image, or a fully sampled measurement.
        streams: Whether `load` is cheap because slices are read on demand.
        fastmri: Whether it is a fastMRI file, which is masked, scored and written as fastMRI does it.
    """

    grid: Grid
    path: Path | None = None
    modality: str | None = None
    is_measurement = True
    complete = True
    streams = False
    fastmri = False
    coils = 1
    notes: tuple[str, ...] = ()

    @property
    def slices(self) -> int:
        return self.grid.stack_shape[0]

    @property
    def batch_key(self) -> object:
        """Slices of scans with equal keys can share a training batch."""
        return self.path

    @abstractmethod
    def load(self, truth: bool) -> Stacks:
        """The scan's arrays. Without `truth`, one that is costly to work out may be left out."""

    def read(self, stacks: Stacks, index: int) -> dict[str, np.ndarray]:
        return {key: np.asarray(stack[index]) for key, stack in stacks.items()}

    @abstractmethod
    def seed_name(self, stacks: Stacks) -> str:
        """What stands for this scan in seeds."""

    @abstractmethod
    def describe(self) -> str:
        """What kind of scan this is, in one line."""


def outline(image: np.ndarray) -> str:
    """A coarse outline. As a seed, it keeps a scan's name, format and units from changing its result."""
    blocks = F.adaptive_avg_pool2d(torch.tensor(np.ascontiguousarray(image, dtype=np.float64))[None], 8).numpy()
    return np.packbits(blocks > blocks.mean()).tobytes().hex()


@dataclass(frozen=True)
class Volume:
    """A scan with its arrays at hand."""

    scan: Scan
    stacks: Stacks

    @classmethod
    def of(cls, scan: Scan, truth: bool = True) -> Self:
        with reading(scan.path):
            require(0 if scan.streams else 8 * math.prod(scan.grid.shape))  # decoding holds two copies
            return cls(scan, scan.load(truth and scan.complete))


def read_batch(slices: Sequence[tuple[Volume, int]]) -> Batch:
    """`scan` (the first slice's), and tensors in the scan's units: `image`, `sinogram` or `kspace`."""
    arrays = []
    for volume, index in slices:
        with reading(volume.scan.path):
            arrays.append(volume.scan.read(volume.stacks, index))
    batch = {key: np.stack([part[key] for part in arrays]) for key in arrays[0]}
    if "image" in batch:
        batch["image"] = np.ascontiguousarray(batch["image"][:, None], dtype=np.float32)
    return {key: torch.from_numpy(values) for key, values in batch.items()} | {"scan": slices[0][0].scan}

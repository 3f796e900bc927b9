"""A scan: a file whose header has been read, and whose slices can be."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon.data.grid import Grid
from uqrecon.errors import InputError

Stacks = dict[str, Any]  # arrays, or things indexed like them, whose first axis is the slice


class Scan(ABC):
    """
    Attributes:
        modality: What the file itself says, if anything.
        complete: Whether it holds a truth: an image, or a fully sampled measurement.
        streams: Whether `load` is cheap because slices are read on demand.
    """

    path: Path
    grid: Grid
    modality: str | None = None
    complete = True
    streams = False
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


class ImageScan(Scan):
    """An image, whose measurement is to be simulated."""

    @abstractmethod
    def voxels(self) -> np.ndarray:
        """In the file's axis order and real units."""

    @property
    def batch_key(self) -> object:
        return self.grid.stack_shape[1:]

    def load(self, truth: bool = True) -> Stacks:
        voxels = self.voxels()
        if voxels.dtype.kind not in "buif":
            raise InputError(f"holds {voxels.dtype} voxels; give one real value a voxel, such as the magnitude")
        stack = self.grid.to_stack(voxels)
        if voxels.dtype.kind == "f" and (bad := [int((~np.isfinite(image)).sum()) for image in stack]) and any(bad):
            raise InputError(f"has {sum(bad)} NaN or infinite voxels, the first in slice {np.flatnonzero(bad)[0]}")
        return {"image": stack}

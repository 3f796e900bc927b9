"""Sinograms from an array with its axes in any order, in memory that doesn't grow with the number of slices."""

from typing import Any, ClassVar

import numpy as np

from uqrecon import limits
from uqrecon.data.keys import Arranged
from uqrecon.data.sinogram import AXES

BLOCK_BYTES = 2**27
COMPRESSED_BLOCK_BYTES = 2**32  # any row of a compressed frame costs as much as all of them


class Rows:
    """(slices, views, detectors), keeping only the chosen `views` of the array.

    A file of projections spreads each slice over all of itself, so slices that are read in order come in blocks.
    """

    latest: ClassVar[tuple[object, int, np.ndarray]] = (None, 0, np.empty(0))  # one block for all that are open

    def __init__(self, array: Any, axes: str, views: np.ndarray | None = None) -> None:
        arranged = Arranged(array, axes, AXES)
        self.array, self.axes, self.views, self.token = array, arranged.axes, views, object()
        slices, stored, detectors = arranged.shape
        self.shape = slices, stored if views is None else len(views), detectors
        limits.check_range("the number of slices", slices, 1, limits.SLICES)
        limits.check_range("the number of views", self.shape[1], 2, limits.VIEWS)
        limits.check_range("the number of detectors", detectors, limits.SMALLEST_SIDE, limits.DETECTORS)
        budget = COMPRESSED_BLOCK_BYTES if getattr(array, "compressed", False) else BLOCK_BYTES
        self.at_once = max(budget // (stored * detectors * array.dtype.itemsize), 1)

    def __getitem__(self, index: int) -> np.ndarray:
        token, start, block = Rows.latest
        if token is not self.token or not start <= index < start + len(block):
            in_order = index == 0 or (token is self.token and index == start + len(block))
            start, count = index, self.at_once if in_order else 1
            if self.at_once >= self.shape[0]:
                start, count = 0, self.shape[0]
            if self.axes[0] == "slice":
                start, count = index, 1
            del block
            Rows.latest = None, 0, np.empty(0)  # free it before the next is read
            block = self.block(start, start + count)
            Rows.latest = self.token, start, block
        return block[index - start] if self.views is None else block[index - start][self.views]

    def block(self, start: int, stop: int) -> np.ndarray:
        values = self.array[tuple(slice(start, stop) if name == "slice" else slice(None) for name in self.axes)]
        values = values.transpose([self.axes.index(name) for name in AXES if name in self.axes])
        return np.asarray(values if values.ndim == 3 else values[None])

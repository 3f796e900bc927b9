"""Volume to slices. These transforms work on a batch: a dict that names its (case, slice) pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from cachetools import LRUCache
from monai.transforms import Transform
from torch import Tensor

from uqrecon.data.cache import SliceCache
from uqrecon.data.case import Case
from uqrecon.data.grid import Grid
from uqrecon.data.readers import open_scan
from uqrecon.data.scan import Scan, Stacks
from uqrecon.errors import reading

Batch = dict[str, Any]


@dataclass(frozen=True)
class Volume:
    scan: Scan
    stacks: Stacks


def resize(images: Tensor, grid: Grid) -> Tensor:
    shape = grid.stack_shape[1:]
    return images if images.shape[-2:] == shape else F.interpolate(images, shape, mode="bilinear", antialias=True)


class LoadSliced(Transform):
    """Reads the batch's `slices`, a list of (case, index), as tensors in the file's units.

    It adds `scan` (the first slice's), and `image`, `sinogram` or `kspace`.
    """

    def __init__(self, cache: SliceCache | None = None, truth: bool = True) -> None:
        self.cache, self.truth = cache, truth
        self.scans: LRUCache[Case, Scan] = LRUCache(20_000)
        self.decoded: dict[Case, Stacks] = {}

    def scan(self, case: Case) -> Scan:
        if case not in self.scans:
            self.scans[case] = open_scan(case)
        return self.scans[case]

    def volume(self, case: Case) -> Volume:
        """From the cache, or else decoded and kept until the next case."""
        scan = self.scan(case)
        if self.cache and (stacks := self.cache.stacks(case)):
            return Volume(scan, stacks)
        if case not in self.decoded:
            self.decoded.clear()
            with reading(case.path):
                self.decoded[case] = scan.load(self.truth and scan.complete)
        return Volume(scan, self.decoded[case])

    def __call__(self, data: Batch) -> Batch:
        slices: Sequence[tuple[Case, int]] = data["slices"]
        volumes = {case: self.volume(case) for case in dict.fromkeys(case for case, _ in slices)}
        arrays = []
        for case, index in slices:
            with reading(case.path):
                arrays.append(volumes[case].scan.read(volumes[case].stacks, index))
        batch = {key: np.stack([part[key] for part in arrays]) for key in arrays[0]}
        if "image" in batch:
            batch["image"] = np.ascontiguousarray(batch["image"][:, None], dtype=np.float32)
        return (
            data
            | {key: torch.from_numpy(values) for key, values in batch.items()}
            | {"scan": volumes[slices[0][0]].scan}
        )

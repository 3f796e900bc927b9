"""NIfTI."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from uqrecon.data.case import Case
from uqrecon.data.grid import Grid
from uqrecon.data.image import Image, spatial
from uqrecon.errors import InputError


class NiftiScan(Image):
    def __init__(self, path: Path) -> None:
        self.path: Path = path
        with path.open("rb") as file:
            self.compressed = file.read(2) == b"\x1f\x8b"
        with self.open() as file:
            self.format: Any = nib.Nifti2Image if b"n+2" in file.read(8) else nib.Nifti1Image
            file.seek(0)
            image = self.format.from_stream(file)
        units = {"meter": 1000.0, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1.0)
        self.grid = Grid.of(spatial(image.shape), image.affine, units)
        claimed = math.prod(self.grid.shape) * image.get_data_dtype().itemsize
        if claimed > path.stat().st_size * (1040 if self.compressed else 1):  # deflate's best ratio
            raise InputError(f"is truncated: its header claims {claimed:,} bytes of voxels")

    def open(self) -> Any:
        return igzip.open(self.path) if self.compressed else self.path.open("rb")

    def voxels(self) -> np.ndarray:
        with self.open() as file:
            proxy = self.format.from_file_map(self.format.make_file_map({"image": file}), mmap=False).dataobj
            voxels = np.asarray(proxy, dtype=None if (proxy.slope, proxy.inter) == (1, 0) else np.float32)
            file.read(1)  # gzip checks its checksum only at the end
        return voxels


def read(case: Case) -> Image:
    return NiftiScan(case.path)

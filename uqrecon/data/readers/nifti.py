"""NIfTI, in one file or as a `.hdr` and `.img` pair, and the older Analyze pairs."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from uqrecon.data.case import Case
from uqrecon.data.grid import LPS, Forms, Grid
from uqrecon.data.image import Image, spatial
from uqrecon.errors import InputError


def grid_of(image: Any) -> Grid:
    header, shape = image.header, spatial(image.shape)
    unplaced = Forms(LPS @ np.diag([*(*header.get_zooms(), 1)[:3], 1]), 0, 0)
    if not isinstance(header, nib.Nifti1Header):
        return Grid.of(shape, image.affine, forms=unplaced)
    units = {"meter": 1000.0, "micron": 0.001}.get(header.get_xyzt_units()[0], 1.0)
    codes = int(header["qform_code"]), int(header["sform_code"])
    if not any(codes):
        return Grid.of(shape, image.affine, units, unplaced)
    # Without a qform, ITK still takes the spacing from that form's fields.
    qform = header.get_qform() if codes[0] else unplaced.qform
    return Grid.of(shape, image.affine, units, Forms(qform, *codes))


def check_size(image: Any, path: Path, compressed: bool) -> None:
    claimed = math.prod(image.shape) * image.get_data_dtype().itemsize
    if claimed > path.stat().st_size * (1040 if compressed else 1):  # deflate's best ratio
        raise InputError(f"is truncated: its header claims {claimed:,} bytes of voxels")


def real_values(proxy: Any) -> np.ndarray:
    return np.asarray(proxy, dtype=None if (proxy.slope, proxy.inter) == (1, 0) else np.float32)


class NiftiScan(Image):
    def __init__(self, path: Path) -> None:
        self.path: Path = path
        with path.open("rb") as file:
            self.compressed = file.read(2) == b"\x1f\x8b"
        with self.open() as file:
            self.format: Any = nib.Nifti2Image if b"n+2" in file.read(8) else nib.Nifti1Image
            file.seek(0)
            image = self.format.from_stream(file)
        self.grid = grid_of(image)
        check_size(image, path, self.compressed)

    def open(self) -> Any:
        return igzip.open(self.path) if self.compressed else self.path.open("rb")

    def voxels(self) -> np.ndarray:
        with self.open() as file:
            image = self.format.from_file_map(self.format.make_file_map({"image": file}), mmap=False)
            voxels = real_values(image.dataobj)
            file.read(1)  # gzip checks its checksum only at the end
        return voxels


class PairScan(Image):
    def __init__(self, path: Path) -> None:
        files = {kind: Path(str(file.filename)) for kind, file in nib.Nifti1Pair.filespec_to_file_map(path).items()}
        for file in files.values():
            if not file.exists():
                raise InputError(f"{file.name} is missing; a .hdr and its .img belong side by side")
        self.image: Any = nib.load(path, mmap=False)
        self.path, self.grid = path, grid_of(self.image)
        check_size(self.image, files["image"], compressed=False)

    def voxels(self) -> np.ndarray:
        return real_values(self.image.dataobj)


def read(case: Case) -> Image:
    return PairScan(case.path) if case.path.suffix.lower() in (".hdr", ".img") else NiftiScan(case.path)

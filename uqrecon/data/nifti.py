"""Writes maps on their scan's grid, without holding a volume in memory."""

from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from uqrecon.data.grid import Grid
from uqrecon.files import atomic


def write_nifti(path: Path, stack: np.ndarray, grid: Grid, description: str = "") -> None:
    """`stack` is (slices, rows, columns). The header is made afresh, so nothing of the input's text is carried over."""
    header = nib.Nifti1Header()
    header.set_data_shape(grid.shape)
    header.set_data_dtype(stack.dtype)
    header.set_xyzt_units({1000.0: "meter", 0.001: "micron"}.get(grid.millimetres, "mm"))
    header.set_sform(grid.affine, "scanner")
    header.set_qform(grid.affine, "scanner")
    if not np.allclose(header.get_qform(), grid.affine, atol=1e-3):  # a qform can't hold a gantry tilt's shear
        header["qform_code"] = 0
    header["descrip"] = description.encode("ascii", "replace")[:79]
    header["vox_offset"] = 352
    with atomic(path) as partial, partial.open("wb") as raw, igzip.IGzipFile("", "wb", 1, raw, mtime=0) as file:
        file.write(header.binaryblock + bytes(4))
        for plane in grid.to_file(stack).T:
            file.write(np.ascontiguousarray(plane).tobytes())


class MapFile:
    """Collects a map's slices in a scratch file beside its final path."""

    def __init__(self, path: Path) -> None:
        self.path, self.scratch = path, path.with_name(f".{path.name}.slices")

    def append(self, slices: np.ndarray) -> None:
        with self.scratch.open("ab") as file:
            file.write(slices.astype(np.float32, copy=False).tobytes())

    def stack(self, grid: Grid) -> np.ndarray:
        return np.memmap(self.scratch, np.float32, "r", shape=grid.stack_shape)

    def finish(self, grid: Grid, description: str) -> None:
        write_nifti(self.path, self.stack(grid), grid, description)
        self.scratch.unlink()

"""Writes maps on their scan's grid, without holding a volume in memory."""

import sys
from pathlib import Path
from typing import BinaryIO

import nibabel as nib
import numpy as np
from isal import igzip

from uqrecon.data.formats import stem_of
from uqrecon.data.grid import LPS, Forms, Grid
from uqrecon.files import atomic

SCANNER, ALIGNED = 1, 2  # NIfTI's codes. ITK prefers a qform to an aligned sform, and nibabel any sform to a qform.
NRRD_TYPES = {"float32": "float", "float64": "double", "bool": "uint8"}


def write_nifti(path: Path, stack: np.ndarray, grid: Grid, description: str = "") -> None:
    """`stack` is (slices, rows, columns). The header is made afresh, so nothing of the input's text is carried over.

    Where ITK can't place the NIfTI file, the same voxels go into a `.nrrd` file beside it, which it can.
    """
    header = placed_header(grid)
    header.set_data_dtype(stack.dtype)
    header["descrip"] = description.encode("ascii", "replace")[:79]
    header["vox_offset"] = 352
    if needs_nrrd(grid):
        write_nrrd(path.with_name(f"{stem_of(path)}.nrrd"), stack, grid)
    with atomic(path) as partial, partial.open("wb") as file:
        write_packed(file, header.binaryblock + bytes(4), grid.to_file(stack))


def write_nrrd(path: Path, stack: np.ndarray, grid: Grid) -> None:
    vectors = [f"({x:.9g},{y:.9g},{z:.9g})" for x, y, z in (LPS @ grid.affine)[:3].T * grid.millimetres]
    voxels = grid.to_file(stack)
    fields = {
        "type": NRRD_TYPES.get(stack.dtype.name, stack.dtype.name),
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, voxels.shape)),
        "space directions": " ".join(vectors[:3]),
        "space origin": vectors[3],
        "kinds": "domain domain domain",
        "endian": sys.byteorder,
        "encoding": "gzip",
    }
    lines = ["NRRD0004", *(f"{name}: {value}" for name, value in fields.items())]
    with atomic(path) as partial, partial.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        write_packed(file, b"", voxels)


def write_packed(file: BinaryIO, start: bytes, voxels: np.ndarray) -> None:
    with igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
        packed.write(start)
        for plane in voxels.T:
            packed.write(np.ascontiguousarray(plane, dtype=plane.dtype.newbyteorder("=")).tobytes())


def placed_header(grid: Grid) -> nib.Nifti1Header:
    """With a NIfTI input's own forms and codes, or else with the affine as both forms."""
    header = nib.Nifti1Header()
    header.set_data_shape(grid.shape)
    header.set_xyzt_units({1000.0: "meter", 0.001: "micron"}.get(grid.millimetres, "mm"))
    forms = grid.forms or Forms(upright(grid.affine), 0 if is_sheared(grid) else SCANNER, SCANNER)
    header.set_sform(grid.affine, forms.sform_code)
    header.set_qform(forms.qform, forms.qform_code)
    if not (forms.qform_code or forms.sform_code):
        # Each viewer makes up its own place for such a file. Once the grid has changed, both must be stated.
        unchanged = np.allclose(header.get_base_affine(), grid.affine, atol=1e-4) and not forms.qform[:3, 3].any()
        header["qform_code"], header["sform_code"] = (0, 0) if unchanged else (SCANNER, ALIGNED)
    return header


def upright(affine: np.ndarray) -> np.ndarray:
    """The affine with its axes at right angles, as a qform needs. The first slice stays where it is."""
    turn, sides = np.linalg.qr(affine[:3, :3])
    return np.asarray(nib.affines.from_matvec(turn * np.diag(sides), affine[:3, 3]))


def is_sheared(grid: Grid) -> bool:
    """Whether right angles would move a voxel by more than a quarter of its shortest side."""
    moved = np.abs(grid.affine - upright(grid.affine))[:3, :3] @ (np.array((*grid.shape, 1)[:3]) - 1)
    return bool(moved.max() > 0.25 * nib.affines.voxel_sizes(grid.affine).min())


def needs_nrrd(grid: Grid) -> bool:
    """ITK refuses a sheared sform, such as a gantry tilt's, unless it has a qform to use instead."""
    if grid.forms is None:
        return is_sheared(grid)
    directions = grid.affine[:3, :3] / nib.affines.voxel_sizes(grid.affine)
    return not grid.forms.qform_code and not np.allclose(directions.T @ directions, np.eye(3), atol=1e-4)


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

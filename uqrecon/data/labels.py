"""A case's lesion mask, on the grid of its outputs."""

import nibabel as nib
import numpy as np
import torch

from uqrecon.data.case import Case
from uqrecon.data.grid import LPS, Grid, resize
from uqrecon.data.image import Image
from uqrecon.data.readers import open_scan
from uqrecon.data.readers.pictures import PictureScan
from uqrecon.data.scan import Scan
from uqrecon.errors import InputError, reading


def draw_spheres(spheres: tuple[tuple[float, ...], ...], grid: Grid) -> np.ndarray:
    """Voxels whose centres lie in a sphere. A sphere that falls between slices keeps its nearest voxel."""
    mask, affine = np.zeros(grid.stack_shape, dtype=np.uint8), LPS @ grid.stack_affine
    inverse, shape = np.linalg.inv(affine), np.array(mask.T.shape)
    for *centre, diameter in spheres:
        middle = nib.affines.apply_affine(inverse, centre)
        reach = diameter / 2 * np.linalg.norm(inverse[:3, :3], axis=1) + 1
        low, high = np.clip(np.floor(middle - reach), 0, shape), np.clip(np.ceil(middle + reach) + 1, 0, shape)
        voxels = np.mgrid[tuple(slice(int(a), int(b)) for a, b in zip(low, high, strict=True))].reshape(3, -1).T
        inside = np.linalg.norm(nib.affines.apply_affine(affine, voxels) - centre, axis=1) <= diameter / 2
        mask.T[tuple(voxels[inside | (voxels == np.round(middle)).all(1)].T)] = 1
    return mask


def drawn_on_qform(mask: Grid, scan: Grid) -> bool:
    """A mask saved by an ITK-based viewer has the place that ITK gave the scan, which may not be nibabel's."""
    if scan.forms is None or (scan.forms.sform_code and not scan.forms.qform_code):
        return False
    return np.allclose(mask.affine, scan.forms.qform, atol=0.01)


def lesion_mask(case: Case, scan: Scan, grid: Grid) -> np.ndarray | None:
    """(slices, rows, columns) of 0 and 1 on `grid`, which is the scan's, perhaps resized. None if unlabelled."""
    if case.label is None:
        return None if case.spheres is None else draw_spheres(case.spheres, grid)
    label = open_scan(Case(case.name, case.label))
    with reading(case.label):
        if not isinstance(label, Image):
            raise InputError("a mask must be an image")
        placed = isinstance(scan, Image) and not any(isinstance(part, PictureScan) for part in (scan, label))
        same_shape = (*label.grid.shape, 1)[:3] == (*scan.grid.shape, 1)[:3]
        if same_shape and (not placed or drawn_on_qform(label.grid, scan.grid)):
            label.grid = scan.grid
        if label.grid.stack_shape != scan.grid.stack_shape or not np.allclose(
            label.grid.stack_affine, scan.grid.stack_affine, atol=0.1
        ):
            raise InputError(f"isn't on the same grid as {case.path.name}; resample the mask to the scan")
        masks = [torch.from_numpy(np.ascontiguousarray(mask > 0)) for mask in label.load()["image"]]
    return np.stack([(resize(m[None, None].float(), grid)[0, 0] >= 0.5).numpy() for m in masks]).astype(np.uint8)

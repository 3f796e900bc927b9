"""A case's lesion mask, on the grid of its outputs."""

import nibabel as nib
import numpy as np
import torch

from uqrecon.data.case import Case
from uqrecon.data.formats import PICTURE_SUFFIXES, suffix_of
from uqrecon.data.grid import LPS, Grid, resize
from uqrecon.data.readers import open_scan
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
    """(slices, rows, columns) of labels on `grid`, which is the scan's, perhaps resized. None if unlabelled."""
    if case.label is None:
        return None if case.spheres is None else draw_spheres(case.spheres, grid)
    return place_mask(open_scan(Case(case.name, case.label)), scan, grid)


def has_place(scan: Scan) -> bool:
    return not scan.is_measurement and not (scan.path and suffix_of(scan.path) in PICTURE_SUFFIXES)


def place_mask(mask: Scan, scan: Scan, grid: Grid) -> np.ndarray:
    """Whole numbers are labels, and any other value above zero is label 1."""
    with reading(mask.path):
        if mask.is_measurement:
            raise InputError("a mask must be an image")
        same_shape = (*mask.grid.shape, 1)[:3] == (*scan.grid.shape, 1)[:3]
        if same_shape and (not (has_place(scan) and has_place(mask)) or drawn_on_qform(mask.grid, scan.grid)):
            mask.grid = scan.grid
        if mask.grid.stack_shape != scan.grid.stack_shape or not np.allclose(
            mask.grid.stack_affine, scan.grid.stack_affine, atol=0.1
        ):
            raise InputError(
                f"isn't on the same grid as {scan.path.name if scan.path else 'the scan'}; resample the mask to it"
            )
        stack = mask.load(truth=True)["image"]
    if stack.dtype.kind == "f" and any((image % 1).any() for image in stack):
        stack = stack > 0
    kind = np.min_scalar_type(max(int(stack.max()), 0))
    return np.stack([resize_labels(np.maximum(image, 0).astype(kind), grid) for image in stack])


def resize_labels(labels: np.ndarray, grid: Grid) -> np.ndarray:
    """A pixel that is at least half labelled takes the label that covers most of it."""
    values = np.unique(labels[labels > 0])
    if labels.shape == grid.stack_shape[1:] or not len(values):
        return labels if len(values) else np.zeros(grid.stack_shape[1:], labels.dtype)
    shares = resize(torch.from_numpy(labels == values[:, None, None])[None].float(), grid)[0].numpy()
    return np.asarray(values[shares.argmax(0)] * (shares.sum(0) >= 0.5))

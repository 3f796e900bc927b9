"""An image, whose measurement is to be simulated."""

import math
from typing import Any

import numpy as np

from uqrecon.data.grid import LPS, Grid
from uqrecon.data.keys import as_array
from uqrecon.data.scan import Scan, Stacks, outline
from uqrecon.errors import InputError


class Image(Scan):
    """(x, y) or (x, y, z) in real units. A reader's subclass sets `grid` itself, and decodes in `voxels`.

    The RAS `affine` defaults to a MetaTensor's own, or else to 1 mm axes that run left, back and up.
    """

    is_measurement = False

    def __init__(self, array: Any, affine: Any = None, modality: str | None = None) -> None:
        affine = np.asarray(as_array(getattr(array, "affine", LPS) if affine is None else affine), dtype=float)
        values = np.asarray(as_array(array))
        values = values[0] if values.ndim == 4 and len(values) == 1 else values  # MONAI's channel axis
        if values.dtype.kind == "c":
            raise InputError("a complex array isn't an image; give its magnitude, or wrap k-space in uqrecon.KSpace")
        if values.ndim not in (2, 3) or affine.shape != (4, 4):
            raise InputError(f"an image must be 2D or 3D with a 4×4 affine, not {values.shape} with {affine.shape}")
        self.array, self.grid, self.modality = values, Grid.of(values.shape, affine), modality

    def voxels(self) -> np.ndarray:
        """In the file's axis order and real units."""
        return self.array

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

    def seed_name(self, stacks: Stacks) -> str:
        return outline(stacks["image"][self.slices // 2])

    def describe(self) -> str:
        return "image: its measurement will be simulated"


def spatial(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2 or math.prod(shape[3:]) != 1:
        raise InputError(f"has shape {shape}; give one 2D image or 3D volume a file")
    return tuple(int(side) for side in shape[:3])

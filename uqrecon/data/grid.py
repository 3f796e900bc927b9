"""Between a file's voxel grid and the stack of slices that the model sees."""

from dataclasses import dataclass, replace
from typing import Self

import nibabel as nib
import numpy as np
import torch.nn.functional as F
from torch import Tensor

from uqrecon import limits
from uqrecon.errors import InputError

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # to and from NIfTI's RAS


@dataclass(frozen=True, eq=False)
class Forms:
    """The rest of a NIfTI file's placement. It has two affines, and viewers differ in which they prefer.

    Attributes:
        qform: The rigid one. For a file that states neither, where ITK puts it.
    """

    qform: np.ndarray
    qform_code: int
    sform_code: int


@dataclass(frozen=True, eq=False)
class Grid:
    """A file's shape and RAS affine, and which of its axes, flipped or not, are (slice, row, column)."""

    shape: tuple[int, ...]
    affine: np.ndarray
    axes: tuple[int, ...] = (2, 1, 0)
    flipped: tuple[int, ...] = ()
    millimetres: float = 1.0  # in one of the affine's units
    forms: Forms | None = None

    def __post_init__(self) -> None:
        check_affine(self.affine)
        limits.check_volume(*self.stack_shape)

    @classmethod
    def of(
        cls, shape: tuple[int, ...], affine: np.ndarray, millimetres: float = 1.0, forms: Forms | None = None
    ) -> Self:
        """Slices as they were acquired, seen as a radiologist sees them, however the file orders its axes."""
        check_affine(affine)
        world, sign = nib.io_orientation(affine).T
        through = slice_axis((*shape, 1)[:3], nib.affines.voxel_sizes(affine), world)
        column, row = sorted(set(range(3)) - {through}, key=lambda axis: world[axis])
        wanted = [1 if axis == through and world[axis] == 2 else -1 for axis in range(3)]
        flipped = tuple(axis for axis in range(3) if sign[axis] != wanted[axis])
        return cls(shape, affine, (through, row, column), flipped, millimetres, forms)

    @property
    def stack_shape(self) -> tuple[int, ...]:
        return tuple((*self.shape, 1)[axis] for axis in self.axes)

    @property
    def pixel_spacing(self) -> float:
        """The geometric mean of the in-plane spacings, in mm."""
        return self.millimetres * float(np.sqrt(nib.affines.voxel_sizes(self.affine)[list(self.axes[1:])].prod()))

    @property
    def stack_affine(self) -> np.ndarray:
        """The affine of the stack, indexed (column, row, slice)."""
        flip = np.eye(4)
        for axis in self.flipped:
            flip[axis, axis], flip[axis, 3] = -1, (*self.shape, 1)[axis] - 1
        return np.asarray((self.affine @ flip)[:, [*self.axes[::-1], 3]])

    def file_index(self, index: int) -> int:
        """Where a slice of the stack lies along the file's own axis, and the other way round."""
        return self.stack_shape[0] - 1 - index if self.axes[0] in self.flipped else index

    def to_stack(self, voxels: np.ndarray) -> np.ndarray:
        return np.flip(voxels.reshape((*self.shape, 1)[:3]), self.flipped).transpose(self.axes)

    def to_file(self, stack: np.ndarray) -> np.ndarray:
        """A view with the file's three axes."""
        return np.flip(stack.transpose(np.argsort(self.axes).tolist()), self.flipped)

    def resized(self, size: int | None) -> Self:
        """The same field of view with `size` pixels along the slice's longer side."""
        if size is None:
            return self
        shape, change = list((*self.shape, 1)[:3]), np.eye(4)
        for axis in self.axes[1:]:
            old, shape[axis] = shape[axis], round(shape[axis] * size / max(self.stack_shape[1:]))
            change[axis, axis] = old / max(shape[axis], 1)
            change[axis, 3] = (change[axis, axis] - 1) / 2
        return self.resampled(tuple(shape[: len(self.shape)]), change)

    def thinned(self, stride: int) -> Self:
        """The grid of the stack's slices 0, stride, 2·stride, …"""
        if stride == 1 or self.stack_shape[0] == 1:
            return self
        axis, shape, change = self.axes[0], list(self.shape), np.eye(4)
        change[axis, axis] = stride
        change[axis, 3] = (shape[axis] - 1) % stride if axis in self.flipped else 0
        shape[axis] = -(-shape[axis] // stride)
        return self.resampled(tuple(shape), change)

    def resampled(self, shape: tuple[int, ...], change: np.ndarray) -> Self:
        """`change` takes the new grid's indices to this one's."""
        forms = self.forms and replace(self.forms, qform=self.forms.qform @ change)
        return replace(self, shape=shape, affine=self.affine @ change, forms=forms)


def check_affine(affine: np.ndarray) -> None:
    if affine.shape != (4, 4) or not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError("its affine isn't a finite, invertible 4×4 matrix; check the spacings")


def slice_axis(shape: tuple[int, ...], spacing: np.ndarray, world: np.ndarray) -> int:
    """A clearly short axis, else one with its own spacing beside two alike, else the head-to-foot one."""
    shortest, middle, _ = np.argsort(shape)
    if 2 * shape[shortest] <= shape[middle] and (
        shape[shortest] < limits.SMALLEST_SIDE or spacing[shortest] >= 0.99 * spacing.max()
    ):
        return int(shortest)
    alike = [bool(np.isclose(spacing[axis - 2], spacing[axis - 1], rtol=1e-3)) for axis in range(3)]
    return alike.index(True) if sum(alike) == 1 else int(np.argmax(world))


def centred_affine(shape: tuple[int, ...], spacing: tuple[float, ...]) -> np.ndarray:
    """Axes that run left, back and up, with the middle of the first slice at the origin."""
    affine = np.diag([*spacing, 1.0])
    affine[:2, 3] = -(np.array(shape[:2]) - 1) / 2 * spacing[:2]
    return np.asarray(LPS @ affine)


def resize(images: Tensor, grid: Grid) -> Tensor:
    shape = grid.stack_shape[1:]
    return images if images.shape[-2:] == shape else F.interpolate(images, shape, mode="bilinear", antialias=True)

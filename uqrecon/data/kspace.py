"""Cartesian k-space: a real MRI measurement."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.grid import Grid
from uqrecon.data.keys import Arranged, as_array, numbers, placed_grid, refuse_unused
from uqrecon.data.kspace_pattern import Pattern, amplitude, filled, find_pattern, fitted
from uqrecon.data.kspace_slips import AXIS_ADVICE, refuse_coils_as_slices, refuse_other_layouts, split_axes
from uqrecon.data.scan import Scan, Stacks, outline
from uqrecon.errors import InputError

AXES = ("slice", "coil", "readout", "phase")
USUAL_AXES = {2: AXES[2:], 3: ("slice", "readout", "phase"), 4: AXES}


class KSpace(Scan):
    """Complex k-space: (slices, [coils,] readout, phase), or one 2D slice, unless `axes` says otherwise.

    Args:
        pixel_spacing: The image's, in mm: one number, or (readout, phase).
        mask: The samples to use, as (phase,) or (readout, phase). Those that hold no data are never used.
        acquired: What the scanner could have measured, shaped like `mask`; the rest is zero padding.
        sensitivities: Coil maps with the array's shape, or that of one slice of it.
        reference: A separate calibration scan: centred k-space with the array's axes and field of view.
        recon_size: The image's size: one number, or (readout, phase). A smaller one crops it, a larger one zero-pads.
        affine: 4×4 and RAS, for axes (phase, readout, slice).

    Attributes:
        shape, size: Of the k-space that `read` gives, which is centred and padded, and of the image.
        mask, band: The measured part of that k-space, and the part that isn't padding. They are (1, phase) where
            whole lines were measured.
    """

    modality, streams = "mri", True

    def __init__(
        self,
        array: Any,
        axes: str | None = None,
        *,
        pixel_spacing: Any = None,
        mask: Any = None,
        acquired: Any = None,
        sensitivities: Any = None,
        reference: Any = None,
        recon_size: Any = None,
        slice_spacing: Any = None,
        affine: Any = None,
        **unused: Any,
    ) -> None:
        refuse_unused(unused, KSpace)
        self.kspace = arranged(as_array(array), axes)
        given = {"sensitivities": sensitivities, "reference": reference}
        self.extras = {name: self.arrange(name, as_array(extra)) for name, extra in given.items() if extra is not None}
        self.coils = self.kspace.shape[1]
        self.grid = self.place(pixel_spacing, recon_size, slice_spacing, affine)

        probe = self.first_with_data()
        if probe.any():
            refuse_other_layouts(probe, axes is not None)
        if axes is None and len(self.kspace.axes) == 3 and 1 < len(self.kspace) <= limits.COILS:
            refuse_coils_as_slices(self.kspace)
        self.pattern = self.find_pattern(amplitude(probe), mask, acquired)
        self.complete = self.pattern.complete
        if not self.complete and not self.extras and self.pattern.centre_lines < min(3, probe.shape[-1] // 12):
            raise InputError(
                "it has no centre lines to estimate coil maps and phase from; give 'reference' or 'sensitivities'"
            )
        self.ramp = self.recentring(np.roll(probe, self.pattern.shift, (1, 2)) * self.pattern.mask)
        # The network knows best the aliasing that runs along a row.
        self.transposed = self.pattern.T.whole_lines and not self.pattern.whole_lines
        self.lay_out(self.pattern.T if self.transposed else self.pattern)

    def arrange(self, name: str, extra: Any) -> Arranged:
        axes, (slices, coils, *plane) = self.kspace.axes, self.kspace.shape
        stack = Arranged(extra, [axis for axis in axes if axis != "slice" or len(extra.shape) == len(axes)], AXES)
        fits = np.less_equal(stack.shape[2:], plane).all() if name == "reference" else [*stack.shape[2:]] == plane
        if not fits or stack.shape[1] != coils or len(stack) not in (1, slices):
            raise InputError(f"its '{name}' has shape {extra.shape}, but 'kspace' has {self.kspace.array.shape}")
        return stack

    def place(self, pixel_spacing: Any, recon_size: Any, slice_spacing: Any, affine: Any) -> Grid:
        spacing = numbers("pixel_spacing", 1.0 if pixel_spacing is None else pixel_spacing).ravel()
        size = numbers("recon_size", self.kspace.shape[2:] if recon_size is None else recon_size).ravel()
        if len(spacing) > 2 or len(size) > 2 or spacing.min() <= 0:
            raise InputError("'pixel_spacing' and 'recon_size' take one positive number, or two: (readout, phase)")
        if affine is None:
            self.notes += ("nothing records how the patient lay, so left and right may be swapped",)
            self.notes += ("the pixel spacing is unknown, and is written as 1 mm",) if pixel_spacing is None else ()
        shape = int(size[-1]), int(size[0]), len(self.kspace)
        return placed_grid(shape, (spacing[-1], spacing[0]), slice_spacing, affine)

    def first_with_data(self) -> np.ndarray:
        """The middle slice, or the nearest one that isn't empty."""
        for index in sorted(range(self.slices), key=lambda index: abs(index - self.slices // 2)):
            if (kspace := checked("kspace", self.kspace, index)).any():
                break
        return kspace

    def find_pattern(self, amplitudes: np.ndarray, mask: Any, acquired: Any) -> Pattern:
        axes, self.holds_data = self.kspace.axes, filled(amplitudes)
        given = {
            name: fitted(name, numbers(name, part) != 0, self.holds_data, axes.index("phase") < axes.index("readout"))
            for name, part in (("mask", mask), ("acquired", acquired))
            if part is not None
        }
        measured = np.logical_and.reduce([self.holds_data, *given.values()])
        if not measured.any():
            raise InputError("its 'mask' picks no sample that holds data")
        self.mask_is_given = mask is not None
        return find_pattern(amplitudes, measured, given.get("acquired"))

    def recentring(self, kspace: np.ndarray) -> np.ndarray | None:
        """The linear phase that moves an image from the corners to the middle, if that is where it lies."""
        split = split_axes(kspace)
        if all(split) and "sensitivities" not in self.extras:
            self.notes += ("the object lay in the image's corners, as after a missed fftshift, and was moved back",)
            ramps = (np.exp(2j * np.pi * (np.arange(n) - n // 2) * (n // 2) / n) for n in kspace.shape[1:])
            return np.outer(*ramps).astype(np.complex64)
        if any(split):
            self.notes += ("the object lies at the image's edges or in its corners; an fftshift may be missing",)
        return None

    def lay_out(self, pattern: Pattern) -> None:
        if self.transposed:
            self.grid = replace(self.grid, axes=(2, 0, 1))
        self.size = self.grid.stack_shape[1:]
        self.shape = tuple(map(max, self.size, pattern.mask.shape, strict=True))
        self.mask, self.band = (
            padded(pattern.mask, self.shape),
            padded(np.outer(pattern.rows, pattern.lines), self.shape),
        )
        if pattern.whole_lines:
            self.mask, self.band = self.mask.max(0, keepdims=True), self.band.max(0, keepdims=True)

    @property
    def solved_rows(self) -> int:
        """Where every readout is whole, its oversampling can be cut off before the reconstruction."""
        return self.size[0] if len(self.mask) == 1 else self.shape[0]

    def load(self, truth: bool) -> Stacks:
        return {"kspace": self.kspace}

    def read(self, stacks: Stacks, index: int) -> dict[str, np.ndarray]:
        arrays = {name: checked(name, stack, index % len(stack)) for name, stack in (stacks | self.extras).items()}
        if not self.mask_is_given and arrays["kspace"].any():
            own = filled(amplitude(arrays["kspace"]))
            if (own.any(0) != self.holds_data.any(0)).any() or (own != self.holds_data).mean() > 0.15:
                raise InputError(
                    f"slice {index} has other lines than the rest; give each sampling pattern its own file"
                )
        if any(self.pattern.shift):
            arrays["kspace"] = np.roll(arrays["kspace"], self.pattern.shift, (1, 2))
        for name in arrays.keys() - {"sensitivities"} if self.ramp is not None else ():
            arrays[name] = padded(arrays[name], self.kspace.shape[2:]) * self.ramp
        if self.transposed:
            arrays = {name: values.swapaxes(1, 2) for name, values in arrays.items()}
        return {name: part if name == "sensitivities" else padded(part, self.shape) for name, part in arrays.items()}

    def seed_name(self, stacks: Stacks) -> str:
        """A fastMRI file's mask follows from its name."""
        if self.fastmri and self.path is not None:
            return self.path.name
        return outline(np.abs(np.fft.ifft2(self.read(stacks, self.slices // 2)["kspace"])).sum(0))

    def describe(self) -> str:
        count = f"{self.mask.sum()} of {self.band.sum()} {'lines' if len(self.mask) == 1 else 'samples'}"
        return f"k-space, {'fully sampled' if self.complete else 'undersampled'}: {self.coils} coils, {count}"


def arranged(array: Any, axes: str | None) -> Arranged:
    shape = tuple(array.shape)
    if axes is None and (len(shape) not in USUAL_AXES or min(shape[-2:]) < limits.SMALLEST_SIDE):
        raise InputError(f"its 'kspace' is {shape}; complex {AXIS_ADVICE}")
    stack = Arranged(array, axes or USUAL_AXES[len(shape)], AXES)
    slices, coils, readout, phase = stack.shape
    if coils > limits.COILS:
        raise InputError(f"the number of coils is {coils}; it must be from 1 to {limits.COILS}. {AXIS_ADVICE}")
    limits.check_volume(slices * min(coils, 1), readout, phase)
    return stack


def checked(name: str, stack: Arranged, index: int) -> np.ndarray:
    values = stack[index]
    if values.dtype.kind != "c" and name != "sensitivities":
        raise InputError(f"its '{name}' holds {values.dtype}; it must be complex")
    if not np.isfinite(values).all():
        raise InputError(f"its '{name}' has NaN or infinite values in slice {index}")
    return values.astype(np.complex64, copy=False)


def padded(kspace: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Zeros round the last two axes, such that the middle sample stays the middle one."""
    if kspace.shape[-2:] == shape:
        return kspace
    sides = [
        (new // 2 - old // 2, (new + 1) // 2 - (old + 1) // 2)
        for old, new in zip(kspace.shape[-2:], shape, strict=True)
    ]
    return np.pad(kspace, [(0, 0)] * (kspace.ndim - 2) + sides)

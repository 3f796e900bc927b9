"""Cartesian k-space: a real MRI measurement."""

from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.keys import Arranged, as_array, numbers, placed_grid, refuse_unused
from uqrecon.data.scan import Scan, Stacks, outline
from uqrecon.errors import InputError

AXES = ("slice", "coil", "readout", "phase")
USUAL_AXES = {2: AXES[2:], 3: ("slice", "readout", "phase"), 4: AXES}


class KSpace(Scan):
    """Centred, complex k-space: (slices, [coils,] readout, phase), or one 2D slice, unless `axes` says otherwise.

    Args:
        pixel_spacing: In mm: one number, or (readout, phase).
        mask: The phase lines that were measured; by default, those that aren't zero.
        acquired: The phase lines that the scanner could have measured; the rest are zero padding.
        sensitivities: Coil maps with the array's shape, or that of one slice of it.
        recon_size: The image's size: one number, or (readout, phase).
        affine: 4×4 and RAS, for axes (phase, readout, slice).
    """

    modality = "mri"

    def __init__(
        self,
        array: Any,
        axes: str | None = None,
        *,
        pixel_spacing: Any = None,
        mask: Any = None,
        acquired: Any = None,
        sensitivities: Any = None,
        recon_size: Any = None,
        slice_spacing: Any = None,
        affine: Any = None,
        **unused: Any,
    ) -> None:
        refuse_unused(unused, KSpace)
        array = as_array(array)
        shape = tuple(array.shape)
        if axes is None and (len(shape) not in USUAL_AXES or shape[-1] == 2):
            raise InputError(f"its 'kspace' is {shape}; it must be complex (slices, [coils,] readout, phase)")
        self.kspace, self.streams = Arranged(array, axes or USUAL_AXES[len(shape)], AXES), True
        slices, self.coils, readout, phase = self.kspace.shape
        limits.check_range("the number of coils", self.coils, 1, limits.COILS)
        limits.check_volume(slices, readout, phase)
        self.sensitivities = None if sensitivities is None else self.arrange_maps(as_array(sensitivities))

        spacing = numbers("pixel_spacing", 1.0 if pixel_spacing is None else pixel_spacing).ravel()
        size = numbers("recon_size", (readout, phase) if recon_size is None else recon_size).ravel()
        if len(spacing) > 2 or len(size) > 2 or spacing.min() <= 0:
            raise InputError("'pixel_spacing' and 'recon_size' take one positive number, or two: (readout, phase)")
        self.size = min(int(size[0]), readout), min(int(size[-1]), phase)
        self.grid = placed_grid((self.size[1], self.size[0], slices), (spacing[-1], spacing[0]), slice_spacing, affine)
        if affine is None:
            self.notes = ("nothing records how the patient lay, so left and right may be swapped",)
            self.notes += ("the pixel spacing is unknown, and is written as 1 mm",) if pixel_spacing is None else ()
        self.acquired = np.ones(phase, dtype=bool) if acquired is None else numbers("acquired", acquired) != 0
        self.mask_is_given = mask is not None
        self.mask = self.filled_lines() if mask is None else given_lines(numbers("mask", mask) != 0, phase)
        if not self.mask[phase // 2 - 1 : phase // 2 + 1].any():
            raise InputError("its middle line isn't sampled; k-space must be centred, with phase as the last axis")
        self.complete = bool(self.mask[self.acquired].all())

    def arrange_maps(self, maps: Any) -> Arranged:
        axes = self.kspace.axes
        arranged = Arranged(maps, [name for name in axes if name != "slice" or len(maps.shape) == len(axes)], AXES)
        if arranged.shape[1:] != self.kspace.shape[1:] or len(arranged) not in (1, len(self.kspace)):
            raise InputError(f"its 'sensitivities' are {maps.shape}, but 'kspace' is {self.kspace.array.shape}")
        return arranged

    def filled_lines(self) -> np.ndarray:
        slices, phase = self.slices, self.kspace.shape[-1]
        for index in sorted(range(slices), key=lambda index: abs(index - slices // 2)):
            if (lines := (self.kspace[index] != 0).any((0, 1))).any():
                break
        filled = np.flatnonzero(lines)
        if len(filled) > 0.55 * phase and np.ptp(filled) + 1 == len(filled):  # zero padding or partial Fourier
            self.acquired = lines
        return np.asarray(lines)

    def load(self, truth: bool) -> Stacks:
        return {"kspace": self.kspace}

    def read(self, stacks: Stacks, index: int) -> dict[str, np.ndarray]:
        arrays = super().read(stacks, index)
        if self.sensitivities is not None:
            arrays["sensitivities"] = self.sensitivities[index % len(self.sensitivities)]
        kspace = arrays["kspace"]
        if kspace.dtype.kind != "c":
            raise InputError(f"its 'kspace' holds {kspace.dtype}; it must be complex")
        for key, values in arrays.items():
            if not np.isfinite(values).all():
                raise InputError(f"its '{key}' has NaN or infinite values in slice {index}")
        if not self.mask_is_given and kspace.any() and ((kspace != 0).any((0, 1)) != self.mask).any():
            raise InputError(f"slice {index} has other lines than the rest; give each sampling pattern its own file")
        return {key: part.astype(np.complex64) for key, part in arrays.items()}

    def seed_name(self, stacks: Stacks) -> str:
        """A fastMRI file's mask follows from its name."""
        if self.fastmri and self.path is not None:
            return self.path.name
        return outline(np.abs(np.fft.ifft2(self.read(stacks, self.slices // 2)["kspace"])).sum(0))

    def describe(self) -> str:
        lines = f"{(self.mask & self.acquired).sum()} of {self.acquired.sum()} lines"
        return f"k-space, {'fully sampled' if self.complete else 'undersampled'}: {self.coils} coils, {lines}"


def given_lines(mask: np.ndarray, phase: int) -> np.ndarray:
    rows = mask.reshape(-1, phase) if mask.shape[-1:] == (phase,) or mask.size == phase else None
    if rows is None or (rows != rows[0]).any():
        raise InputError(f"its 'mask' {mask.shape} must pick the same whole lines, of {phase}, in every slice")
    return np.asarray(rows[0])

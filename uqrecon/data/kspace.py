"""K-space files: fastMRI's, and the plain form."""

from xml.etree import ElementTree

import numpy as np

from uqrecon import limits
from uqrecon.data.arrays import Arrays
from uqrecon.data.scan import Scan, Stacks
from uqrecon.errors import InputError


class KspaceScan(Scan):
    """
    Attributes:
        acquired: The phase lines that the scanner could have measured; the rest are zero padding.
        mask: The lines that it did.
    """

    modality = "mri"

    def __init__(self, arrays: Arrays) -> None:
        self.path, self.arrays, self.streams = arrays.path, arrays, arrays.streams
        shape = arrays.shapes["kspace"]
        if len(shape) not in (3, 4) or shape[-1] == 2:
            raise InputError(f"its 'kspace' is {shape}; it must be complex (slices, [coils,] readout, phase)")
        slices, readout, phase = shape[0], *shape[-2:]
        self.coils = shape[1] if len(shape) == 4 else 1
        limits.check_range("the number of coils", self.coils, 1, limits.COILS)
        limits.check_volume(slices, readout, phase)
        if arrays.shapes.get("sensitivities", shape) not in (shape, shape[1:]):
            raise InputError(f"its 'sensitivities' are {arrays.shapes['sensitivities']}, but 'kspace' is {shape}")

        self.fastmri, self.acquired = "ismrmrd_header" in arrays, np.ones(phase, dtype=bool)
        size, spacing = self.read_header(phase) if self.fastmri else self.read_plain(readout, phase)
        self.size = min(size[0], readout), min(size[1], phase)
        self.grid = arrays.grid((self.size[1], self.size[0], slices), (spacing[1], spacing[0], spacing[2]))
        if "affine" not in arrays:
            self.notes = ("the file doesn't say how the patient lay: the spacing is right, left and right may not be",)
        self.mask = self.read_mask(phase)
        self.complete = bool(self.mask[self.acquired].all())

    def read_plain(self, readout: int, phase: int) -> tuple[tuple[int, int], tuple[float, ...]]:
        arrays = self.arrays
        spacing = arrays.numbers("pixel_spacing").ravel()
        size = arrays.numbers("recon_size").ravel() if "recon_size" in arrays else np.array([readout, phase])
        if len(spacing) > 2 or len(size) > 2 or spacing.min() <= 0:
            raise InputError("'pixel_spacing' and 'recon_size' take one positive number, or two: (readout, phase)")
        return (int(size[0]), int(size[-1])), (spacing[0], spacing[-1], spacing[0])

    def read_header(self, phase: int) -> tuple[tuple[int, int], tuple[float, ...]]:
        root = ElementTree.fromstring(self.arrays.text("ismrmrd_header"))

        def number(path: str) -> float:
            text = root.findtext("/".join(f"{{*}}{part}" for part in f"encoding/{path}".split("/")))
            if text is None:
                raise InputError(f"its ISMRMRD header has no encoding/{path}")
            return float(text)

        left = int(number("encodedSpace/matrixSize/y")) // 2 - int(
            number("encodingLimits/kspace_encoding_step_1/center")
        )
        right = left + int(number("encodingLimits/kspace_encoding_step_1/maximum")) + 1
        self.acquired = (np.arange(phase) >= left) & (np.arange(phase) < right)
        matrix = [int(number(f"reconSpace/matrixSize/{axis}")) for axis in "xy"]
        view = [number(f"reconSpace/fieldOfView_mm/{axis}") for axis in "xyz"]
        spacing = view[0] / matrix[0], view[1] / matrix[1], view[2]
        for target in ("reconstruction_esc", "reconstruction_rss"):
            if target in self.arrays:
                return (self.arrays.shapes[target][-2], self.arrays.shapes[target][-1]), spacing
        return (phase, phase) if phase < matrix[1] else (matrix[0], matrix[1]), spacing

    def read_mask(self, phase: int) -> np.ndarray:
        if "mask" in self.arrays:
            mask = self.arrays.numbers("mask") != 0
            rows = mask.reshape(-1, phase) if mask.shape[-1:] == (phase,) or mask.size == phase else None
            if rows is None or (rows != rows[0]).any():
                raise InputError(f"its 'mask' {mask.shape} must pick the same whole lines, of {phase}, in every slice")
            lines = rows[0]
        elif self.fastmri:
            return self.acquired
        else:
            stack, slices = self.arrays.stack("kspace"), self.slices
            lines = np.zeros(phase, dtype=bool)
            for index in sorted(range(slices), key=lambda index: abs(index - slices // 2)):
                if (lines := (stack[index] != 0).reshape(-1, phase).any(0)).any():
                    break
            filled = np.flatnonzero(lines)
            if len(filled) > 0.55 * phase and np.ptp(filled) + 1 == len(filled):  # zero padding or partial Fourier
                self.acquired = lines
        if not lines[phase // 2 - 1 : phase // 2 + 1].any():
            raise InputError("its middle line isn't sampled; k-space must be centred, with phase as the last axis")
        return np.asarray(lines)

    def load(self, truth: bool) -> Stacks:
        stacks = {"kspace": self.arrays.stack("kspace")}
        if self.arrays.shapes.get("sensitivities") == self.arrays.shapes["kspace"]:
            stacks["sensitivities"] = self.arrays.stack("sensitivities")
        return stacks

    def read(self, stacks: Stacks, index: int) -> dict[str, np.ndarray]:
        arrays = super().read(stacks, index)
        if "sensitivities" in self.arrays and "sensitivities" not in arrays:
            arrays["sensitivities"] = self.arrays.whole("sensitivities")
        kspace = arrays["kspace"]
        if kspace.dtype.kind != "c":
            raise InputError(f"its 'kspace' holds {kspace.dtype}; it must be complex")
        for key, values in arrays.items():
            if not np.isfinite(values).all():
                raise InputError(f"its '{key}' has NaN or infinite values in slice {index}")
        guessed = "mask" not in self.arrays and not self.fastmri and kspace.any()
        if guessed and ((kspace != 0).reshape(-1, len(self.mask)).any(0) != self.mask).any():
            raise InputError(f"slice {index} has other lines than the rest; give each sampling pattern its own file")
        return {key: part.astype(np.complex64).reshape(-1, *part.shape[-2:]) for key, part in arrays.items()}

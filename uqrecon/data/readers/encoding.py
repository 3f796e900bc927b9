"""The grid on which an MRI scan was encoded, and the image that its header asks for."""

from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from uqrecon import limits
from uqrecon.errors import InputError


@dataclass(frozen=True)
class Axis:
    """One of readout, phase and partition. Lengths are in mm, and 0 if they are unknown.

    Attributes:
        size, field: The encoded matrix and field of view, with any oversampling.
        recon_size, recon_field: Those of the image.
        centre: The number that the line through the centre of k-space carries, if the header gives it.
        last: The highest number that a line may carry, if the header gives it.
    """

    size: int
    field: float = 0.0
    recon_size: int = 0
    recon_field: float = 0.0
    centre: int | None = None
    last: int | None = None

    def frame(self, size: int) -> Frame:
        """For k-space of `size` samples. It is zero-padded if the image is to have clearly finer pixels."""
        if not (self.field and self.recon_field and self.recon_size):
            kept = min(size, self.recon_size) if self.recon_size else size
            return Frame(size, kept, self.recon_field / self.recon_size if self.recon_size else self.field / size)
        wanted = round(self.field * self.recon_size / self.recon_field)
        padded = wanted if wanted > max(size * 1.01, size + 1) else size
        limits.check_range("the matrix that its header asks for", padded, 1, 2 * limits.SIDE)
        as_asked = abs(padded - wanted) <= 0.01 * padded + 1
        kept = self.recon_size if as_asked else round(padded * self.recon_field / self.field)
        return Frame(padded, min(padded, kept), self.field / padded)


@dataclass(frozen=True)
class Frame:
    """Along one axis: the samples of k-space, the pixels kept from the middle of its image, and their size."""

    samples: int
    pixels: int
    spacing: float

    @property
    def start(self) -> int:
        return (self.samples - self.pixels) // 2

    @property
    def middle(self) -> int:
        """The kept pixel that lies at the centre of the field of view."""
        return self.samples // 2 - self.start


def axes_of(encoding: Element) -> tuple[Axis, ...]:
    """(readout, phase, partition), from an <encoding> of an ISMRMRD header."""

    def number(path: str) -> float | None:
        found = encoding.findtext("/".join(f"{{*}}{part}" for part in path.split("/")))
        return float(found) if found and found.strip() else None

    def whole(path: str) -> int | None:
        return None if (found := number(path)) is None else round(found)

    if not (number("encodedSpace/matrixSize/x") and number("encodedSpace/matrixSize/y")):
        raise InputError("its ISMRMRD header has no encoding/encodedSpace/matrixSize")
    return tuple(
        Axis(
            size=whole(f"encodedSpace/matrixSize/{name}") or 1,
            field=number(f"encodedSpace/fieldOfView_mm/{name}") or 0.0,
            recon_size=whole(f"reconSpace/matrixSize/{name}") or 0,
            recon_field=number(f"reconSpace/fieldOfView_mm/{name}") or 0.0,
            centre=whole(f"encodingLimits/kspace_encoding_step_{step}/center"),
            last=whole(f"encodingLimits/kspace_encoding_step_{step}/maximum"),
        )
        for step, name in enumerate("xyz")
    )


@dataclass(frozen=True)
class Padded:
    """Slices of k-space with zeros around their last two axes, scaled so that the image keeps its brightness."""

    slices: Any
    plane: tuple[int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.slices.shape[:-2], *self.plane)

    def __getitem__(self, index: int) -> np.ndarray:
        values = self.slices[index]
        if values.shape[-2:] == self.plane:
            return np.asarray(values)
        return np.asarray(pad(values, self.plane) * float(np.sqrt(np.prod(self.plane) / np.prod(values.shape[-2:]))))


def pad(values: np.ndarray, plane: tuple[int, ...]) -> np.ndarray:
    """Enlarge the last axes with zeros, keeping the centre of k-space at size // 2."""
    sides = zip(values.shape[-len(plane) :], plane, strict=True)
    margins = [(new // 2 - old // 2, new - old - new // 2 + old // 2) for old, new in sides]
    return np.pad(values, [(0, 0)] * (values.ndim - len(plane)) + margins)

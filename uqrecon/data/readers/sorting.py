"""Sorts readout lines into centred k-space, a slice at a time."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch

from uqrecon import limits
from uqrecon.data.readers.encoding import Axis
from uqrecon.data.readers.lines import Samples, steps_of
from uqrecon.errors import InputError

SLACK = 2  # scanners leave out or add a line or two at an edge


@dataclass(frozen=True)
class Span:
    """Along one axis: the samples of k-space, what to add to a line's number, and the range that was encoded."""

    size: int
    shift: int
    encoded: slice

    @classmethod
    def around(cls, centre: int, first: int, last: int, size: int) -> Self:
        """Partial Fourier leaves out one side of the encoded range; zeros on both sides are only padding."""
        reach = max(centre - first, last + 1 - centre)
        if 2 * reach > size + 2 * SLACK or last - first >= size:
            size = 2 * reach
        shift = min(max(size // 2 - centre, -first), size - 1 - last)
        if 2 * reach - (last + 1 - first) <= 2 * SLACK:
            return cls(size, shift, slice(first + shift, last + 1 + shift))
        return cls(size, shift, slice(max(size // 2 - reach, 0), size // 2 + reach))

    @classmethod
    def of_steps(cls, numbers: np.ndarray, axis: Axis) -> Self:
        first, last = int(numbers.min()), int(numbers.max())
        if first == last:
            return cls(1, -first, slice(0, 1))
        size = axis.size or last + 1 + (last + 1) % 2 * (len(np.unique(numbers)) <= last)
        step = int(np.diff(np.unique(numbers)).max())
        if first < step:  # the lines that acceleration skips at the edges were encoded too
            first = 0
        centre = axis.centre or size // 2
        end = min(size - 1, centre + (size - 1) // 2) if axis.last is None else axis.last
        return cls.around(centre, first, end if last < end < last + step else last, size)

    @classmethod
    def of_readout(cls, lines: np.ndarray, size: int) -> Self:
        """Samples are numbered from the echo."""
        first, stop = kept_samples(lines)
        return cls.around(0, int(first.min()), int(stop.max()) - 1, size or int(lines["samples"].max()))

    def chosen(self) -> np.ndarray:
        chosen = np.zeros(self.size, dtype=bool)
        chosen[self.encoded] = True
        return chosen


def kept_samples(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each line starts and stops, from its echo."""
    centre = np.where(lines["centre"] > 0, lines["centre"], lines["samples"] // 2)
    first, stop = lines["skip_before"] - centre, lines["samples"] - lines["skip_after"] - centre
    if (stop <= first).any():
        raise InputError("has lines without samples; it may be damaged")
    return first, stop


@dataclass(frozen=True, eq=False)
class SortedLines:
    """(slices, coils, rows, phase). Averages are averaged.

    Attributes:
        spans: (readout, phase, partition).
        slices: The slices' numbers, in the order in which they lie.
        through: For a 3D scan, the one of `spans` along which it is transformed and cut into slices.
        kept: Which of those slices lie in the field of view.
    """

    samples: Samples
    lines: np.ndarray
    spans: tuple[Span, ...]
    slices: tuple[int, ...]
    whitener: np.ndarray | None
    through: int | None = None
    kept: range = range(0)
    padded: int = 0

    def __post_init__(self) -> None:
        for span in self.spans:
            limits.check_range("a side of its k-space", span.size, 1, limits.SIDE)
        limits.check_range("the number of coils", self.shape[1], 1, limits.COILS)
        block = self.shape[1] * self.spans[0].size * self.spans[1].size * max(self.spans[2].size, self.padded)
        limits.check_range("the number of samples in its k-space", block, 1, limits.VOXELS)

    @property
    def shape(self) -> tuple[int, ...]:
        count = len(self.slices) if self.through is None else len(self.kept)
        return count, int(self.lines["coils"][0]), self.spans[2 if self.through == 0 else 0].size, self.spans[1].size

    def __getitem__(self, index: int) -> np.ndarray:
        return self.block(self.slices[index])[0] if self.through is None else cut_into_slices(self)[index]

    def block(self, number: int) -> np.ndarray:
        """One slice's or slab's (partition, coils, readout, phase)."""
        lines = self.lines[self.lines["slice"] == number]
        readout, phase, partition = self.spans
        block = np.zeros((partition.size, phase.size, self.shape[1], readout.size), dtype=np.complex64)
        counts = np.zeros((partition.size, phase.size, 1, readout.size), dtype=np.float32)
        first, stop = (ends + readout.shift for ends in kept_samples(lines))
        places = lines["partition"] + partition.shift, lines["line"] + phase.shift, first, stop, lines["skip_before"]
        repeats = len(np.unique(steps_of(lines))) < len(lines)
        rows = zip(*(column.tolist() for column in (*places, lines["reverse"])), strict=True)
        for values, (z, y, start, end, skip, reverse) in zip(self.samples(lines), rows, strict=True):
            kept = (values[:, ::-1] if reverse else values)[:, skip : skip + end - start]
            if repeats:
                block[z, y, :, start:end] += kept
                counts[z, y, :, start:end] += 1
            else:
                block[z, y, :, start:end] = kept
        if repeats:
            block /= np.maximum(counts, 1)
        if self.whitener is not None:
            for plane in block:
                plane[:] = self.whitener @ plane
        return block.transpose(0, 2, 3, 1)

    def measured(self) -> np.ndarray:
        """(partition, phase): the lines that were measured."""
        lines = np.zeros((self.spans[2].size, self.spans[1].size), dtype=bool)
        lines[self.lines["partition"] + self.spans[2].shift, self.lines["line"] + self.spans[1].shift] = True
        return lines


@lru_cache(2)  # a scan and its reference; kept here so that waiting scans hold no samples
def cut_into_slices(volume: SortedLines) -> np.ndarray:
    block = volume.block(volume.slices[0])
    return transformed(block.transpose(2, 1, 0, 3) if volume.through == 0 else block, volume.padded, volume.kept)


def transformed(kspace: np.ndarray, padded: int, kept: range) -> np.ndarray:
    """The `kept` slices of 3D k-space (through, coils, rows, phase), after zero-padding its first axis."""
    size = len(kspace)
    places = torch.from_numpy((np.arange(size) - size // 2) % padded)
    wanted = torch.from_numpy((np.array(kept) - padded // 2) % padded)
    slices = np.empty((len(kept), *kspace.shape[1:]), dtype=np.complex64)
    for coil in range(kspace.shape[1]):
        wrapped = torch.zeros(padded, *kspace.shape[2:], dtype=torch.complex64)
        wrapped[places] = torch.from_numpy(np.array(kspace[:, coil], dtype=np.complex64))
        slices[:, coil] = (torch.fft.ifft(wrapped, dim=0, norm="forward")[wanted] / size**0.5).numpy()
    return slices

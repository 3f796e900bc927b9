"""The readout lines of a raw MRI file, in one form for every format, and the scans that they make up."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from uqrecon import limits
from uqrecon.data.readers.encoding import Axis
from uqrecon.errors import InputError

PART_COUNTERS = ("encoding", "contrast", "phase", "set", "repetition", "block")
LINE = np.dtype(
    [("place", "i8")]  # where the format's own reader finds the samples
    + [(name, "i4") for name in ("coils", "samples", "centre", "skip_before", "skip_after")]
    + [(name, "i4") for name in ("line", "partition", "slice", "average", "segment", *PART_COUNTERS)]
    + [(name, "?") for name in ("image", "reference", "noise", "reverse")]
    + [("position", "f4", 3), ("directions", "f4", (3, 3))]  # LPS; along readout, phase and slice of the inverse FFT
)


class Samples(Protocol):
    def __call__(self, lines: np.ndarray) -> Iterator[np.ndarray]:
        """(coils, samples) for each line, in the order given."""


@dataclass(frozen=True)
class RawFile:
    """
    Attributes:
        lines: A `LINE` for each readout, in the file's order.
        encodings: (readout, phase, partition) for each value of the `encoding` counter.
        separate: Whether the header says that the reference lines come from another sequence.
    """

    lines: np.ndarray
    samples: Samples
    encodings: list[tuple[Axis, ...]]
    patient_id: str = ""
    separate: bool = False

    @property
    def patient(self) -> str:
        return self.patient_id.strip("xX ")  # anonymisers write the same run of x for everyone

    @cached_property
    def parts(self) -> dict[str, np.ndarray]:
        """The indices of each scan's image lines, by a name such as contrast2_repetition1."""
        image = np.flatnonzero(self.lines["image"])
        if not len(image):
            raise InputError("holds no image lines, only noise or calibration; give the scan's own file")
        counters = [name for name in PART_COUNTERS if np.ptp(self.lines[name][image])]
        parts = {}
        for members in grouped(image, [self.lines[name][image] for name in counters]):
            words = [f"{name}{self.lines[name][members[0]] + 1}" for name in counters]
            for word, stack in stacks_of(self.lines, members).items():
                parts["_".join(filter(None, [*words, word]))] = stack
            if len(parts) > limits.PARTS:
                raise InputError(f"holds more than {limits.PARTS:,} scans; split it")
        return parts


def grouped(members: np.ndarray, keys: list[np.ndarray]) -> list[np.ndarray]:
    """The members that share every key, in the keys' order."""
    if not keys:
        return [members]
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return np.split(members[order], np.flatnonzero(changes) + 1)


def steps_of(lines: np.ndarray) -> np.ndarray:
    """One number for each line's place in the plane of phase and partition."""
    partition, line = lines["partition"].astype(np.int64), lines["line"]
    steps: np.ndarray = partition * 2**16 + line
    return steps


def in_space_order(firsts: np.ndarray) -> np.ndarray:
    """Orders slices, given a line of each. Their numbers often follow the order of excitation instead."""
    return np.argsort(np.round(firsts["position"] @ firsts["directions"][0, 2], 3), kind="stable")


def stacks_of(lines: np.ndarray, members: np.ndarray) -> dict[str, np.ndarray]:
    """Slices make one volume if they are parallel, evenly spaced, 2D and sampled alike. Any other is a scan alone."""
    slices = grouped(members, [lines["slice"][members]])
    if len(slices) == 1:
        return {"": members}
    firsts = lines[[one[0] for one in slices]]
    groups = grouped(np.arange(len(slices)), list(np.round(firsts["directions"].reshape(-1, 9).astype(float), 2).T))
    stacks = {}
    for number, group in enumerate(sorted(groups, key=min), 1):
        parallel = firsts[group]
        ordered = parallel[in_space_order(parallel)]
        gaps = np.diff(ordered["position"], axis=0)
        even = len(group) == 1 or np.abs(gaps - gaps.mean(0)).max() <= 0.05 + 0.02 * np.abs(gaps).max()
        patterns = {np.unique(steps_of(lines[slices[index]])).tobytes() for index in group}
        first_slice = slices[group[0]]
        partitions = lines["partition"][first_slice]
        if even and len(patterns) == 1 and not np.ptp(partitions):
            stacks[f"stack{number}" if len(groups) > 1 else ""] = np.sort(np.concatenate([slices[i] for i in group]))
        else:
            stacks |= {f"slice{firsts['slice'][index] + 1}": slices[index] for index in group}
    return stacks


def matching(lines: np.ndarray, example: np.void, *fields: str) -> np.ndarray:
    """The lines that agree with the example in all these fields."""
    agreements = [lines[name] == example[name] for name in fields]
    return lines[np.all(agreements, axis=0)]


def with_reference(raw: RawFile, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A scan's lines, and any others from which to estimate its coil maps.

    Reference lines that fill the gaps between image lines are image data too. Those that repeat image lines come from
    a separate scan. A scan without any borrows those of another contrast or repetition.
    """
    lines, image = raw.lines, raw.lines[part]
    in_slices = np.isin(lines["slice"], image["slice"])
    nearby = matching(lines[in_slices], image[0], "coils")
    references = nearby[nearby["reference"]]
    own = matching(references, image[0], *PART_COUNTERS)
    extra = own[~own["image"]]
    alike = (extra["samples"] == image["samples"][0]).all() and not raw.separate
    if len(own) and alike and not np.isin(steps_of(extra), steps_of(image)).any():
        return np.concatenate([image, extra]), extra[:0]
    if len(extra):
        return image, own
    if len(references):
        return image, matching(references, references[0], *PART_COUNTERS)
    frames = matching(nearby[nearby["image"]], image[0], *PART_COUNTERS[:2])
    return image, frames if len(np.unique(steps_of(frames))) > len(np.unique(steps_of(image))) else frames[:0]


def whitener(raw: RawFile, coils: int) -> np.ndarray | None:
    """The matrix that makes the coils' noise independent and equal, at its mean power; None without a noise scan."""
    usable = raw.lines["noise"] & (raw.lines["coils"] == coils)
    scans = raw.lines[usable][-512:]
    if coils == 1 or not len(scans):
        return None
    noise = np.concatenate(list(raw.samples(scans)), axis=1).astype(np.complex128)
    covariance = noise @ noise.conj().T / noise.shape[1]
    power = np.trace(covariance).real / coils
    if not 0 < power < np.inf:
        return None
    # Shrink by the share that chance explains (Ledoit and Wolf), so that a short scan leaves white noise as it is.
    excess = covariance / power - np.eye(coils)
    chance = coils**2 / noise.shape[1]
    shrinkage = max(chance / max(float((np.abs(excess) ** 2).sum()), chance), 1e-4)
    powers, modes = np.linalg.eigh(np.eye(coils) + (1 - shrinkage) * excess)
    return np.asarray((modes / np.sqrt(powers)) @ modes.conj().T, dtype=np.complex64)

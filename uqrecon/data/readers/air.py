"""The air beside an object shows how bright the beam was, which a flat field may not."""

from dataclasses import dataclass
from typing import Self

import numpy as np

TOLERANCE = 0.01  # a flat field that gives the air a line integral this small is left as it is
OBJECT = 0.1  # an end that is this much darker than expected has something in front of it


@dataclass(frozen=True)
class Air:
    """
    Attributes:
        ends: The cells, at one or both ends of the detector, that see air.
        levels: Their usual line integrals; a slice's own are used unless it has an object there.
        drift: (views, 1): how the beam dimmed during the scan.
    """

    ends: tuple[slice, ...]
    levels: np.ndarray
    drift: np.ndarray
    has_flat: bool

    @classmethod
    def seen_in(cls, probes: list[np.ndarray], has_flat: bool) -> Self | None:
        """From a few slices' line integrals. None if there is no air, or if the flat field already fits it."""
        if not (ends := ends_in_air(max(probes, key=contrast_of))):
            return None
        by_view = np.array([[np.median(probe[:, end], axis=1) for end in ends] for probe in probes])
        levels = np.median(by_view.mean(2), axis=0)
        drifts = by_view - by_view.mean(2, keepdims=True)
        drift = np.median(drifts.mean(1), axis=0)
        noise = np.diff(probes[0][:, ends[0]], axis=1).std(0).mean() / (ends[0].stop - ends[0].start) ** 0.5
        if drift.std() < 2 * noise:  # a steady beam: following the air's noise would only add to it
            drift[:] = 0
        if has_flat and np.hypot(levels.mean(), drift.std()) < TOLERANCE:
            return None
        return cls(ends, levels, drift[:, None], has_flat)

    def subtract_from(self, integrals: np.ndarray) -> np.ndarray:
        own = np.array([integrals[:, end].mean() for end in self.ends])
        expected = self.levels if self.has_flat else self.levels + (own - self.levels).min()
        levels = np.where(np.abs(own - expected) < OBJECT, own, expected)
        middles = [(end.start + end.stop - 1) / 2 for end in self.ends]
        integrals -= np.interp(np.arange(integrals.shape[1]), middles, levels).astype(np.float32)
        if self.drift.any():
            integrals -= self.drift
        return integrals


def contrast_of(integrals: np.ndarray) -> float:
    return float(np.ptp(np.quantile(integrals[:: max(len(integrals) // 64, 1)], [0.02, 0.98])))


def ends_in_air(integrals: np.ndarray) -> tuple[slice, ...]:
    """Those that are as bright as any cell in every view, and level where an object would slope."""
    cells, contrast, profile = integrals.shape[1], contrast_of(integrals), integrals.mean(0)
    width, brightest = max(cells // 20, 4), np.quantile(profile, 0.02)
    if profile[cells // 4 : -cells // 4].mean() - brightest < 0.1 * contrast:
        return ()  # no object stands out, so the detector may lie wholly inside one

    def is_air(end: slice) -> bool:
        outer, inner = (np.median(half, axis=1) for half in np.array_split(integrals[:, end], 2, axis=1))
        slope = outer - inner
        level = abs(slope.mean()) < 0.01 * contrast and np.abs(slope).max() < 0.1 * contrast + 4 * np.diff(slope).std()
        return bool(level and np.median(profile[end]) < brightest + 0.03 * contrast)

    return tuple(filter(is_air, (slice(0, width), slice(cells - width, cells))))

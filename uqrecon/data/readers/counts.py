"""Detector counts to line integrals −ln((I − dark) / (flat − dark)), for every CT format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqrecon.data.readers.rows import Rows
from uqrecon.errors import InputError

FLAT_TOLERANCE = 0.01  # a flat field this close to the air's brightness is left as it is


def mean_field(name: str, arrays: Sequence[Any], counts: Rows) -> np.ndarray | None:
    """The mean of flat or dark frames, as (slices, detectors). They are laid out like the counts, or like one view."""
    shape = counts.shape[0], counts.shape[2]
    total, frames = np.zeros(shape), 0
    for array in arrays:
        layouts = [counts.axes, [axis for axis in counts.axes if axis != "view"], ["view", "slice", "detector"]]
        for axes in layouts:
            sides = dict(zip(axes, array.shape, strict=False))
            if len(axes) == len(array.shape) and (sides.get("slice", 1), sides["detector"]) == shape:
                break
        else:
            raise InputError(f"its {name} are {tuple(array.shape)}, but one view is {shape}")
        for view in range(sides.get("view", 1)):
            frame = array[tuple(view if axis == "view" else slice(None) for axis in axes)]
            total += frame.T if "slice" in axes and axes.index("slice") > axes.index("detector") else frame
            frames += 1
    return (total / frames).astype(np.float32) if frames else None


class LineIntegrals:
    """(slices, views, detectors). Dead cells and rays are interpolated from their neighbours.

    Where the detector's ends see air, that air stands in for a missing flat field, and corrects one that was taken
    with a brighter or dimmer beam.
    """

    def __init__(self, counts: Rows, flats: Sequence[Any], darks: Sequence[Any]) -> None:
        self.counts, self.shape, self.notes = counts, counts.shape, []
        flat, dark = mean_field("flats", flats, counts), mean_field("darks", darks, counts)
        self.dark = np.broadcast_to(np.float32(0), counts.shape[::2]) if dark is None else dark
        self.log_beam = np.broadcast_to(np.float32(0), counts.shape[::2]) if flat is None else self.beam_of(flat)
        self.live_rows = np.flatnonzero(np.isfinite(self.log_beam).mean(1) > 0.5)

        probes = [self.uncorrected(index) for index in np.unique(self.shape[0] * np.array([1, 2, 3]) // 4)]
        self.air = np.flatnonzero(air_cells(max(probes, key=contrast_of)))
        self.has_flat, self.drift = flat is not None, np.zeros((self.shape[1], 1), dtype=np.float32)
        if not len(self.air):
            if flat is None:
                raise InputError(
                    "holds counts, but no flat field, and neither end of the detector sees air; give --flats"
                )
            return
        levels = np.array([np.median(probe[:, self.air], axis=1) for probe in probes])
        if flat is None:
            self.notes.append("it has no flat field, so the air at the detector's end was taken for one")
            levels -= levels.mean(1, keepdims=True)
        drift = np.median(levels, axis=0)
        noise = np.median(np.abs(np.diff(probes[0][:, self.air], axis=1))) * 1.3 / len(self.air) ** 0.5
        if drift.std() < 2 * noise:  # a steady beam: following the air's noise would only add to it
            drift[:] = drift.mean()
        if flat is None or np.sqrt((drift**2).mean()) > FLAT_TOLERANCE:
            self.drift = drift[:, None].astype(np.float32)
        if flat is not None and self.drift.any():
            self.notes.append(f"its air is {np.exp(-drift.mean()):.0%} as bright as its flat field, which was rescaled")

    def beam_of(self, flat: np.ndarray) -> np.ndarray:
        """ln(flat − dark), and NaN for a dead cell."""
        beam = flat - self.dark
        live = beam > 0.01 * np.nanmedian(np.abs(beam))
        if live.mean() < 0.5:
            raise InputError("its flats are no brighter than its darks; they may be swapped, or the beam was off")
        return np.log(beam, where=live, out=np.full_like(beam, np.nan))

    def uncorrected(self, index: int) -> np.ndarray:
        index = int(self.live_rows[np.abs(self.live_rows - index).argmin()])
        counts = self.counts[index]
        values = np.subtract(counts, self.dark[index], dtype=np.float32, order="C")
        with np.errstate(divide="ignore", invalid="ignore"):
            np.subtract(self.log_beam[index], np.log(values, out=values), out=values)
        values[:, stuck_cells(counts)] = np.nan
        if not (live := np.isfinite(values)).all():
            if live.mean() < 0.5:
                raise InputError(f"most counts in slice {index} are no higher than the dark level; check the darks")
            interpolate(values, live)
        return values

    def __getitem__(self, index: int) -> np.ndarray:
        values = self.uncorrected(index)
        if self.drift.any():
            values -= self.drift
        if not self.has_flat:
            values -= np.median(values[:, self.air])
        return values


def stuck_cells(counts: np.ndarray) -> np.ndarray:
    """The few cells that give one value in every view. Where many do, it is saturated or noiseless air."""
    suspects = np.flatnonzero((counts[:: max(len(counts) // 8, 1)] == counts[0]).all(0))
    stuck = suspects[(counts[:, suspects] == counts[0, suspects]).all(0)]
    return stuck if len(stuck) < 0.03 * counts.shape[1] else stuck[:0]


def interpolate(values: np.ndarray, live: np.ndarray) -> None:
    """Fill dead rays from the cells beside them, and a view without a beam from the views around it."""
    cells, views = np.arange(values.shape[1]), np.flatnonzero(live.mean(1) >= 0.25)
    for view in views[~live[views].all(1)]:
        values[view, ~live[view]] = np.interp(cells[~live[view]], cells[live[view]], values[view, live[view]])
    for view in np.setdiff1d(np.arange(len(values)), views):
        around = views[np.abs(views - view).argsort()[:2]]
        values[view] = values[around].mean(0)


def contrast_of(integrals: np.ndarray) -> float:
    return float(np.ptp(np.quantile(integrals[:: max(len(integrals) // 64, 1)], [0.02, 0.98])))


def air_cells(integrals: np.ndarray) -> np.ndarray:
    """The cells at each end that see air in every view: as bright as any, and level where an object would slope."""
    width, contrast = max(integrals.shape[1] // 20, 4), contrast_of(integrals)
    profile = integrals.mean(0)
    chosen = np.zeros(len(profile), dtype=bool)
    if profile[len(profile) // 4 : -len(profile) // 4].mean() - np.quantile(profile, 0.02) < 0.1 * contrast:
        return chosen  # no object stands out, so the detector may lie wholly inside one
    for end in (slice(0, width), slice(-width, None)):
        halves = [np.median(half, axis=1) for half in np.array_split(integrals[:, end], 2, axis=1)]
        slope = halves[0] - halves[1]
        level = abs(slope.mean()) < 0.01 * contrast and np.abs(slope).max() < 0.1 * contrast + 4 * np.diff(slope).std()
        chosen[end] = level and np.median(profile[end]) < np.quantile(profile, 0.02) + 0.03 * contrast
    return chosen

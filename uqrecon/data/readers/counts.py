"""Detector counts to line integrals −ln((I − dark) / (flat − dark)), for every CT format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.readers.air import Air
from uqrecon.data.readers.rows import Rows
from uqrecon.errors import InputError

LARGEST_INTEGRAL = 50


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
        limits.check_range(f"the number of {name}", sides.get("view", 1), 0, limits.VIEWS)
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
        self.counts, self.shape = counts, counts.shape
        self.notes: list[str] = []
        flat, dark = mean_field("flats", flats, counts), mean_field("darks", darks, counts)
        self.dark = np.broadcast_to(np.float32(0), counts.shape[::2]) if dark is None else dark
        self.log_beam = np.broadcast_to(np.float32(0), counts.shape[::2]) if flat is None else self.beam_of(flat)
        self.live_rows = np.flatnonzero(np.isfinite(self.log_beam).mean(1) > 0.5)

        probes = [self.uncorrected(index) for index in sorted({self.shape[0] * n // 4 for n in (1, 2, 3)})]
        self.air = Air.seen_in(probes, has_flat=flat is not None)
        if flat is None and self.air is None:
            raise InputError("holds counts, but no flat field, and neither end of the detector sees air; give --flats")
        if flat is None:
            self.notes.append("it has no flat field, so the air at the detector's ends was taken for one")
        elif self.air is not None:
            brightness = np.exp(-self.air.levels.mean())
            self.notes.append(f"its flat field was rescaled to its air, which is {brightness:.0%} as bright")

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
        values = counts.astype(np.float32, order="C")
        values -= self.dark[index]
        with np.errstate(divide="ignore", invalid="ignore"):
            np.subtract(self.log_beam[index], np.log(values, out=values), out=values)
        values[:, stuck_cells(counts)] = np.nan
        if not (live := np.isfinite(values)).all():
            if live.mean() < 0.5:
                raise InputError(f"most counts in slice {index} are no higher than the dark level; check the darks")
            live[:, failing_cells(live)] = False
            interpolate(values, live)
        return values

    def __getitem__(self, index: int) -> np.ndarray:
        values = self.uncorrected(index)
        return values if self.air is None else self.air.subtract_from(values)


def holds_counts(rows: Rows) -> bool:
    """Line integrals are small fractions that are least at the detector's ends. Counts are greatest there."""
    if rows.array.dtype.kind != "f":
        return True
    middle = np.nan_to_num(rows[rows.shape[0] // 2])
    ends = np.median(middle[:, [0, 1, -2, -1]])
    is_bright = ends > max(1.02 * middle.mean(), 0.8 * np.quantile(middle, 0.9), 0.5)
    return bool(middle.max() > LARGEST_INTEGRAL or is_bright)


def stuck_cells(counts: np.ndarray) -> np.ndarray:
    """Those that give one value in every view. Three or more side by side are saturated or noiseless air."""
    alike = (counts[:: max(len(counts) // 8, 1)] == counts[0]).all(0)
    in_a_run = np.convolve(np.convolve(alike, [1, 1, 1], "same") == 3, [1, 1, 1], "same") > 0
    suspects = np.flatnonzero(alike & ~in_a_run)
    return np.asarray(suspects[(counts[:, suspects] == counts[0, suspects]).all(0)])


def failing_cells(live: np.ndarray) -> np.ndarray:
    """A cell that often gives nothing, while those beside it do, is wrong in its other views too."""
    dead = np.pad(1 - live.mean(0), 1)
    return np.flatnonzero((dead[1:-1] > 0.05) & (np.maximum(dead[:-2], dead[2:]) < dead[1:-1] / 5))


def interpolate(values: np.ndarray, live: np.ndarray) -> None:
    """Fill dead rays from the cells beside them, and a view without a beam from the views around it."""
    cells, views = np.arange(values.shape[1]), np.flatnonzero(live.mean(1) >= 0.25)
    for view in views[~live[views].all(1)]:
        alive = live[view]
        values[view, ~alive] = np.interp(cells[~alive], cells[alive], values[view, alive])
    for view in np.setdiff1d(np.arange(len(values)), views):
        around = views[np.abs(views - view).argsort()[:2]]
        values[view] = values[around].mean(0)

"""Which calibration, if any, applies to a scan."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from uqrecon.physics.acquisition import Acquisition
from uqrecon.uncertainty.calibration import Calibration, ScanCondition

TOLERANCE = 1.05
LOOSER = {"noise": 1.5, "acceleration": 1.1, "centre": 1.25}  # estimated, or drawn at random
MORE_IS_EASIER = ("views", "centre", "field")
BROAD_SIZES = 2  # the networks are convolutional, so they err alike somewhat past the sizes that were drawn
GRADED = ("views", "acceleration", "noise")  # what a measurement shows that may lie between two calibrations


def offset(value: float, low: float, high: float, tolerance: float = TOLERANCE) -> float:
    """0 within a range, and towards 1 far above it or −1 far below."""
    if low / tolerance <= value <= high * tolerance:
        return 0.0
    nearest = min(max(value, low), high)
    return (value - nearest) / (value + nearest)


def observed_offsets(calibration: Calibration, condition: ScanCondition) -> dict[str, float]:
    return {
        name: offset(value, *calibration.observed[name], LOOSER.get(name, TOLERANCE))
        for name, value in condition.observed.items()
    }


def applied_to(calibration: Calibration, condition: ScanCondition) -> dict[str, float]:
    """A setting that is newer than the calibration was at its default."""
    numbers = Acquisition().numbers(condition.applied) | calibration.applied
    return {name: numbers[name] for name in condition.applied}


def is_own(calibration: Calibration, condition: ScanCondition) -> bool:
    if offset(condition.size, *calibration.sizes):
        return False
    same = condition.declared == calibration.declared and condition.applied == applied_to(calibration, condition)
    if condition.source == calibration.source == "simulated":
        return same
    return (same or condition.source != calibration.source) and not any(
        observed_offsets(calibration, condition).values()
    )


def ranges(calibration: Calibration) -> dict[str, tuple[float, float]]:
    """What a calibration takes in. A broad one also takes whatever is easier than all of its draws."""
    if not calibration.broad:
        return {"size": calibration.sizes} | calibration.observed
    low, high = calibration.sizes
    return {"size": (low / BROAD_SIZES, high * BROAD_SIZES)} | {
        name: (low, math.inf) if name in MORE_IS_EASIER else (0.0, high)
        for name, (low, high) in calibration.observed.items()
    }


def outside(calibration: Calibration, condition: ScanCondition) -> list[str]:
    """Each quantity that is out of range, in words."""
    values, words = {"size": condition.size} | condition.observed, []
    for name, (low, high) in ranges(calibration).items():
        if offset(values[name], low, high, LOOSER.get(name, TOLERANCE)):
            words.append(f"{name} is {values[name]:.3g}, and the calibrated range is {in_words(low, high)}")
    return words


def in_words(low: float, high: float) -> str:
    if low == high or high == math.inf:
        return f"{low:.3g}" + " or more" * (high == math.inf)
    return f"{low:.3g} to {high:.4g}" if low else f"up to {high:.3g}"


def position(calibration: Calibration, condition: ScanCondition) -> list[float]:
    """Where the scan lies from the calibration, along each axis. What we applied is known, so it isn't estimated."""
    size, shown = offset(condition.size, *calibration.sizes), observed_offsets(calibration, condition)
    if not condition.source == calibration.source == "simulated":
        return [size, *(shown[name] for name in GRADED if name in shown)]
    applied = applied_to(calibration, condition)
    return [size, shown.get("views", 0), *(offset(v, applied[k], applied[k]) for k, v in condition.applied.items())]


def surrounding(calibrations: Sequence[Calibration], condition: ScanCondition) -> list[Calibration]:
    """The nearest calibration towards every corner around the scan's condition; none if a corner is empty."""
    positions = np.array([position(calibration, condition) for calibration in calibrations])
    corners = np.array(list(product((-1, 1), repeat=positions.shape[1])))
    distances = np.where((corners[:, None] * positions >= 0).all(2), np.abs(positions).sum(1), np.inf)
    if np.isinf(distances.min(1)).any():
        return []
    nearest = [calibrations[index] for index in np.unique(distances.argmin(1))]
    if not condition.source == nearest[0].source == "simulated":
        for name in condition.observed.keys() - GRADED:
            offsets = [observed_offsets(calibration, condition)[name] for calibration in nearest]
            if min(offsets) > 0 or max(offsets) < 0:
                return []
    return nearest


def widest(calibrations: Sequence[Calibration]) -> Calibration:
    """At every level, at least the factor of each. A slice is flagged only if it is unusual for the hardest."""
    signals = [name for name in calibrations[0].norms if all(name in c.norms for c in calibrations)]
    merged = {
        "between": len(calibrations) > 1,
        "declared": " and ".join(dict.fromkeys(f"({c.declared})" for c in calibrations)),
        "sizes": (min(c.sizes[0] for c in calibrations), max(c.sizes[1] for c in calibrations)),
        "patients": min(c.patients for c in calibrations),
        "quantiles": np.max([c.quantiles for c in calibrations], 0).tolist(),
        "regions": calibrations[0].regions if len(calibrations) == 1 else None,
        "norms": {name: max(c.norms[name] for c in calibrations) for name in signals},
    }
    return calibrations[0].model_copy(update=merged)


def find_calibration(
    calibrations: Sequence[Calibration], condition: ScanCondition, sampling: tuple[int, int, int]
) -> Calibration | None:
    """The newest of the scan's own condition; else a broad one; else the widest of those around it.

    Real scans prefer real calibrations, and a broad one to any older simulated one, which knew no scanner's flaws.
    Fewer samples or steps than a calibration was made with would add error that it never saw.
    """
    usable = [c for c in calibrations if c.kind == condition.kind and min(np.subtract(sampling, c.sampling)) >= 0]
    broad = next((c for c in usable if c.broad and not outside(c, condition)), None)
    newer = usable[: usable.index(broad)] if broad and condition.source != "simulated" else usable
    narrow = [c for c in usable if not c.broad and (c.source != "simulated" or c in newer)]
    sources = dict.fromkeys(c.source for c in narrow)
    for source in sorted(sources, key=lambda source: (source == "simulated") != (condition.source == "simulated")):
        alike = [c for c in narrow if c.source == source]
        if own := next((c for c in alike if is_own(c, condition)), None):
            return own
        if not broad and (around := surrounding(alike, condition)):
            return widest(around)
    return broad


def why_none(calibrations: Sequence[Calibration], condition: ScanCondition, sampling: tuple[int, int, int]) -> str:
    """What keeps the nearest calibration from applying, in one line."""
    if not (alike := [c for c in calibrations if c.kind == condition.kind]):
        kinds = " and ".join(dict.fromkeys(c.kind for c in calibrations))
        return f"this scan is {condition.kind}, and the model is calibrated for {kinds or 'nothing'}"
    if not (usable := [c for c in alike if min(np.subtract(sampling, c.sampling)) >= 0]):
        drawn, needed = (" × ".join(map(str, counts)) for counts in (sampling, alike[0].sampling))
        return f"weight sets × trajectories × steps is {drawn}, and the calibration needs at least {needed}"
    spans = [ranges(c) for c in usable]
    together = {name: (min(s[name][0] for s in spans), max(s[name][1] for s in spans)) for name in spans[0]}
    joint = usable[0].model_copy(update={"broad": False, "sizes": together.pop("size"), "observed": together})
    nearest = min(usable, key=lambda c: len(outside(c, condition)))
    words = outside(joint, condition) or outside(nearest, condition)
    return "; ".join(words) or f"this scan has {condition.declared}, and the nearest calibration {nearest.declared}"

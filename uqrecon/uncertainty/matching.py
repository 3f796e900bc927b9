"""Which calibration, if any, applies to a scan."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from uqrecon.physics.acquisition import Acquisition
from uqrecon.uncertainty.calibration import Calibration, ScanCondition

TOLERANCE = 1.05
LOOSER = {"noise": 1.5, "acceleration": 1.1, "centre": 1.25}  # estimated, or drawn at random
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
    if condition.source == calibration.source:
        return condition.declared == calibration.declared and condition.applied == applied_to(calibration, condition)
    return not any(observed_offsets(calibration, condition).values())


def position(calibration: Calibration, condition: ScanCondition) -> list[float]:
    """Where the scan lies from the calibration, along each axis. What we applied is known, so it isn't estimated."""
    size, shown = offset(condition.size, *calibration.sizes), observed_offsets(calibration, condition)
    if condition.source != calibration.source:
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
    if condition.source != nearest[0].source:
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
        "norms": {name: max(c.norms[name] for c in calibrations) for name in signals},
    }
    return calibrations[0].model_copy(update=merged)


def find_calibration(
    calibrations: Sequence[Calibration], condition: ScanCondition, sampling: tuple[int, int, int]
) -> Calibration | None:
    """The newest of the scan's own condition, or else the widest of those around it. Real scans prefer real ones.

    Fewer samples or steps than a calibration was made with would add error that it never saw.
    """
    usable = [c for c in calibrations if c.kind == condition.kind and min(np.subtract(sampling, c.sampling)) >= 0]
    sources = dict.fromkeys(c.source for c in usable)
    for source in sorted(sources, key=lambda source: (source == "simulated") != (condition.source == "simulated")):
        alike = [c for c in usable if c.source == source]
        if own := next((c for c in alike if is_own(c, condition)), None):
            return own
        if around := surrounding(alike, condition):
            return widest(around)
    return None

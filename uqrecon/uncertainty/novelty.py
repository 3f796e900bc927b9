"""Flags slices that are unlike the calibration data."""

from collections.abc import Sequence

import numpy as np
import scipy
import torch.nn.functional as F
from torch import Tensor

Signals = dict[str, float]  # logarithms
Norms = dict[str, tuple[float, float]]  # each signal's median and robust standard deviation
THRESHOLD = 2.0
LEAST_DEVIATION = 0.3  # however alike the calibration slices, a signal must reach 1.8 times their median
EPISTEMIC = "epistemic uncertainty"


def log_peak(maps: Tensor) -> list[float]:
    """The logarithm of each slice's highest 4×4 mean."""
    return list(F.avg_pool2d(maps, 4, 2).amax((1, 2, 3)).clamp(min=1e-30).log().tolist())


def fit_norms(patients: Sequence[Sequence[Signals]], errors: Sequence[Sequence[float]]) -> Norms:
    """Medians and deviations, which a few slices with metal can't inflate. Every patient weighs the same.

    EU is kept only if its peak ranks the slices as their peak `errors` do.
    """
    slices = [signals for patient in patients for signals in patient]
    weights = np.concatenate([np.full(len(patient), 1 / len(patient)) for patient in patients])

    def median(values: np.ndarray) -> float:
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

    norms = {}
    for name in slices[0] if len(patients) >= 5 else ():
        values = np.array([signals[name] for signals in slices])
        if name != EPISTEMIC or (np.ptp(values) and scipy.stats.spearmanr(values, np.concatenate(errors))[0] >= 0.5):
            norms[name] = median(values), 1.4826 * median(np.abs(values - median(values)))
    return norms


def novelty(signals: Signals, norms: Norms) -> dict[str, float]:
    """How many deviations each signal lies above its median. Over `THRESHOLD`, the slice is flagged."""
    return {name: (signals[name] - centre) / max(spread, LEAST_DEVIATION) for name, (centre, spread) in norms.items()}

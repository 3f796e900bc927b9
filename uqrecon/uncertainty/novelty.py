"""Flags slices that are unlike the calibration data."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import scipy
import torch.nn.functional as F
from torch import Tensor

type Signals = dict[str, float]  # logarithms
type Norms = dict[str, tuple[float, float]]  # each signal's median and deviation
THRESHOLD = 2.0
LEAST_DEVIATION = 0.3  # however alike the calibration slices, a signal must reach 1.8 times their median
MARGIN = 1.5  # puts the threshold three robust standard deviations up, where few ordinary slices reach
UPPER = 0.85  # the deviation also reaches this quantile, or a minority such as hearts among brains would be flagged
EPISTEMIC, HOT_SPOT, MISFIT_SPOT, BRIGHTEST = "epistemic uncertainty", "error spot", "misfit spot", "brightest spot"
FITTED = (EPISTEMIC, HOT_SPOT, MISFIT_SPOT, BRIGHTEST)
REASONS = {
    HOT_SPOT: "the model expects a far larger error in one spot than in the rest of the slice",
    MISFIT_SPOT: "one spot fits the measurement far worse than the rest of the slice",
    BRIGHTEST: "one spot is far brighter than in the calibration scans, as metal would be",
    EPISTEMIC: "the model's weight sets disagree far more than usual",
    # These two also rise with noise, so only calibrations of format version 1 have them.
    "predicted error": "the model expects a larger error than in the calibration scans",
    "data residual": "the image fits the measurement worse than in the calibration scans",
}


def log_peak(maps: Tensor) -> list[float]:
    """The logarithm of each slice's highest 4×4 mean."""
    return list(F.avg_pool2d(maps, 4, 2).amax((1, 2, 3)).clamp(min=1e-30).log().tolist())


def log_contrast(maps: Tensor) -> list[float]:
    """How far each slice's peak stands above its busiest tenth. Noise and sparsity raise both alike."""
    pooled = F.avg_pool2d(maps, 4, 2).flatten(1).clamp(min=1e-30)
    return list((pooled.amax(1) / pooled.quantile(0.9, dim=1)).log().tolist())


def fit_norms(patients: Sequence[Sequence[Signals]], errors: Sequence[Sequence[float]]) -> Norms:
    """Medians and deviations, which a few slices with metal can't inflate. Every patient weighs the same.

    EU is kept only if its peak ranks the slices as their peak `errors` do.
    """
    slices = [signals for patient in patients for signals in patient]
    weights = np.concatenate([np.full(len(patient), 1 / len(patient)) for patient in patients])

    def quantile(values: np.ndarray, share: float = 0.5) -> float:
        return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))

    norms = {}
    for name in [name for name in FITTED if name in slices[0]] if len(patients) >= 5 else ():
        values = np.array([signals[name] for signals in slices])
        if name != EPISTEMIC or (np.ptp(values) and scipy.stats.spearmanr(values, np.concatenate(errors))[0] >= 0.5):
            median = quantile(values)
            usual = 1.4826 * quantile(np.abs(values - median))
            upper = (quantile(values, UPPER) - median) / NormalDist().inv_cdf(UPPER)
            norms[name] = median, MARGIN * max(usual, upper)
    return norms


def novelty(signals: Signals, norms: Norms) -> dict[str, float]:
    """How many deviations each signal lies above its median. Over `THRESHOLD`, the slice is flagged."""
    return {name: (signals[name] - centre) / max(spread, LEAST_DEVIATION) for name, (centre, spread) in norms.items()}

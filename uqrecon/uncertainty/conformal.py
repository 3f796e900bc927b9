"""Conformal risk control over patients (Angelopoulos et al., 2024).

A patient's loss is the share of in-body pixels with |error| > factor × predicted error. With n calibration patients,
the least factor for which (n·mean loss + 1) / (n + 1) ≤ 1 − level bounds a new patient's expected loss by 1 − level.
"""

import math
from collections.abc import Sequence

import numpy as np

QUANTILES = 1000


def patients_needed(level: float) -> int:
    return math.ceil(level / (1 - level) - 1e-9)


def upper_quantiles(ratios: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Entry k is the least value that at least (k + 1) / QUANTILES of the ratios don't exceed."""
    shares = np.arange(1, QUANTILES + 1) / QUANTILES - 1e-12
    return np.asarray(np.quantile(ratios, shares, weights=weights, method="inverted_cdf"))


def sample_slices(areas: np.ndarray, count: int, rng: np.random.Generator) -> dict[int, float]:
    """Up to `count` slices, each with the number of in-body pixels that it stands for.

    A slice is drawn in proportion to its body's area, so the sample's loss is an unbiased estimate of the scan's.
    """
    if np.count_nonzero(areas) <= count:
        return {int(index): float(areas[index]) for index in np.flatnonzero(areas)}
    share = areas.sum() / count
    drawn = np.searchsorted(areas.cumsum(), (np.arange(count) + rng.random()) * share, side="right")
    return {
        int(index): float(times * share) for index, times in zip(*np.unique(drawn, return_counts=True), strict=True)
    }


def pool_patients(ratios: Sequence[np.ndarray]) -> np.ndarray:
    """Quantiles of |error| / predicted error with every patient weighing the same, rounded to the safe side."""
    return upper_quantiles(np.concatenate([upper_quantiles(patient) for patient in ratios]))


def conformal_factor(quantiles: Sequence[float] | np.ndarray, patients: int, level: float) -> float | None:
    """None when there are too few patients for the level."""
    if patients < patients_needed(level):
        return None
    return float(quantiles[math.ceil(level * (patients + 1) / patients * QUANTILES - 1e-6) - 1])

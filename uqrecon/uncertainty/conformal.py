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


def upper_quantiles(ratios: np.ndarray) -> np.ndarray:
    """Entry k is the least value that at least (k + 1) / QUANTILES of the ratios don't exceed."""
    ranks = -(-np.arange(1, QUANTILES + 1) * len(ratios) // QUANTILES) - 1
    return np.sort(ratios)[ranks]


def pool_patients(ratios: Sequence[np.ndarray]) -> np.ndarray:
    """Quantiles of |error| / predicted error with every patient weighing the same, rounded to the safe side."""
    return upper_quantiles(np.concatenate([upper_quantiles(patient) for patient in ratios]))


def conformal_factor(quantiles: Sequence[float] | np.ndarray, patients: int, level: float) -> float | None:
    """None when there are too few patients for the level."""
    if patients < patients_needed(level):
        return None
    return float(quantiles[math.ceil(level * (patients + 1) / patients * QUANTILES - 1e-6) - 1])

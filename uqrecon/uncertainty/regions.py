"""How far the mean of a region may be from the truth.

Independent errors average out over a region. Two kinds don't: a bias that the whole region shares, and the contrast
that a small region loses to its surroundings. Calibration weighs the three against each other.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy.ndimage
from pydantic import BaseModel

from uqrecon.uncertainty.conformal import conformal_factor, pool_patients, upper_quantiles

RING = 2  # pixels around a region that count as its surroundings
WEIGHTS = (0.0, *np.geomspace(0.01, 3, 16).tolist())


def error_terms(region: np.ndarray, recon: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The three parts of a 2D region's predicted error, before they are weighed."""
    rows, columns = (np.flatnonzero(region.any(axis)) for axis in (1, 0))
    box = tuple(slice(max(0, used[0] - RING), used[-1] + RING + 1) for used in (rows, columns))
    region, recon, errors = region[box], recon[box], predicted[box][region[box]].astype(float)
    ring = scipy.ndimage.binary_dilation(region, iterations=RING) & ~region
    contrast = abs(recon[region].mean() - recon[ring].mean()) if ring.any() else 0.0
    rim = 1 - scipy.ndimage.binary_erosion(region, border_value=1).sum() / len(errors)
    return np.array([np.linalg.norm(errors) / len(errors), errors.mean(), rim * np.sqrt(contrast * errors.mean())])


def predicted_error(terms: np.ndarray, weights: tuple[float, float]) -> np.ndarray:
    return np.asarray(np.linalg.norm(terms * [1, *weights], axis=-1) + 1e-30)


@dataclass(frozen=True)
class Trial:
    """A region of one `kind` whose true mean is known."""

    kind: str
    error: float
    terms: np.ndarray


class RegionCalibration(BaseModel, frozen=True):
    weights: tuple[float, float]
    patients: int
    quantiles: list[float]

    def basis(self, level: float) -> dict[str, object] | None:
        factor = conformal_factor(self.quantiles, self.patients, level)
        return {"factor": factor, "weights": list(self.weights)} if factor else None


def fit_regions(patients: list[list[Trial]]) -> RegionCalibration | None:
    """Every patient weighs the same, and so does every kind of region within a patient."""
    if not (patients := [trials for trials in patients if trials]):
        return None
    errors = [np.array([trial.error for trial in trials]) + 1e-30 for trials in patients]
    terms = [np.array([trial.terms for trial in trials]) for trials in patients]
    kinds = [np.unique([trial.kind for trial in trials], return_inverse=True)[1] for trials in patients]
    shares = [1 / np.bincount(kind)[kind] / (kind.max() + 1) for kind in kinds]

    def ratios(weights: tuple[float, float]) -> list[np.ndarray]:
        return [error / predicted_error(own, weights) for error, own in zip(errors, terms, strict=True)]

    def pinball_loss(weights: tuple[float, float]) -> float:
        logs, share = np.log(np.concatenate(ratios(weights))), np.concatenate(shares)
        excess = logs - np.quantile(logs, 0.9, weights=share, method="inverted_cdf")
        return float(share @ np.maximum(0.9 * excess, -0.1 * excess))

    weights = min(product(WEIGHTS, WEIGHTS), key=pinball_loss)
    quantiles = pool_patients([upper_quantiles(*pair) for pair in zip(ratios(weights), shares, strict=True)])
    return RegionCalibration(weights=weights, patients=len(patients), quantiles=quantiles.tolist())

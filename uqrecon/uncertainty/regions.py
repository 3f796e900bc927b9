"""How far the mean of a region may be from the truth.

Were its n pixels' errors p independent, that would be √(Σp²)/n. They are less so where the region stands out from its
surroundings, where it is large or thin, where the image has lost its texture, and in noisy or sparse scans. Calibration
fits a power of each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from pydantic import BaseModel

from uqrecon.uncertainty.conformal import conformal_factor, pool_patients, upper_quantiles

MARGIN, RING = 6, 2  # pixels around a region: those that are looked at, and those that count as its surroundings
QUANTILE, RIDGE = 0.9, 0.002


@dataclass(frozen=True)
class Region:
    """A 2D region's pixels' mean predicted error, that of its mean if they were `independent`, and what else counts."""

    pixel_error: float
    independent: float
    features: tuple[float, ...]

    @classmethod
    def of(cls, inside: np.ndarray, recon: np.ndarray, predicted: np.ndarray) -> Self:
        rows, columns = (np.flatnonzero(inside.any(axis)) for axis in (1, 0))
        box = tuple(slice(max(0, used[0] - MARGIN), used[-1] + MARGIN + 1) for used in (rows, columns))
        inside, recon, predicted = inside[box], recon[box].astype(float), predicted[box].astype(float) + 1e-30
        errors, detail = predicted[inside], (recon - scipy.ndimage.gaussian_filter(recon, 1))[inside]
        around = predicted[scipy.ndimage.binary_dilation(inside, iterations=RING) & ~inside]
        contrast, texture = abs(detail.mean()) / errors.mean(), np.abs(detail).mean() / errors.mean()
        surroundings, rim = around.mean() / errors.mean() if len(around) else 1, len(around) / len(errors)
        features = np.log([0.1 + contrast, 0.1 + texture, surroundings, len(errors), 0.05 + rim])
        return cls(errors.mean(), float(np.linalg.norm(errors)) / len(errors), tuple(features))

    def halfwidth(self, basis: dict[str, Any]) -> float:
        """A stored basis may know only the first features, so new ones go last."""
        powers = basis["powers"]
        return float(basis["factor"] * self.independent * np.exp(np.dot(self.features[: len(powers)], powers)))


@dataclass(frozen=True)
class Trial:
    """A region of one `kind` whose true mean is known, in a scan of some `difficulty`."""

    kind: str
    error: float
    region: Region
    difficulty: tuple[float, ...]


class RegionCalibration(BaseModel, frozen=True):
    """`powers` are for a region's features, and `slopes` for its scan's difficulty."""

    powers: list[float]
    slopes: list[float]
    patients: int
    quantiles: list[float]

    def basis(self, level: float, difficulty: Sequence[float]) -> dict[str, Any] | None:
        """All that `Region.halfwidth` needs for one scan."""
        if (factor := conformal_factor(self.quantiles, self.patients, level)) is None:
            return None
        return {"factor": factor * float(np.exp(np.dot(self.slopes, difficulty))), "powers": self.powers}


def quantile_slopes(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Linear quantile regression, by a smoothed pinball loss. The ridge stills inputs that hardly vary."""
    inputs, weights = inputs - inputs.mean(0), weights / weights.sum()

    def loss(values: np.ndarray) -> float:
        excess = targets - values[0] - inputs @ values[1:]
        pinball = (QUANTILE - 0.5) * excess + np.sqrt(excess**2 + 1e-3) / 2
        return float(weights @ pinball + RIDGE * np.square(values[1:]).sum())

    return np.asarray(scipy.optimize.minimize(loss, np.zeros(1 + inputs.shape[1])).x[1:])


def fit_regions(patients: list[list[Trial]]) -> RegionCalibration | None:
    """Every patient weighs the same, and so does every kind of region within a patient."""
    if not (patients := [trials for trials in patients if trials]):
        return None
    inputs = [np.array([trial.region.features + trial.difficulty for trial in trials]) for trials in patients]
    ratios = [np.array([trial.error / trial.region.independent for trial in trials]) for trials in patients]
    kinds = [np.unique([trial.kind for trial in trials], return_inverse=True)[1] for trials in patients]
    shares = [1 / np.bincount(kind)[kind] / (kind.max() + 1) for kind in kinds]
    fitted = quantile_slopes(np.concatenate(inputs), np.log(np.concatenate(ratios) + 1e-6), np.concatenate(shares))
    left = [
        upper_quantiles(ratio / np.exp(own @ fitted), share)
        for own, ratio, share in zip(inputs, ratios, shares, strict=True)
    ]
    powers, slopes = (part.tolist() for part in np.split(fitted, [len(patients[0][0].region.features)]))
    return RegionCalibration(
        powers=powers, slopes=slopes, patients=len(patients), quantiles=pool_patients(left).tolist()
    )

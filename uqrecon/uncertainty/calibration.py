"""What a calibration rests on, and whether it applies to a scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from uqrecon.uncertainty.conformal import QUANTILES, conformal_factor
from uqrecon.uncertainty.novelty import Norms

TOLERANCE = 1.05
LOOSER = {"noise": 1.5, "acceleration": 1.1, "centre": 1.25}  # estimated, or drawn at random


@dataclass(frozen=True)
class ScanCondition:
    """
    Attributes:
        kind: The geometry or coil arrangement.
        source: "simulated" from an image, "undersampled" from a full measurement, or "measured".
        declared: The acquisition that we applied, in words; None for a measurement used as it came.
        size: The slice's longer side.
        observed: What the data themselves show, such as the number of views and the noise.
    """

    kind: str
    source: str
    declared: str | None
    size: int
    observed: dict[str, float]

    def __str__(self) -> str:
        shown = ", ".join(f"{name} {value:.3g}" for name, value in self.observed.items())
        return f"{self.kind}, {self.declared or shown}, {self.size} pixels"


class Calibration(BaseModel):
    """`quantiles` are those of |error| / predicted error, from which any level's factor follows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str
    source: str
    declared: str | None
    sizes: tuple[int, int]
    observed: dict[str, tuple[float, float]]
    patients: int
    sampling: tuple[int, int, int]
    quantiles: list[float]
    norms: Norms

    def __str__(self) -> str:
        sizes = "–".join(map(str, dict.fromkeys(self.sizes)))
        return f"{self.kind}, {self.declared}, {sizes} pixels"

    def applies(self, condition: ScanCondition, sampling: tuple[int, int, int]) -> bool:
        """Fewer samples or steps than it was made with would add error that it never saw."""
        if condition.kind != self.kind or any(a < b for a, b in zip(sampling, self.sampling, strict=True)):
            return False
        if not within(condition.size, self.sizes, TOLERANCE):
            return False
        if condition.source == self.source:
            return condition.declared == self.declared
        return all(
            within(value, self.observed[name], LOOSER.get(name, TOLERANCE))
            for name, value in condition.observed.items()
        )

    def factor(self, level: float) -> float | None:
        return conformal_factor(self.quantiles, self.patients, level)

    def levels(self, ratios: np.ndarray) -> np.ndarray:
        """The nominal level above which each pixel would be covered."""
        return np.searchsorted(self.quantiles, ratios) / QUANTILES * self.patients / (self.patients + 1)

    def basis(self, level: float, condition: ScanCondition) -> dict[str, Any]:
        measurements = "simulated measurements" if self.source == "simulated" else "undersampled real measurements"
        caveat = " This is a real measurement, so the level is not assured."
        return {
            "level": level,
            "factor": self.factor(level),
            "patients": self.patients,
            "condition": str(self),
            "source": self.source,
            "statement": f"Calibrated on {measurements} of {self.patients} patients."
            + (caveat if self.source == "simulated" != condition.source else ""),
        }


def within(value: float, bounds: tuple[float, float], tolerance: float) -> bool:
    return bounds[0] / tolerance <= value <= bounds[1] * tolerance


def find_calibration(
    calibrations: Sequence[Calibration], condition: ScanCondition, sampling: tuple[int, int, int]
) -> Calibration | None:
    """The newest that applies, preferring one made on real measurements when the scan is real."""
    found = [calibration for calibration in calibrations if calibration.applies(condition, sampling)]
    return min(found, key=lambda c: (c.source == "simulated") != (condition.source == "simulated"), default=None)

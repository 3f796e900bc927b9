"""What a calibration rests on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from uqrecon.uncertainty.conformal import QUANTILES, conformal_factor
from uqrecon.uncertainty.novelty import Norms
from uqrecon.uncertainty.regions import RegionCalibration


@dataclass(frozen=True)
class ScanCondition:
    """
    Attributes:
        kind: The geometry or coil arrangement.
        source: "simulated" from an image, "undersampled" from a full measurement, or "measured".
        declared: The acquisition that we applied, in words; None for a measurement used as it came.
        size: The slice's longer side.
        observed: What the data themselves show, such as the number of views and the noise.
        applied: The acquisition that we applied, in numbers.
        difficulty: How noisy and how sparse the data are, as the network is told.
    """

    kind: str
    source: str
    declared: str | None
    size: int
    observed: dict[str, float]
    applied: dict[str, float] = field(default_factory=dict)
    difficulty: tuple[float, ...] = (0.0, 0.0)

    def __str__(self) -> str:
        shown = ", ".join(f"{name} {value:.3g}" for name, value in self.observed.items())
        return f"{self.kind}, {self.declared or shown}, {self.size} pixels"


class Calibration(BaseModel):
    """`quantiles` are those of |error| / predicted error, from which any level's factor follows.

    `between` is set on one that stands for the calibrations around a scan's condition. A `broad` one
    drew a new size and acquisition for every slice.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str
    source: str
    declared: str | None
    sizes: tuple[int, int]
    observed: dict[str, tuple[float, float]]
    applied: dict[str, float] = {}
    between: bool = False
    patients: int
    sampling: tuple[int, int, int]
    quantiles: list[float]
    norms: Norms
    broad: bool = False
    regions: RegionCalibration | None = None

    def __str__(self) -> str:
        sizes = "–".join(map(str, dict.fromkeys(self.sizes)))
        return f"{self.kind}, {self.declared}, {sizes} pixels"

    def factor(self, level: float) -> float | None:
        return conformal_factor(self.quantiles, self.patients, level)

    def levels(self, ratios: np.ndarray) -> np.ndarray:
        """The nominal level above which each pixel would be covered."""
        return np.searchsorted(self.quantiles, ratios) / QUANTILES * self.patients / (self.patients + 1)

    def basis(self, level: float, condition: ScanCondition) -> dict[str, Any]:
        measurements = "simulated measurements" if self.source == "simulated" else "undersampled real measurements"
        statement = f"Calibrated on {measurements} of {self.patients} patients."
        if self.broad:
            statement += (
                " Their acquisitions varied widely, so the level holds on average, and not for each acquisition."
            )
        if self.between:
            statement += " This condition lies between calibrated ones, and takes the widest of their error bars."
        if self.source == "simulated" != condition.source:
            statement += " This is a real measurement, so the level is not assured."
        return {
            "level": level,
            "factor": self.factor(level),
            "patients": self.patients,
            "condition": str(self),
            "source": self.source,
            "broad": self.broad,
            "regions": self.regions and self.regions.basis(level, condition.difficulty),
            "statement": statement,
        }

"""How a measurement is simulated from an image, or thinned from a fully sampled one."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from uqrecon import limits

MOST_PHOTONS = 1e12


class Acquisition(BaseModel):
    """`noise` is Gaussian, as a fraction of the full measurement's standard deviation. `photons` are per ray."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    views: int = Field(45, ge=2, le=limits.VIEWS)
    geometry: Literal["parallel", "fan"] = "parallel"
    photons: float | None = Field(None, ge=10, le=MOST_PHOTONS)
    noise: float = Field(0.0, ge=0, le=1)
    acceleration: float = Field(4.0, ge=1, le=32)
    center_fraction: float | None = Field(None, gt=0, le=1)
    mask: Literal["random", "equispaced", "equispaced_fraction"] = "random"
    coils: int = Field(1, ge=1, le=limits.COILS)

    @property
    def centre(self) -> float:
        """The fraction of lines kept at the centre: fastMRI's 0.08 at 4× and 0.04 at 8×, unless set."""
        return self.center_fraction or min(0.08, 0.32 / self.acceleration)

    def numbers(self, names: Iterable[str]) -> dict[str, float]:
        """The settings along which one acquisition can lie between others. Past 8, coils take nothing away."""
        numbers = {
            "photons": self.photons or MOST_PHOTONS,
            "noise": self.noise,
            "acceleration": self.acceleration,
            "center_fraction": self.center_fraction or 0,
            "mask": float(self.mask == "random"),
            "coils": min(self.coils, 8),
        }
        return {name: numbers[name] for name in names if name in numbers}

    @model_validator(mode="after")
    def centre_fits(self) -> "Acquisition":
        if self.acceleration > 1 and self.centre >= 1 / self.acceleration:
            raise ValueError(
                f"center_fraction {self.centre:g} uses up the whole line budget of acceleration "
                f"{self.acceleration:g}; keep it under {1 / self.acceleration:.3g}"
            )
        return self

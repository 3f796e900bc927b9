"""How a measurement is simulated from an image, or thinned from a fully sampled one."""

import zlib
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from uqrecon import limits

MOST_PHOTONS = 1e12


class Acquisition(BaseModel):
    """Each field is also a setting of the commands, for the modalities whose `settings` name it.

    Checkpoints store acquisitions, so a new field's default must be what happened before the field existed.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    views: int = Field(45, ge=2, le=limits.VIEWS, description="CT views")
    geometry: Literal["parallel", "fan"] = Field("parallel", description="The CT beam")
    photons: float | None = Field(None, ge=10, le=MOST_PHOTONS, description="Photons a CT ray; inf means no noise")
    noise: float = Field(
        0.0, ge=0, le=1, description="Gaussian noise, as a fraction of the measurement's standard deviation"
    )
    acceleration: float = Field(4.0, ge=1, le=32, description="MRI acceleration")
    center_fraction: float | None = Field(
        None, gt=0, le=1, description="The share of MRI lines kept at the centre: 0.08 at 4× and 0.04 at 8× if unset"
    )
    mask: Literal["random", "equispaced", "equispaced_fraction"] = Field("random", description="The MRI line mask")
    coils: int = Field(1, ge=1, le=limits.COILS, description="Simulated MRI coils")
    simulator: Literal["clean", "realistic", "broad"] = Field(
        "clean",
        description="How an image is measured: ideally, with a scanner's flaws, or also with random settings",
    )

    @property
    def centre(self) -> float:
        """The fraction of lines kept at the centre: fastMRI's 0.08 at 4× and 0.04 at 8×, unless set."""
        return self.center_fraction or min(0.08, 0.32 / self.acceleration)

    def numbers(self, names: Iterable[str]) -> dict[str, float]:
        """The settings as numbers, by which one acquisition equals another or lies between others.

        A scan shows its own views and geometry. Past 8, coils take nothing away.
        """
        numbers = {name: as_number(value) for name, value in self if name not in ("views", "geometry")} | {
            "photons": self.photons or MOST_PHOTONS,
            "mask": float(self.mask == "random"),
            "coils": min(self.coils, 8),
        }
        return {name: numbers[name] for name in names if name in numbers}

    @model_validator(mode="after")
    def centre_fits(self) -> Acquisition:
        if self.acceleration > 1 and self.centre >= 1 / self.acceleration:
            raise ValueError(
                f"center_fraction {self.centre:g} uses up the whole line budget of acceleration "
                f"{self.acceleration:g}; keep it under {1 / self.acceleration:.3g}"
            )
        return self


def as_number(value: float | str | None) -> float:
    """Different words give numbers that are far apart."""
    return 1.1 ** (zlib.crc32(value.encode()) % 4096) if isinstance(value, str) else float(value or 0)

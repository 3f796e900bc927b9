"""The top-level settings of the configs: their types and limits. Their defaults are in the configs."""

import itertools
import math
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationInfo, field_validator

from uqrecon import limits
from uqrecon.errors import InputError
from uqrecon.modalities.base import Modality
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.overrides import typed_text

T = TypeVar("T")
OneOrMore = Annotated[
    list[T], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v]), Field(min_length=1)
]


class Checked(BaseModel):
    """Settings as a command line delivers them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        kind = str(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, bool) and "bool" not in kind:
            raise ValueError("it needs a value")
        if "Path" in kind and not isinstance(value, list | Path):
            value = typed_text(str(info.field_name)) or value
            return Path(value).expanduser() if isinstance(value, str) and value else value
        return value.lower() if isinstance(value, str) and info.field_name in ("modality", "model") else value


class Settings(Checked):
    """None leaves a choice to the checkpoint, the data or the modality."""

    task: Literal["train", "calibrate", "evaluate", "inference", "simulate"]
    output_dir: Path
    input: OneOrMore[Path] | None = None
    dataset_dir: Path | None = None
    annotations: Path | None = None
    checkpoint: Path | None = None
    bundle_root: Path | None = None
    cache_dir: Path | None = None
    modality: str | None = None
    model: str | None = None
    device: str = "auto"
    mixed_precision: bool = True
    seed: int = Field(0, ge=0)
    image_size: int | None = Field(None, ge=limits.SMALLEST_SIDE, le=limits.SIDE)
    intensity_range: tuple[FiniteFloat, FiniteFloat] | None = None
    slice_stride: int = Field(1, ge=1)
    phantoms: int = Field(0, ge=0, le=10_000)

    views: OneOrMore[int] | None = None
    geometry: OneOrMore[str] | None = None
    photons: OneOrMore[float] | None = None
    noise: OneOrMore[float] | None = None
    acceleration: OneOrMore[float] | None = None
    center_fraction: OneOrMore[float] | None = None
    mask: OneOrMore[str] | None = None
    coils: OneOrMore[int] | None = None
    vary_acquisition: bool = True

    preset: Literal["fast", "paper"] = "fast"
    weight_sets: int | None = Field(None, ge=1, le=1000)
    trajectories: int | None = Field(None, ge=1, le=10_000)
    sampler_steps: int | None = Field(None, ge=1, le=1000)
    level: float | None = Field(None, ge=0.5, le=0.99)
    save_samples: int = Field(0, ge=0, le=1000)
    probes: bool = True
    report: bool = True

    steps: int | None = Field(None, ge=1, le=10**8)
    hyperdm_steps: int | None = Field(None, ge=1, le=10**8)
    reduction_steps: int = Field(1, ge=1, le=10**8)
    evaluate: bool = True
    batch_size: int = Field(1, ge=1, le=1024)
    workers: int = Field(0, ge=0, le=256)
    freeze_base: bool = False
    lambda_au: float = Field(0, ge=0, le=1e6)
    lambda_eu: float = Field(0, ge=0, le=1e6)
    sigma: float = Field(0, ge=0, le=1)

    def acquisitions(self, modality: Modality, defaults: list[Acquisition]) -> list[Acquisition]:
        """Each default under every combination of the values that were set. `photons` of inf means no noise."""
        asked = {name: values for name in Acquisition.model_fields if (values := getattr(self, name, None)) is not None}
        for name, values in asked.items():
            if name not in modality.settings:
                raise InputError(
                    f"{name} doesn't apply to {modality.name.upper()}, which takes {', '.join(modality.settings)}"
                )
            if len(values) > 1 and self.task not in ("train", "calibrate"):
                raise InputError(f"{name} takes one value here; only training and calibration take several")
        if "photons" in asked:
            asked["photons"] = [None if count == math.inf else count for count in asked["photons"]]
        several = self.task in ("train", "calibrate") and self.vary_acquisition
        combined = [
            Acquisition(**default.model_dump() | dict(zip(asked, values, strict=True)))
            for default in (defaults if several else defaults[:1])
            for values in itertools.product(*asked.values())
        ]
        return list(dict.fromkeys(combined))

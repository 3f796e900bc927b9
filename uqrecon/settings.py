"""Every setting of the configs and commands, with its type, default and help. A class is a group in `--help`.

The configs' first lines, the command's flags and the table in the docs are all generated from here.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    ValidationInfo,
    create_model,
    field_validator,
)

from uqrecon import limits
from uqrecon.data.formats import ReadOptions
from uqrecon.physics.acquisition import Acquisition
from uqrecon.resources import CONFIGS

# Not `type` statements: `--help` and `is_path` read the text of a field's annotation, which those reduce to a name.
T = TypeVar("T")
OneOrMore = Annotated[
    list[T], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v]), Field(min_length=1)
]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Word = Annotated[str, AfterValidator(str.lower)]
UserCode = str | Callable[..., Any]
LEVEL, SAMPLER_STEPS = 0.9, 4
SCAN_STEPS, PHANTOM_STEPS, FINE_STEPS = 1700, 600, 500  # of the first phase; phantoms are learned sooner


def define(default: Any, text: str, least: float | None = None, most: float | None = None) -> Any:
    return Field(default, description=text, ge=least, le=most)


class Files(BaseModel):
    """Files"""

    input: OneOrMore[UserPath] | None = define(None, "Files or folders to read")
    dataset_dir: UserPath | None = define(None, "A folder of scans, or one with a datalist.json")
    annotations: UserPath | None = define(None, "A LUNA16 or fastMRI+ table")
    output_dir: UserPath = define(Path("runs"), "Where results go")
    cache_dir: UserPath | None = define(None, "Keep decoded slices here between runs")
    modality: Word | None = define(None, "ct or mri; by default the datalist, checkpoint or scan says which")
    intensity_range: tuple[FiniteFloat, FiniteFloat] | None = define(None, "LOW,HIGH, for CT that isn't in HU")
    image_size: int | None = define(
        None, "Resample to this many pixels along a slice's longer side", limits.SMALLEST_SIDE, limits.SIDE
    )
    slice_stride: int = define(1, "Reconstruct every nth slice", 1)
    phantoms: int = define(60, "How many built-in phantoms to use when no scans are given", 0, 10_000)


class Models(BaseModel):
    """Model"""

    checkpoint: UserPath | None = define(None, "A model.pt; in training, the HyperDM model to start from")
    model: Word | None = define(None, "hyperdm, audiff or eudiff; by default eudiff")
    method: UserCode | None = define(None, "Reconstruct with direct, tv or your own module:name")
    denoiser: UserCode | None = define(None, "split, plain or your own module:Class")
    preset: Literal["fast", "paper"] = define("fast", "4 weight sets × 8 trajectories, or the paper's 10 × 100")
    weight_sets: int | None = define(None, "Weight sets, in place of the preset's", 1, 1000)
    trajectories: int | None = define(None, "Trajectories for each weight set, in place of the preset's", 1, 10_000)
    sampler_steps: int | None = define(None, f"Steps in a trajectory: the checkpoint's, or {SAMPLER_STEPS}", 1, 1000)
    device: str = define("auto", "auto, cpu, cuda or cuda:N")
    mixed_precision: bool = define(True, "Use bfloat16 for the early layers, if the hardware supports it")
    seed: int = define(0, "Fixes the split, training, masks, noise and samples", 0)


class Results(BaseModel):
    """Results"""

    level: float | None = define(None, f"The error bars' coverage: the checkpoint's, or {LEVEL}", 0.5, 0.99)
    save_samples: int = define(0, "Also give this many single samples", 0, 1000)
    sample_kind: Literal["calibrated", "model"] = define(
        "calibrated", "Samples that spread as the calibrated error does, or the model's own draws"
    )
    calibration_draws: int = define(8, "Random acquisitions for each patient in a broad calibration", 0, 1000)
    check: bool = define(True, "Refuse a measurement that no image explains; if false, it only gets no error bar")
    probes: bool = define(True, "Run the scorecard's noise, lesion and region tests")
    report: bool = define(True, "Write the scorecard and report.html")


class Training(BaseModel):
    """Training"""

    fine_tune: bool = define(False, "Go on training the shipped HyperDM model, or the checkpoint, on these scans")
    steps: int | None = define(None, "Steps in every phase", 1, 10**8)
    hyperdm_steps: int | None = define(
        None, f"Steps of HyperDM: {SCAN_STEPS}; {PHANTOM_STEPS} on phantoms, {FINE_STEPS} in fine-tuning", 1, 10**8
    )
    reduction_steps: int = define(150, "Steps of AUDiff or EUDiff", 1, 10**8)
    batch_size: int = define(1, "Slices in a step, for each process", 1, 4096)
    workers: int = define(0, "Processes that load slices and simulate their measurements", 0, 256)
    vary_acquisition: bool = define(True, "Train on a mix of acquisitions, and not on the default alone")
    lambda_au: float = define(0.75, "The weight of AUDiff's variance term", 0, 1e6)
    lambda_eu: float = define(0.5, "The weight of EUDiff's consistency term", 0, 1e6)
    sigma: float = define(0.025, "AUDiff's noise, as a fraction of the measurement's standard deviation", 0, 1)
    freeze_base: bool = define(False, "In AUDiff and EUDiff, train only the hypernetwork and the error head")
    evaluate: bool = define(True, "End by scoring the test patients")


class Downstream(BaseModel):
    """Downstream tasks and the study"""

    setting: int = define(2, "1 trains on originals, 2 on reconstructions, and 3 on those with AU and EU", 1, 3)
    source: Literal["recon", "direct", "truth"] = define("recon", "The image that stands for the reconstruction")
    split: Literal["validation", "test"] = define("test", "The patients to score")
    size: int = define(64, "The side of a training patch, or of a classifier's input", 32, 1024)
    shift: int = define(0, "Cut this many pixels off each test slice, at a random offset", 0, 1024)
    lambdas: OneOrMore[NonNegativeFloat] = define([0, 0.25, 0.5, 0.75, 1], "The values of λ to sweep")
    case_limit: int | None = define(None, "Use at most this many scans of each split", 1)
    downstream: Literal["auto", "segmentation", "classification", "none"] = define("auto", "The study's task")
    training_overrides: dict[str, Any] = define({}, "More overrides for the training configs")
    task_overrides: dict[str, Any] = define({}, "More overrides for the task's configs")
    estimate_only: bool = define(False, "Stop after the forecast of time and disk")


def unset_by_default(title: str, model: type[BaseModel], several: bool) -> type[BaseModel]:
    """A model's fields as settings. Their limits are checked when the model is built from them."""
    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        kind: Any = cast(Any, OneOrMore)[field.annotation] if several else field.annotation
        fields[name] = kind | None, define(None, field.description or "")
    return create_model(model.__name__, __doc__=title, **fields)


GROUPS = (
    Files,
    unset_by_default("Raw files", ReadOptions, several=False),
    unset_by_default("Acquisition", Acquisition, several=True),
    Models,
    Results,
    Training,
    Downstream,
)


class Settings(*GROUPS[::-1]):  # type: ignore[misc]
    """Checks settings as a command line delivers them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def has_value(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("it needs a value")
        return value


def is_path(name: str) -> bool:
    return name in Settings.model_fields and "Path" in str(Settings.model_fields[name].annotation)


def config_settings(name: str) -> dict[str, Any]:
    """The settings that a packaged config has, with its own defaults."""
    config = json.loads((CONFIGS / f"{name}.json").read_bytes())
    return {key: value for key, value in config.items() if key in Settings.model_fields}

"""What a sweep or a study runs on, and the models that it trains."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ignite.distributed as idist
from pydantic import Field, NonNegativeFloat

from uqrecon.data.datalist import SPLITS, as_datalist
from uqrecon.errors import InputError
from uqrecon.files import write_json
from uqrecon.pipeline.held_out import marks_of
from uqrecon.pipeline.job import Job
from uqrecon.pipeline.running import load_config, run_config
from uqrecon.pipeline.settings import Checked, OneOrMore
from uqrecon.seeds import seed_of

log = logging.getLogger(__name__)
LAMBDAS = {"audiff": "lambda_au", "eudiff": "lambda_eu"}
TITLES = {"hyperdm": "HyperDM", "audiff": "AUDiff", "eudiff": "EUDiff"}
TRAINING_ONLY = ("denoiser",)


class PlanSettings(Checked):
    lambdas: OneOrMore[NonNegativeFloat]
    case_limit: int | None = Field(None, ge=1)
    training_overrides: dict[str, Any]


@dataclass(frozen=True)
class Variant:
    """A model: HyperDM, or an objective with its λ."""

    model: str
    weight: float | None = None

    @property
    def name(self) -> str:
        return self.model if self.weight is None else f"{self.model}_{self.weight:g}"

    @property
    def title(self) -> str:
        return TITLES[self.model] + ("" if self.weight is None else f", λ = {self.weight:g}")


class Plan:
    """Every run goes through its own packaged config, in its own subfolder, so each resumes by itself.

    Args:
        shared: Top-level settings, passed on to each config that has them.
    """

    def __init__(self, shared: dict[str, Any], **values: Any) -> None:
        self.settings = PlanSettings(**values)
        self.job = job = Job(task="train", **{key: value for key, value in shared.items() if key not in TRAINING_ONLY})
        if idist.get_world_size() > 1:
            raise InputError("a sweep or study runs in one process; train with torchrun first, and give its checkpoint")
        self.output, self.split = job.output, job.output / "split.json"
        ordered = {split: sorted(job.dataset.split(split), key=lambda c: seed_of((c.patient,))) for split in SPLITS}
        kept = {case for cases in ordered.values() for case in cases[: self.settings.case_limit]}
        self.dataset = replace(job.dataset, cases=[case for case in job.dataset.cases if case in kept])
        if not self.dataset.split("test"):
            raise InputError(f"{job.settings.dataset_dir}: has no test patients")
        resolved = {
            "dataset_dir": self.split,
            "annotations": job.dataset.annotations,
            "cache_dir": job.cache.folder,
            "hyperdm_steps": job.steps("hyperdm"),  # the runs see only the split, not that it lists phantoms
        }
        self.shared = {
            key: value for key, value in shared.items() if key not in ("output_dir", "checkpoint")
        } | resolved
        self.base = job.settings.checkpoint or self.output / "hyperdm" / "model.pt"
        self.swept = [Variant(model, weight) for model in LAMBDAS for weight in sorted(set(self.settings.lambdas))]

    def identity(self) -> dict[str, Any]:
        given = {key: value for key, value in self.shared.items() if not isinstance(value, Path) and key != "device"}
        data = seed_of(tuple(sorted(marks_of(self.dataset.cases))))
        return (
            self.job.identity()
            | given
            | self.settings.model_dump(exclude={"lambdas"})
            | {"task": "study", "data": data}
        )

    def write_split(self) -> None:
        write_json(self.split, as_datalist(self.dataset, self.job.modality.name, self.job.modality.intensity_range))

    def run(self, config: str, folder: str, **settings: Any) -> Path:
        known = load_config(config).get()
        passed = {key: value for key, value in self.shared.items() if key in known}
        log.info("\n== %s", folder)
        run_config(config, **passed | settings, output_dir=self.output / folder)
        return self.output / folder

    def checkpoint(self, variant: Variant) -> Path:
        return self.base if variant.weight is None else self.output / variant.name / "model.pt"

    def train(self, variant: Variant, evaluate: bool = True) -> Path:
        """The folder of the run, which holds its scorecard if it was to `evaluate`."""
        settings = self.settings.training_overrides | {"evaluate": evaluate}
        if variant.weight is not None:
            settings |= {"checkpoint": self.base, LAMBDAS[variant.model]: variant.weight}
        elif self.job.checkpoint:
            return self.run("evaluate", variant.name, checkpoint=self.base) if evaluate else self.output
        return self.run(f"train_{variant.model}", variant.name, **settings)


def read_scorecard(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "scorecard.json").read_bytes()))

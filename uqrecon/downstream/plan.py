"""What a sweep or a study runs on, and the models that it trains."""

import json
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uqrecon.data.datalist import SPLITS, as_datalist
from uqrecon.errors import InputError
from uqrecon.files import write_json
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.configs import build, load_config, run_config
from uqrecon.pipeline.held_out import marks_of
from uqrecon.seeds import seed_of
from uqrecon.settings import config_settings

log = logging.getLogger(__name__)
LAMBDAS = {"audiff": "lambda_au", "eudiff": "lambda_eu"}
TITLES = {"hyperdm": "HyperDM", "audiff": "AUDiff", "eudiff": "EUDiff"}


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

    def __init__(
        self, shared: dict[str, Any], lambdas: list[float], case_limit: int | None, training_overrides: dict[str, Any]
    ) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError("a sweep or study runs in one process; train with torchrun first, and give its checkpoint")
        self.case_limit, self.training_overrides = case_limit, training_overrides
        config = load_config("train_eudiff", **shared | training_overrides)
        self.evaluator, dataset = build(config, "evaluator"), build(config, "splits")
        self.reconstructor, self.cache = self.evaluator.reconstructor, self.evaluator.load.cache
        self.modality, self.acquisition = self.reconstructor.modality, self.reconstructor.measure.acquisitions.each[0]
        self.first_steps, self.later_steps = build(config, "base_trainer#steps"), build(config, "trainer#steps")
        self.output: Path = shared["output_dir"]
        self.split, self.base = self.output / "split.json", shared["checkpoint"] or self.output / "hyperdm" / "model.pt"
        ordered = {split: sorted(dataset.split(split), key=lambda c: seed_of((c.patient,))) for split in SPLITS}
        kept = {case for cases in ordered.values() for case in cases[:case_limit]}
        self.dataset = replace(dataset, cases=[case for case in dataset.cases if case in kept])
        if not self.dataset.split("test"):
            raise InputError(f"{shared['dataset_dir']}: has no test patients")
        self.shared = {key: value for key, value in shared.items() if key not in ("output_dir", "checkpoint")} | {
            "dataset_dir": self.split,
            "annotations": dataset.annotations,
            "cache_dir": self.cache.folder,
            "hyperdm_steps": self.first_steps,  # the runs see only the split, not that it lists phantoms
        }
        self.swept = [Variant(model, weight) for model in LAMBDAS for weight in sorted(set(lambdas))]

    def identity(self) -> dict[str, Any]:
        apart = ("device", *Acquisition.model_fields)
        given = {key: value for key, value in self.shared.items() if not isinstance(value, Path) and key not in apart}
        own = {"case_limit": self.case_limit, "training_overrides": self.training_overrides}
        data = seed_of(tuple(sorted(marks_of(self.dataset.cases))))
        return self.reconstructor.identity() | given | own | {"task": "study", "data": data}

    def write_split(self) -> None:
        write_json(self.split, as_datalist(self.dataset, self.modality.name, self.modality.intensity_range))

    def run(self, config: str, folder: str, **settings: Any) -> Path:
        passed = {key: value for key, value in self.shared.items() if key in config_settings(config)}
        if not config.startswith("train"):  # only training takes several acquisitions
            passed |= {key: value[0] for key, value in passed.items() if key in Acquisition.model_fields and value}
        log.info("\n== %s", folder)
        run_config(config, **passed | settings, output_dir=self.output / folder)
        return self.output / folder

    def checkpoint(self, variant: Variant) -> Path:
        return self.base if variant.weight is None else self.output / variant.name / "model.pt"

    def train(self, variant: Variant, evaluate: bool = True) -> Path:
        """The folder of the run, which holds its scorecard if it was to `evaluate`."""
        settings = self.training_overrides | {"evaluate": evaluate}
        if variant.weight is not None:
            settings |= {"checkpoint": self.base, LAMBDAS[variant.model]: variant.weight}
        elif self.reconstructor.checkpoint:
            return self.run("evaluate", variant.name, checkpoint=self.base) if evaluate else self.output
        return self.run(f"train_{variant.model}", variant.name, **settings)


def read_scorecard(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "scorecard.json").read_bytes()))

"""Resolves a config's settings against the checkpoint and the data."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from uqrecon import ranks
from uqrecon.data.annotations import annotate
from uqrecon.data.cache import SliceCache
from uqrecon.data.datalist import Dataset, find_dataset
from uqrecon.data.readers import open_scan
from uqrecon.data.splits import split_patients
from uqrecon.errors import InputError
from uqrecon.modalities import DEFAULT, modality_named, recognise
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.model.network import PRESETS, Sampling
from uqrecon.pipeline import phantoms
from uqrecon.pipeline.folder import refuse_foreign
from uqrecon.pipeline.settings import Settings
from uqrecon.resources import BUNDLES
from uqrecon.uncertainty.conformal import patients_needed

log = logging.getLogger(__name__)
LEVEL, SAMPLER_STEPS = 0.9, 4
SCAN_STEPS, PHANTOM_STEPS = 1700, 600  # of the first phase; phantoms are learned sooner


def shipped_checkpoint(modality: str, model: str | None, bundle_root: Path | None = None) -> Path:
    """EUDiff is the default. A copy of a bundle uses its own weights."""
    name = "model" if model in (None, "eudiff") else model
    if not (path := (bundle_root or BUNDLES / f"uqrecon_{modality}") / "models" / f"{name}.pt").is_file():
        raise InputError(f"{path}: no such checkpoint; set checkpoint to a trained model")
    return path


def find_data(paths: list[Path], annotations: Path | None) -> Dataset:
    """LUNA16's `annotations.csv` is found by itself, beside the subset folders."""
    for path in [*paths, *filter(None, [annotations])]:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    dataset = find_dataset(paths)
    if annotations is None and any(paths[0].glob("subset*/")) and (paths[0] / "annotations.csv").exists():
        annotations = paths[0] / "annotations.csv"
    return (
        replace(dataset, cases=annotate(dataset.cases, annotations), annotations=annotations)
        if annotations
        else dataset
    )


def guess_modality(dataset: Dataset) -> str:
    """From the first scan that can be read."""
    errors = []
    for case in dataset.cases:
        try:
            name = recognise(open_scan(case))
        except InputError as error:
            errors.append(error)
            continue
        if name is None:
            raise InputError(
                f"{case.path}: has no air near −1000 and doesn't say what it is; set modality to mri or ct"
            )
        return name
    raise errors[0]


class Job:
    """What the other components of a config read: the data, modality, checkpoint, physics and device."""

    def __init__(self, **values: Any) -> None:
        self.settings = settings = Settings(**values)
        self.output = settings.output_dir
        self.device = ranks.start(settings.device)
        if not ranks.is_main():
            logging.getLogger("uqrecon").setLevel(logging.ERROR)
        paths = settings.input or ([settings.dataset_dir] if settings.dataset_dir else [])
        if not paths and not settings.phantoms:
            raise InputError(
                f"{'dataset_dir' if 'dataset_dir' in values else 'input'} isn't set; give a file or folder"
            )
        dataset = find_data(paths, settings.annotations) if paths else None
        self.checkpoint = Checkpoint.load(settings.checkpoint) if settings.checkpoint else None
        name = self.modality_name(dataset)
        if self.checkpoint is None and settings.task not in ("train", "simulate"):
            self.checkpoint = Checkpoint.load(shipped_checkpoint(name, settings.model, settings.bundle_root))
        self.record = record = self.checkpoint.record if self.checkpoint else None
        wanted = "hyperdm" if settings.task == "train" else settings.model
        if record and wanted not in (None, record.model):
            raise InputError(f"{settings.checkpoint}: holds the {record.model} model, but this run needs {wanted}")

        declared = (
            settings.intensity_range or (dataset and dataset.intensity_range) or (record and record.intensity_range)
        )
        self.modality = modality_named(name, declared or None, record.physics if record else None)
        self.acquisitions = settings.acquisitions(
            self.modality, record.acquisitions if record else [*self.modality.acquisitions]
        )
        self.acquisition = self.acquisitions[0]
        self.level = settings.level or (record.level if record else LEVEL)
        weight_sets, trajectories = PRESETS[settings.preset]
        steps = settings.sampler_steps or (record.sampler_steps if record else SAMPLER_STEPS)
        self.sampling = Sampling(settings.weight_sets or weight_sets, settings.trajectories or trajectories, steps)
        if settings.save_samples > (drawn := self.sampling.weight_sets * self.sampling.trajectories):
            raise InputError(
                f"save_samples is {settings.save_samples}, but only {drawn} are drawn; use a larger preset"
            )
        self.cache = SliceCache(settings.cache_dir or self.output / ".cache")
        if settings.task != "simulate":
            refuse_foreign(self.output)

        self.on_phantoms = dataset is None
        self.dataset = dataset or self.phantoms()
        if settings.task == "train" or self.on_phantoms:
            self.dataset = split_patients(self.dataset, settings.seed, patients_needed(self.level))

    def modality_name(self, dataset: Dataset | None) -> str:
        claims = {
            "the modality setting": self.settings.modality and modality_named(self.settings.modality).name,
            "the datalist": dataset and dataset.modality,
            f"the checkpoint {self.settings.checkpoint}": self.checkpoint and self.checkpoint.record.modality,
        }
        made = {source: str(name) for source, name in claims.items() if name}
        if len(set(made.values())) > 1:
            raise InputError(", but ".join(f"{source} says {name.upper()}" for source, name in made.items()))
        if made:
            return next(iter(made.values()))
        if dataset is None or self.settings.intensity_range or dataset.intensity_range:
            return DEFAULT
        return guess_modality(dataset)

    def phantoms(self) -> Dataset:
        settings = self.settings
        log.info("No dataset_dir was given, so this run uses %d built-in phantoms.", settings.phantoms)
        calibrated = self.record.calibrations[0]["sizes"][1] if self.record and self.record.calibrations else None
        size = settings.image_size or calibrated or phantoms.SIZE
        folder = phantoms.write_phantoms(
            self.output / "phantoms", self.modality, settings.phantoms, size, settings.seed
        )
        return find_dataset([folder])

    def steps(self, phase: str) -> int:
        settings = self.settings
        first = settings.hyperdm_steps or (PHANTOM_STEPS if self.on_phantoms else SCAN_STEPS)
        return settings.steps or (first if phase == "hyperdm" else settings.reduction_steps)

    def identity(self) -> dict[str, Any]:
        """The settings that decide a result. An output folder holds results of one such set."""
        settings, used = self.settings, set(self.modality.settings)
        return {
            "task": settings.task,
            "modality": self.modality.name,
            "checkpoint": self.checkpoint and self.checkpoint.digest,
            "acquisitions": [acquisition.model_dump(include=used) for acquisition in self.acquisitions],
            "intensity_range": self.modality.intensity_range,
            "sampling": asdict(self.sampling),
            "level": self.level,
            **settings.model_dump(include={"seed", "image_size", "slice_stride", "save_samples"}),
        }

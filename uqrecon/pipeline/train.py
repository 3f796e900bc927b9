"""Training: check the data, run the phases, calibrate, save, evaluate."""

import hashlib
import logging
from functools import partial
from pathlib import Path
from typing import Any

import torch

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.data.datalist import SPLITS, Dataset, as_datalist
from uqrecon.data.labels import lesion_mask
from uqrecon.data.splits import patients_of
from uqrecon.devices import device_name
from uqrecon.errors import InputError, reading
from uqrecon.files import write_json
from uqrecon.inference.evaluator import Evaluator
from uqrecon.modalities import custom_name
from uqrecon.model.checkpoint import Checkpoint, Record, Seen, merged
from uqrecon.model.network import HyperDM
from uqrecon.outputs.records import records_in
from uqrecon.ownership import discard
from uqrecon.pipeline.calibrate import fit_calibrations, too_few
from uqrecon.pipeline.folder import TABLES, TRAINING_FILES, claim
from uqrecon.pipeline.held_out import marks_of, refuse_seen, scans_of
from uqrecon.pipeline.reconstruct import refuse_failures, run_cases, seen_by
from uqrecon.pipeline.scans import Scans
from uqrecon.settings import FINE_STEPS, PHANTOM_STEPS, SCAN_STEPS
from uqrecon.training.trainer import Trainer

log = logging.getLogger(__name__)


def hyperdm_steps(steps: int | None, own_steps: int | None, scans: Scans, fine_tune: bool) -> int:
    return steps or own_steps or (FINE_STEPS if fine_tune else SCAN_STEPS if scans.paths else PHANTOM_STEPS)


def inspect(evaluator: Evaluator, case: Case) -> list[str]:
    """Read all of a case into the cache, so that no fault waits until hours into the run."""
    scan = evaluator.load.scan(case)
    with reading(case.path):
        if evaluator.load.cache:
            evaluator.load.cache.fill(case, scan)
    measured = evaluator.reconstructor.open(evaluator.volume(case))
    if scan.is_measurement and measured.condition.source == "measured":
        raise InputError(f"{case.path}: isn't fully sampled, so it has no truth to train on")
    evaluator.reconstructor.verify(measured)
    if case.split == "test":
        lesion_mask(case, scan, measured.grid)
    return measured.notes


def check_data(evaluator: Evaluator, dataset: Dataset, needs_bars: bool) -> None:
    patients = {split: len(patients_of(dataset.split(split))) for split in SPLITS}
    if not patients["training"]:
        raise InputError("the datalist has no 'training' list")
    if shortage := too_few(patients["calibration"], evaluator.reconstructor.level):
        if needs_bars:
            raise InputError(f"fine-tuning would end without error bars: {shortage}")
        log.warning("This model will give no half-width map: %s. Training goes on.", shortage)
    results = evaluator.map("reading", partial(inspect, evaluator), dataset.cases, persevere=True)
    refuse_failures(results, "training didn't start")
    log.info("Patients: %s.", ", ".join(f"{count} {split}" for split, count in patients.items()))
    if noted := [f"{case.name}: {notes[0]}" for case, notes in zip(dataset.cases, results, strict=True) if notes]:
        log.info("%d scans have notes, such as %s", len(noted), noted[0])


def calibrated(evaluator: Evaluator, dataset: Dataset, draws: int, private: Seen, **history: Any) -> Checkpoint:
    reconstructor = evaluator.reconstructor
    network, modality = reconstructor.sampler.network, reconstructor.modality
    acquisitions = reconstructor.measure.acquisitions
    broad = [one for one in acquisitions.mix if one.simulator == "broad"]
    calibrations = fit_calibrations(evaluator, dataset.split("calibration"), broad + acquisitions.each, draws)
    record = Record(
        modality=modality.name,
        custom_modality=custom_name(modality),
        architecture=network.architecture,
        physics=modality.options.model_dump(mode="json"),
        acquisitions=acquisitions.each,
        intensity_range=modality.intensity_range,
        sampler_steps=reconstructor.sampler.sampling.steps,
        level=reconstructor.level,
        calibrations=[calibration.model_dump(mode="json") for calibration in calibrations],
        **history,
    )
    weights = {key: value.detach().cpu().clone() for key, value in network.state_dict().items()}
    return Checkpoint(record, weights, private=private)


def already_saved(network: HyperDM, path: Path) -> Checkpoint | None:
    """An earlier run's checkpoint of these very weights. Keeping it keeps what was made with it up to date."""
    if not path.exists() or not path.stat().st_size:
        return None
    saved, weights = Checkpoint.load(path), network.state_dict()
    return saved if all(torch.equal(saved.weights[key], value.cpu()) for key, value in weights.items()) else None


def save_model(checkpoint: Checkpoint, path: Path) -> None:
    """The scores and maps of the model that it replaces go first."""
    stale = [record for record in records_in(path.parent) if record.part("origin")["model"] != checkpoint.digest]
    if stale and path.name == "model.pt":
        discard(*(path.with_name(name) for name in TABLES))
        for record in stale:
            record.discard()
    checkpoint.save(path)


def run_training(
    trainer: Trainer,
    evaluator: Evaluator,
    scans: Scans,
    dataset: Dataset,
    output_dir: Path,
    draws: int,
    evaluate: bool = True,
    fine_tune: bool = False,
    model: str | None = None,
    base_trainer: Trainer | None = None,
) -> Path:
    """`base_trainer` runs first, unless a checkpoint gives the HyperDM model and isn't to be fine-tuned."""
    if model not in (None, trainer.name):
        raise InputError(f"model is '{model}', but this config trains {trainer.name}; use train_{model}")
    reconstructor, earlier = evaluator.reconstructor, seen_by(evaluator)
    base, modality = reconstructor.checkpoint, reconstructor.modality
    trainers = [trainer] if base_trainer is None or (base and not fine_tune) else [base_trainer, trainer]
    if len({phase.name for phase in trainers}) < len(trainers):
        raise InputError(f"both phases are called {trainer.name}; give your objective a name of its own")
    refuse_seen(dataset.split("calibration") + dataset.split("test"), earlier, ["training"])
    seen = {split: sorted(marks_of(dataset.split(split))) for split in SPLITS}
    identity = {
        "task": "train",
        **reconstructor.identity(),
        "data": hashlib.sha256(repr(seen).encode()).hexdigest()[:16],
        "architecture": reconstructor.sampler.network.architecture.model_dump(),
        "phases": {phase.name: phase.recipe() for phase in trainers},
        "training data": trainer.data.recipe(),
        "calibration_draws": draws,
    }
    private = merged(seen, {"training": earlier.get("training", [])})
    inherited = {"training": base.shareable.get("training", []) if base else []}
    trained_on = f"{len(patients_of(dataset.split('training')))} {'patients' if scans.paths else 'phantoms'}"
    with claim(output_dir, identity, TRAINING_FILES):
        check_data(evaluator, dataset, needs_bars=fine_tune)
        if ranks.is_main():
            write_json(output_dir / "split.json", as_datalist(dataset, modality.name, modality.intensity_range))
        for phase in trainers:
            phase.rehearse()
        log.info("Training on %s.", device := device_name(reconstructor.measure.device))
        seen = merged({split: scans_of(dataset.split(split)) for split in SPLITS}, inherited)
        phases, after = list(base.record.phases) if base else [], None
        for phase in trainers:
            phase.fit(output_dir / "resume" / f"{phase.name}.pt", after)
            phases.append(
                {
                    "name": phase.name,
                    "steps": phase.steps,
                    "recipe": phase.recipe(),
                    "device": device,
                    "history": phase.history,
                }
            )
            after = phase.steps
            path = output_dir / ("model.pt" if phase is trainer else "hyperdm.pt")
            if not (checkpoint := already_saved(reconstructor.sampler.network, path)):
                history = {"model": phase.name, "trained_on": trained_on, "seen": seen, "phases": phases}
                checkpoint = calibrated(evaluator, dataset, draws, private, **history)
                if ranks.is_main():
                    save_model(checkpoint, path)
        reconstructor.checkpoint = checkpoint
        if dataset.split("test") and evaluate:
            run_cases(evaluator, dataset.split("test"), output_dir)
        ranks.barrier()
        if ranks.is_main() and evaluator.load.cache:
            evaluator.load.cache.clear()
    log.info("Model: %s", output_dir / "model.pt")
    return output_dir / "model.pt"

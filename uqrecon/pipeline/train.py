"""Training: check the data, run the phases, calibrate, save, evaluate."""

import hashlib
import logging
import time
from functools import partial
from pathlib import Path
from typing import Any

from ignite.engine import Events

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.data.datalist import SPLITS, as_datalist
from uqrecon.data.labels import lesion_mask
from uqrecon.data.splits import patients_of
from uqrecon.errors import InputError, reading
from uqrecon.files import remove, write_json, write_torch
from uqrecon.inference.evaluator import Evaluator
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.model.checkpoint import Checkpoint, Record, read_torch
from uqrecon.pipeline.calibrate import fit_calibrations, too_few
from uqrecon.pipeline.folder import claim
from uqrecon.pipeline.held_out import marks_of, refuse_seen
from uqrecon.pipeline.job import Job
from uqrecon.pipeline.reconstruct import refuse_failures, run_cases
from uqrecon.training.trainer import Trainer

log = logging.getLogger(__name__)
SAVE_SECONDS = 10


def inspect(job: Job, reconstructor: Reconstructor, case: Case) -> list[str]:
    """Read all of a case into the cache, so that no fault waits until hours into the run."""
    scan = reconstructor.load.scan(case)
    with reading(case.path):
        if not scan.complete:
            raise InputError("isn't fully sampled, so it has no truth to train on")
        job.cache.fill(case, scan)
    reader = reconstructor.open(case)
    if case.split == "test":
        lesion_mask(case, scan, reader.grid)
    return reader.notes


def check_data(job: Job, evaluator: Evaluator) -> None:
    dataset = job.dataset
    patients = {split: len(patients_of(dataset.split(split))) for split in SPLITS}
    if not patients["training"]:
        raise InputError(f"{job.settings.dataset_dir}: its datalist has no 'training' list")
    results = evaluator.map("reading", partial(inspect, job, evaluator.reconstructor), dataset.cases, persevere=True)
    refuse_failures(results, "training didn't start")
    log.info("Patients: %s.", ", ".join(f"{count} {split}" for split, count in patients.items()))
    if noted := [f"{case.name}: {notes[0]}" for case, notes in zip(dataset.cases, results, strict=True) if notes]:
        log.info("%d scans have notes, such as %s", len(noted), noted[0])
    if shortage := too_few(patients["calibration"], job.level):
        log.warning("This model will give no half-width map: %s. Training goes on.", shortage)


def run_phase(job: Job, trainer: Trainer, after: int | None) -> dict[str, Any]:
    """Resume or start a phase. It starts again if the phase before it has gone past the `after` steps it built on."""
    path, saved = job.output / "resume" / f"{trainer.name}.pt", time.monotonic()
    snapshot = read_torch(path) if path.exists() else None
    if snapshot is not None and snapshot["after"] != after:
        snapshot = None
    if snapshot is not None:
        if snapshot["step"] > trainer.steps:
            raise InputError(f"{job.output}: has already trained {snapshot['step']} steps; fewer need a new output_dir")
        log.info("Resuming %s from step %d of %d.", trainer.name, snapshot["step"], trainer.steps)
    ranks.barrier()

    def save() -> None:
        nonlocal saved
        step = trainer.state.iteration
        if ranks.is_main() and (step in (1, trainer.steps) or time.monotonic() - saved > SAVE_SECONDS):
            write_torch(path, trainer.snapshot() | {"after": after})
            saved = time.monotonic()

    trainer.add_event_handler(Events.ITERATION_COMPLETED, save)
    trainer.fit(snapshot)
    return {"name": trainer.name, "steps": trainer.steps, "recipe": trainer.recipe(), "history": trainer.history}


def calibrated(
    job: Job, evaluator: Evaluator, phase: Trainer, phases: list[dict[str, Any]], seen: dict[str, list[str]]
) -> Checkpoint:
    calibrations = fit_calibrations(job, evaluator, job.dataset.split("calibration"))
    patients = len(patients_of(job.dataset.split("training")))
    record = Record(
        model=phase.name,
        modality=job.modality.name,
        architecture=phase.network.architecture,
        physics=job.modality.options.model_dump(mode="json"),
        acquisitions=job.acquisitions,
        intensity_range=job.modality.intensity_range,
        sampler_steps=job.sampling.steps,
        level=job.level,
        trained_on=f"{patients} {'phantoms' if job.on_phantoms else 'patients'}",
        calibrations=[calibration.model_dump(mode="json") for calibration in calibrations],
        seen=seen,
        phases=phases,
    )
    return Checkpoint.of(phase.network, record)


def train(job: Job, trainer: Trainer, evaluator: Evaluator, base_trainer: Trainer | None = None) -> Path:
    """`base_trainer` runs first, unless a checkpoint gives the HyperDM model."""
    if job.settings.model != trainer.name:
        raise InputError(
            f"model is '{job.settings.model}', but this config trains {trainer.name}; use train_{job.settings.model}"
        )
    trainers = [trainer] if base_trainer is None or job.checkpoint else [base_trainer, trainer]
    dataset, base = job.dataset, job.record
    earlier = base.seen if base else {}
    refuse_seen(dataset.split("calibration") + dataset.split("test"), earlier, ["training"])
    seen = {split: sorted(marks_of(dataset.split(split))) for split in SPLITS}
    identity = job.identity() | {
        "data": hashlib.sha256(repr(seen).encode()).hexdigest()[:16],
        "architecture": trainer.network.architecture.model_dump(),
        "phases": {phase.name: phase.recipe() for phase in trainers},
    }
    seen["training"] = sorted({*seen["training"], *earlier.get("training", ())})
    with claim(job.output, identity):
        check_data(job, evaluator)
        if ranks.is_main():
            write_json(job.output / "split.json", as_datalist(dataset, job.modality.name, job.modality.intensity_range))
        phases, after = list(base.phases) if base else [], None
        for phase in trainers:
            phases.append(run_phase(job, phase, after))
            after = phase.steps
            checkpoint = calibrated(job, evaluator, phase, phases, seen)
            if ranks.is_main():
                checkpoint.save(job.output / ("model.pt" if phase is trainer else "hyperdm.pt"))
        if dataset.split("test") and job.settings.evaluate:
            run_cases(job, evaluator, checkpoint, dataset.split("test"))
        ranks.barrier()
        if ranks.is_main() and job.settings.cache_dir is None:
            remove(job.cache.folder)  # it holds copies of the scans
    log.info("Model: %s", job.output / "model.pt")
    return job.output / "model.pt"

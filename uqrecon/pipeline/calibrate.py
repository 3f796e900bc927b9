"""Fits a calibration for each condition."""

import logging
from collections import defaultdict
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.data.splits import patients_of
from uqrecon.errors import InputError
from uqrecon.inference.evaluator import Evaluator
from uqrecon.inference.scoring import Scorer, spread_out
from uqrecon.modalities import custom_name
from uqrecon.model.checkpoint import Checkpoint, MethodRecord, merged
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.folder import MODELS, claim
from uqrecon.pipeline.held_out import held_out, marks_of, scans_of
from uqrecon.pipeline.scans import Scans
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.calibration import Calibration, ScanCondition
from uqrecon.uncertainty.conformal import patients_needed, pool_patients
from uqrecon.uncertainty.novelty import Signals, fit_norms
from uqrecon.uncertainty.tally import Tally, pool

log = logging.getLogger(__name__)
SLICES = 4  # a case, from a random start: an unbiased sample, so the guarantee stands
SIZE_RATIO = 1.5  # sizes further apart than this are calibrated apart


@dataclass(frozen=True)
class Evidence:
    patient: str
    condition: ScanCondition
    tally: Tally
    signals: list[Signals]
    errors: list[float]


def collect(evaluator: Evaluator, acquisition: Acquisition, case: Case) -> Evidence:
    reconstructor = evaluator.reconstructor.quick()
    measured = reconstructor.open(evaluator.volume(case), acquisition)
    if not measured.scan.complete:
        raise InputError(f"{case.path}: isn't fully sampled, so it has no truth to calibrate against")
    indices = spread_out(measured.scan.slices, SLICES, numpy_rng(measured.name, "calibration").random())
    scorer, signals, errors = Scorer(measured, indices), [], []
    for result in reconstructor.slices(measured, indices):
        scorer.add(result, quality=False)
        signals.append(result.signals)
        errors.append(result.peak_error or 0.0)
    scorer.tally.stand_for(len(indices) / measured.scan.slices)
    return Evidence(case.patient, measured.condition, scorer.tally, signals, errors)


def alike(evidence: list[Evidence]) -> list[list[Evidence]]:
    """Groups of one kind and source, and of similar size. A case with no body in it says nothing."""
    groups: list[list[Evidence]] = []
    for item in sorted(evidence, key=lambda item: (item.condition.kind, item.condition.source, item.condition.size)):
        if not len(item.tally.pixels):
            continue
        first, this = groups[-1][0].condition if groups else None, item.condition
        if not first or (first.kind, first.source) != (this.kind, this.source) or this.size > SIZE_RATIO * first.size:
            groups.append([])
        groups[-1].append(item)
    return groups


def fit(group: list[Evidence], sampling: tuple[int, int, int]) -> Calibration:
    patients = defaultdict(list)
    for item in group:
        patients[item.patient].append(item)
    pixels = (pool(item.tally for item in items).pixels for items in patients.values())
    conditions = [item.condition for item in group]
    observed = {name: [condition.observed[name] for condition in conditions] for name in conditions[0].observed}
    return Calibration(
        kind=conditions[0].kind,
        source=conditions[0].source,
        declared=conditions[0].declared,
        sizes=(conditions[0].size, conditions[-1].size),
        observed={name: (min(values), max(values)) for name, values in observed.items()},
        applied=conditions[0].applied,
        patients=len(patients),
        sampling=sampling,
        quantiles=pool_patients([part["error"] / part["predicted"] for part in pixels]).tolist(),
        norms=fit_norms(
            [[signals for item in items for signals in item.signals] for items in patients.values()],
            [[error for item in items for error in item.errors] for items in patients.values()],
        ),
    )


def fit_calibrations(evaluator: Evaluator, cases: list[Case]) -> list[Calibration]:
    reconstructor, calibrations = evaluator.reconstructor, []
    for acquisition in reconstructor.measure.acquisitions.each:
        evidence = evaluator.map("calibration", partial(collect, evaluator, acquisition), cases)
        calibrations += [fit(group, astuple(reconstructor.quick().sampler.sampling)) for group in alike(evidence)]
    for calibration in calibrations:
        log.info("Calibrated on %d patients: %s", calibration.patients, calibration)
    return calibrations


def too_few(patients: int, level: float) -> str | None:
    needed = patients_needed(level)
    return (
        f"a {level * 100:g}% level needs {needed} calibration patients, and there are {patients}"
        if patients < needed
        else None
    )


def run_calibration(evaluator: Evaluator, scans: Scans, output_dir: Path) -> Path:
    """Write a copy of the model that also holds calibrations on these scans. They go before its older ones."""
    reconstructor = evaluator.reconstructor
    checkpoint, level, method = reconstructor.checkpoint, reconstructor.level, reconstructor.method
    assert checkpoint is not None
    record = checkpoint.record
    cases = held_out(scans.found, checkpoint.seen, "calibration", ("training",))
    if shortage := too_few(len(patients_of(cases)), level):
        raise InputError(f"{scans.paths[0]}: {shortage}")
    marks = marks_of(cases)
    with claim(output_dir, {"task": "calibrate", "patients": sorted(marks)} | reconstructor.identity(), MODELS):
        fitted = fit_calibrations(evaluator, cases)
        if shortage := too_few(max((calibration.patients for calibration in fitted), default=0), level):
            raise InputError(f"{scans.paths[0]}: {shortage} with scans of one kind and size")
        kept = [calibration for calibration in fitted if calibration.factor(level)] + reconstructor.calibrations()
        changes = {
            "calibrations": [calibration.model_dump(mode="json") for calibration in kept],
            "method": method and MethodRecord(name=method.name, digest=method.digest),
            "custom_modality": custom_name(reconstructor.modality),
            "acquisitions": list(dict.fromkeys(reconstructor.measure.acquisitions.each + record.acquisitions)),
            "level": level,
            "seen": merged(checkpoint.shareable, {"calibration": scans_of(cases)}),
        }
        if ranks.is_main():
            private = merged(checkpoint.seen, {"calibration": sorted(marks)})
            Checkpoint(record.model_copy(update=changes), checkpoint.weights, private=private).save(
                output_dir / "model.pt"
            )
    log.info("Model: %s", output_dir / "model.pt")
    return output_dir / "model.pt"

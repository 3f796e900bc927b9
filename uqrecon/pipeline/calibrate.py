"""Fits a calibration for each condition."""

import logging
import math
from collections import Counter, defaultdict
from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.data.splits import patients_of
from uqrecon.errors import InputError
from uqrecon.inference.evaluator import Evaluator
from uqrecon.modalities import custom_name
from uqrecon.model.checkpoint import Checkpoint, MethodRecord, merged
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.evidence import Evidence, collect
from uqrecon.pipeline.folder import MODELS, claim
from uqrecon.pipeline.held_out import held_out, marks_of, scans_of
from uqrecon.pipeline.scans import Scans
from uqrecon.uncertainty.calibration import Calibration
from uqrecon.uncertainty.conformal import QUANTILES, patients_needed, pool_patients, upper_quantiles
from uqrecon.uncertainty.novelty import fit_norms
from uqrecon.uncertainty.regions import fit_regions

log = logging.getLogger(__name__)
SIZE_RATIO = 1.5  # sizes further apart than this are calibrated apart


def alike(evidence: list[Evidence], broad: bool) -> list[list[Evidence]]:
    """Groups of one kind and source, and unless they are `broad`, of similar size."""
    groups: list[list[Evidence]] = []
    for item in sorted(evidence, key=lambda item: (item.condition.kind, item.condition.source, item.condition.size)):
        first, this = groups[-1][0].condition if groups else None, item.condition
        if (
            not first
            or (first.kind, first.source) != (this.kind, this.source)
            or (this.size > SIZE_RATIO * first.size and not broad)
        ):
            groups.append([])
        groups[-1].append(item)
    return groups


def patient_quantiles(slices: list[Evidence]) -> np.ndarray:
    weights = np.repeat([item.weight for item in slices], QUANTILES)
    return upper_quantiles(np.concatenate([item.ratios for item in slices]), weights)


def fit(group: list[Evidence], sampling: tuple[int, int, int], broad: bool) -> Calibration:
    by_patient = defaultdict(list)
    for item in group:
        by_patient[item.patient].append(item)
    patients, conditions = list(by_patient.values()), [item.condition for item in group]
    observed = {name: [condition.observed[name] for condition in conditions] for name in conditions[0].observed}
    return Calibration(
        kind=conditions[0].kind,
        source=conditions[0].source,
        declared=conditions[0].declared,
        sizes=(conditions[0].size, conditions[-1].size),
        observed={name: (min(values), max(values)) for name, values in observed.items()},
        applied=conditions[0].applied,
        broad=broad,
        patients=len(patients),
        sampling=sampling,
        quantiles=pool_patients([patient_quantiles(slices) for slices in patients]).tolist(),
        regions=fit_regions([[trial for item in slices for trial in item.trials] for slices in patients]),
        norms=fit_norms(
            [[item.signals for item in slices] for slices in patients],
            [[item.peak_error for item in slices] for slices in patients],
        ),
    )


def fit_calibrations(
    evaluator: Evaluator, cases: list[Case], acquisitions: list[Acquisition], draws: int
) -> list[Calibration]:
    """A broad acquisition is drawn about `draws` times for each patient. It ignores its settings, so one is enough."""
    first_broad = [one for one in acquisitions if one.simulator == "broad"][: bool(draws)]
    acquisitions = first_broad + [one for one in acquisitions if one.simulator != "broad"]
    sampling, scans = astuple(evaluator.reconstructor.quick().sampler.sampling), Counter(case.patient for case in cases)
    shared_out = {case: math.ceil(draws / scans[case.patient]) for case in cases}
    collected, calibrations = (
        evaluator.map("calibration", partial(collect, evaluator, acquisitions, shared_out), cases),
        [],
    )
    for place, acquisition in enumerate(acquisitions):
        evidence, broad = [item for case in collected for item in case[place]], acquisition.simulator == "broad"
        calibrations += [fit(group, sampling, broad) for group in alike(evidence, broad)]
    for calibration in calibrations:
        log.info("Calibrated on %d patients: %s", calibration.patients, calibration)
    return calibrations


def too_few(patients: int, level: float) -> str | None:
    needed = patients_needed(level)
    if patients >= needed:
        return None
    lower = f", or set level to {math.floor(100 * patients / (patients + 1)) / 100:g} or less" if patients else ""
    return (
        f"a {level * 100:g}% level needs {needed} calibration patients, and there are {patients}. Add patients{lower}"
    )


def run_calibration(evaluator: Evaluator, scans: Scans, output_dir: Path, draws: int) -> Path:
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
        fitted = fit_calibrations(evaluator, cases, reconstructor.measure.acquisitions.each, draws)
        if shortage := too_few(max((calibration.patients for calibration in fitted), default=0), level):
            raise InputError(f"{scans.paths[0]}: among scans of one kind and size, {shortage}")
        kept = [calibration for calibration in fitted if calibration.factor(level)] + reconstructor.calibrations()
        stated = [one for one in reconstructor.measure.acquisitions.each if one.simulator != "broad"]
        changes = {
            "calibrations": [calibration.model_dump(mode="json") for calibration in kept],
            "method": method and MethodRecord(name=method.name, digest=method.digest),
            "custom_modality": custom_name(reconstructor.modality),
            "acquisitions": list(dict.fromkeys(stated + record.acquisitions)),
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

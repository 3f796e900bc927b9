"""Held-out patients' scans in memory, and a model's scorecard on them. The scoring scripts share these."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import uqrecon
from uqrecon.data.datalist import find_dataset
from uqrecon.devices import keep_freed_memory
from uqrecon.inference.scoring import spread_out
from uqrecon.outputs.result import HeldResult
from uqrecon.uncertainty.scorecard import make_scorecard
from uqrecon.uncertainty.tally import pool

type Scans = dict[str, list[uqrecon.Image]]  # by patient
type Results = dict[str, list[HeldResult]]

# Stated in full, so that no checkpoint's own default changes what is measured.
DEFAULTS: dict[str, dict[str, Any]] = {
    "ct": {"views": 45, "geometry": "parallel", "photons": math.inf, "noise": 0, "simulator": "clean"},
    "mri": {"acceleration": 4, "mask": "random", "coils": 1, "noise": 0.01, "simulator": "clean"},
}
DIRECT = {"ct": "FBP", "mri": "Zero-filled"}


def parser_for(usage: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modality", choices=DEFAULTS)
    parser.add_argument("data_dir", type=Path, help="holds the data sets, each with its datalist.json")
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="tune on validation only")
    return parser


def load_model(modality: str, checkpoint: Path | None, name: str | None = None) -> uqrecon.Model:
    keep_freed_memory()
    return uqrecon.load(checkpoint, modality=modality, model=name, **DEFAULTS[modality])


@cache
def whole_scans(folder: Path, split: str) -> Scans:
    scans = defaultdict(list)
    for case in find_dataset([folder]).split(split):
        scan = uqrecon.read(case.path)
        scans[case.patient].append(uqrecon.Image(scan.load(truth=True)["image"].T, scan.grid.stack_affine))
    return dict(scans)


def single_slices(folder: Path, split: str, count: int) -> Scans:
    """Up to `count` evenly spaced slices of each patient, each as a scan of its own."""
    chosen = {}
    for patient, scans in whole_scans(folder, split).items():
        places = [(scan, index) for scan in scans for index in range(scan.slices)]
        taken = [places[place] for place in spread_out(len(places), count)]
        chosen[patient] = [uqrecon.Image(scan.array[..., [index]], scan.grid.affine) for scan, index in taken]
    return chosen


def reconstruct(model: uqrecon.Model, scan: uqrecon.Image, **settings: Any) -> HeldResult:
    result = model.reconstruct(scan, **settings)
    assert isinstance(result, HeldResult)
    return result


def reconstruct_patients(model: uqrecon.Model, scans: Scans, **settings: Any) -> Results:
    return {patient: [reconstruct(model, scan, **settings) for scan in own] for patient, own in scans.items()}


def score(results: Results, statistic: str = "mean") -> dict[str, float]:
    """The "mean" or the "worst" patient of each of `evaluate`'s scores. One that no patient has is NaN."""
    first = next(iter(results.values()))[0].run
    tallies = ((patient, pool(result.run.tally for result in own)) for patient, own in results.items())
    summary = make_scorecard(tallies, first.measured.modality.score_span, first.reconstructor.level).summary()
    return defaultdict(lambda: math.nan, {name: values[statistic] for name, values in summary.items()})


def interval_gain(scores: dict[str, float]) -> float:
    """The share by which the interval score is lower than that of one width for everyone."""
    return 1 - scores["interval_score"] / scores["constant_interval_score"]


def calibrations_used(results: Results) -> str:
    """What the error bars rest on. Coverage leaves out scans that have none, so those are counted here."""
    bases = [result.summary["calibration"] for own in results.values() for result in own]
    kinds = sorted({"broad" if basis["broad"] else "narrow" for basis in bases if basis})
    if None in bases:
        kinds.append(f"NONE for {bases.count(None)} of {len(bases)} scans")
    return ", ".join(kinds)


def in_words(settings: Mapping[str, Any], before: Iterable[str] = ()) -> str:
    words = [f"{key} {value if isinstance(value, str) else f'{value:g}'}" for key, value in settings.items()]
    return ", ".join([*before, *words]) or "default"

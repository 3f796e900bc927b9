"""Tests the error bars on simulated scans: pixels in 20 conditions, flags, and the means of regions.

python -m scripts.error_bars ct|mri DATA_DIR [--checkpoint FILE] [--split validation] [--only pixels|regions]

A condition lists what differs from the default: 45 clean parallel views, or one coil at a random 4× with 1% noise.
Every patient weighs the same in every figure.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

import uqrecon
from scripts import patients
from scripts.markdown import print_header, print_row
from scripts.metal_test import METAL_ABOVE
from scripts.patients import Results, Scans
from uqrecon.inference import trials
from uqrecon.outputs.result import HeldResult
from uqrecon.seeds import numpy_rng

type Conditions = list[tuple[str, dict[str, Any]]]
FLAWS = {"simulator": "realistic"}
PIXELS: dict[str, Conditions] = {
    "ct": [
        ("chest_ct", {}),
        ("chest_ct", {"photons": 1e5}),
        ("chest_ct", {"photons": 1e4}),
        ("chest_ct", {"noise": 0.02}),
        ("chest_ct", {"views": 16}),
        ("chest_ct", {"views": 91}),
        ("chest_ct", {"views": 360, "photons": 1e4}),
        ("chest_ct", {"geometry": "fan"}),
        ("chest_ct", {"geometry": "fan", "views": 24, "photons": 3e4}),
        ("chest_ct", FLAWS),
        ("chest_ct", {"geometry": "fan", "views": 120, "photons": 1e5} | FLAWS),
        ("chest_ct", {"simulator": "broad"}),
        ("chest_ct", {"image_size": 64, "views": 12}),
        ("chest_ct", {"image_size": 128, "views": 720}),
        ("chest_ct", {"image_size": 128, "geometry": "fan", "views": 32, "photons": 1e4} | FLAWS),
        ("chest_ct_512", {"image_size": 320, "views": 60, "photons": 1e6} | FLAWS),
        ("chest_ct_512", {}),
        ("body_ct_512", {"image_size": 256}),
        ("body_ct_512", {"image_size": 384, "geometry": "fan", "views": 96, "photons": 1e5}),
        ("body_ct_512", {}),
    ],
    "mri": [
        ("brain_t1", {}),
        ("brain_t1", {"acceleration": 2}),
        ("brain_t1", {"acceleration": 8}),
        ("brain_t1", {"mask": "equispaced", "noise": 0.1}),
        ("brain_t1", {"noise": 0.3} | FLAWS),
        ("brain_t1", {"coils": 2, "acceleration": 2, "mask": "equispaced", "noise": 0.05} | FLAWS),
        ("brain_t1", {"coils": 4, "acceleration": 3, "mask": "equispaced"}),
        ("brain_t1", {"coils": 8}),
        ("brain_t1", {"coils": 8, "acceleration": 8, "noise": 0.1} | FLAWS),
        ("brain_t1", {"image_size": 128, "coils": 16, "acceleration": 6, "mask": "equispaced_fraction"} | FLAWS),
        ("brain_t1", {"image_size": 64, "acceleration": 3, "noise": 0.03}),
        ("brain_t1", {"simulator": "broad"}),
        ("varied_mri", {}),
        ("varied_mri", {"acceleration": 6, "noise": 0.05} | FLAWS),
        ("varied_mri", {"acceleration": 2, "mask": "equispaced", "noise": 0.2} | FLAWS),
        ("varied_mri", {"coils": 4, "noise": 0.3} | FLAWS),
        ("varied_mri", {"coils": 8, "acceleration": 3, "mask": "equispaced", "noise": 0.03} | FLAWS),
        ("varied_mri", {"image_size": 96, "coils": 32, "noise": 0.02} | FLAWS),
        ("varied_mri", {"image_size": 448, "noise": 0.02}),
        ("varied_mri", {"simulator": "broad"}),
    ],
}
REGIONS: dict[str, Conditions] = {
    "ct": [("chest_ct", {}), ("chest_ct", {"photons": 1e4})],
    "mri": [("brain_t1", {}), ("varied_mri", {"coils": 4, "noise": 0.1} | FLAWS)],
}
MORE_SLICES = {"body_ct_512": 2}  # times as many, since it has only three test patients
KINDS = ("discs", "organs", "nodules")


def patient_mean(values: Iterable[list[Any]]) -> float:
    """The mean of each patient's mean. Patients without values are left out."""
    return fmean([fmean(own) for own in values if own] or [np.nan])


def flagged_share(scans: Scans, results: Results, modality: str) -> float:
    """Of the ordinary slices: a CT slice with metal should be flagged, and doesn't count."""
    flags = defaultdict(list)
    for patient, own in scans.items():
        for scan, result in zip(own, results[patient], strict=True):
            if modality != "ct" or scan.array.max() <= METAL_ABOVE:
                flags[patient].append(bool(result.summary["flags"]))
    return patient_mean(flags.values())


def print_pixels(model: uqrecon.Model, modality: str, scans: dict[str, Scans]) -> None:
    names = "Patients", "Calibration", "Coverage", "Worst patient", "Interval score, better than a constant width's by"
    print_header("Condition", *names, "Ordinary slices flagged")
    coverages, flagged = [], []
    for dataset, settings in PIXELS[modality]:
        results = patients.reconstruct_patients(model, scans[dataset], **settings)
        scores, worst = patients.score(results), patients.score(results, "worst")
        gain = patients.interval_gain(scores)
        coverages.append(scores["coverage"])
        flagged.append(flagged_share(scans[dataset], results, modality))
        shares = (f"{share:.1%}" for share in (coverages[-1], worst["coverage"], gain, flagged[-1]))
        print_row(patients.in_words(settings, [dataset]), len(results), patients.calibrations_used(results), *shares)
    lowest = f"{np.mean(coverages):.1%} (lowest {np.min(coverages):.1%})"
    print_row("Mean of the conditions", "", "", lowest, "", "", f"{fmean(flagged):.1%} (highest {max(flagged):.1%})")


@dataclass(frozen=True)
class Verdict:
    """
    Attributes:
        holds: Whether the region's interval holds its true mean; None if it got no interval.
        narrowing: Its pixels' mean half-width ÷ its own.
    """

    kind: str
    holds: bool | None
    narrowing: float


def judge(kind: str, masks: Iterable[np.ndarray], result: HeldResult) -> Iterator[Verdict]:
    """Measures each (rows, columns) mask as a user would."""
    truth = result.array("truth")
    for mask in filter(np.any, masks):
        inside = result.grid.to_file(mask[None])
        (row,) = result.measure(inside.astype(np.uint8))
        if row["low"] is None or result.halfwidth is None:
            yield Verdict(kind, None, np.nan)
        else:
            narrowing = result.halfwidth[inside].mean() / (row["high"] - row["mean"])
            yield Verdict(kind, bool(row["low"] <= truth[inside].mean(dtype=float) <= row["high"]), narrowing)


def region_verdicts(model: uqrecon.Model, scan: uqrecon.Image, settings: dict[str, Any]) -> Iterator[Verdict]:
    """Discs and organs in one slice, and nodules in a second scan of it."""
    result = patients.reconstruct(model, scan, **settings)
    measured, truth = result.run.measured, result.slices[0].maps["truth"]
    rng, body = numpy_rng(measured.name, "measured regions"), measured.reference.body(truth)
    yield from judge("discs", (share >= 0.5 for share in trials.discs(body, trials.DISCS, trials.RADII, rng)), result)
    yield from judge("organs", trials.organs(measured, truth, body), result)
    image = torch.tensor(scan.load()["image"].copy(), dtype=torch.float32)
    nodules = trials.lesions(measured, image[0].numpy(), rng)
    for nodule in nodules:
        image = nodule.insert(image)
    inserted = patients.reconstruct(model, uqrecon.Image(image.numpy().T, scan.grid.stack_affine), **settings)
    yield from judge("nodules", (nodule.share >= 0.5 for nodule in nodules), inserted)


def coverage_cell(held: list[list[bool | None]]) -> str:
    """A region without an interval counts as missed."""
    share, lacking = patient_mean(list(map(bool, own)) for own in held), sum(own.count(None) for own in held)
    return f"{share:.1%} of {sum(map(len, held))}" + (f", NO INTERVAL for {lacking}" if lacking else "")


def print_regions(model: uqrecon.Model, modality: str, scans: dict[str, Scans]) -> None:
    print_header("Means of regions covered", *map(str.title, KINDS), "Discs: pixel ÷ region half-width, mean; median")
    for dataset, settings in REGIONS[modality]:
        verdicts = [
            [verdict for scan in own for verdict in region_verdicts(model, scan, settings)]
            for own in scans[dataset].values()
        ]
        cells = []
        for kind in KINDS:
            held = [[verdict.holds for verdict in own if verdict.kind == kind] for own in verdicts]
            cells.append(coverage_cell(held))
        ratios = [[verdict.narrowing for verdict in own if verdict.kind == "discs"] for own in verdicts]
        median = patient_mean([np.median(own)] for own in ratios if own)
        print_row(patients.in_words(settings, [dataset]), *cells, f"{patient_mean(ratios):.1f}; {median:.1f}")


def main() -> None:
    tables = {"pixels": print_pixels, "regions": print_regions}
    parser = patients.parser_for(__doc__)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--slices", type=int, default=2, help="slices of each patient, where there are as many")
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    options = parser.parse_args()
    model = patients.load_model(options.modality, options.checkpoint)
    counts = {name: options.slices * MORE_SLICES.get(name, 1) for name, _ in PIXELS[options.modality]}
    scans = {name: patients.single_slices(options.data_dir / name, options.split, counts[name]) for name in counts}
    for table in options.only:
        tables[table](model, options.modality, scans)


if __name__ == "__main__":
    main()

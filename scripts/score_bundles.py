"""Prints the "Simulated scans" tables of a model card: EUDiff in each condition, and the three models side by side.

python -m scripts.score_bundles ct|mri DATA_DIR [--eudiff FILE] [--audiff FILE] [--hyperdm FILE]

Every fourth slice is scored, as `uqrecon evaluate` would score it. The models are the shipped ones unless given.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from scripts import patients
from scripts.markdown import print_header, print_row
from scripts.patients import Results
from uqrecon.inference.probes import probe_lesions, probe_noise
from uqrecon.modalities.lesions import DENSITIES, DIAMETERS

STRIDE = 4
MODELS = {"hyperdm": "HyperDM", "audiff": "AUDiff", "eudiff": "EUDiff"}
DATASETS = {"ct": "chest_ct", "mri": "brain_t1"}
CONDITIONS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "ct": [
        ("chest_ct", {"photons": 1e5}),
        ("chest_ct", {"photons": 1e4}),
        ("chest_ct", {"views": 21}),
        ("chest_ct", {"views": 91}),
        ("chest_ct", {"geometry": "fan"}),
        ("chest_ct", {"geometry": "fan", "views": 64, "photons": 3e4}),
        ("chest_ct_512", {}),
    ],
    "mri": [
        *(("brain_t1", {"acceleration": acceleration}) for acceleration in (2, 6, 8)),
        ("brain_t1", {"coils": 4, "acceleration": 3}),
        *(("brain_t1", {"coils": 8, "acceleration": acceleration}) for acceleration in (4, 8)),
    ],
}

# A table's labels, each with the scores that its cell holds and their format. Percentages are printed without a sign.
type Cells = dict[str, tuple[Sequence[str], str]]
QUALITY: Cells = {
    "PSNR (dB)": (["psnr"], ".2f"),
    "{direct}": (["direct_psnr"], ".2f"),
    "SSIM": (["ssim"], ".4f"),
    "Coverage (%)": (["coverage"], ".1%"),
    "Width ({unit})": (["width"], ".3g"),
}
UNCERTAINTY: Cells = {
    "PSNR (dB)": (["psnr"], ".2f"),
    "SSIM": (["ssim"], ".4f"),
    "AU": (["au"], ".1e"),
    "EU": (["eu"], ".1e"),
    "Squared error ÷ (AU + EU)": (["error_to_variance"], ",.2f"),
    "Coverage from AU + EU (%)": (["raw_coverage"], ".1%"),
    "Coverage of the half-width (%), worst patient": (["coverage", "worst_coverage"], ".1%"),
    "Interval score ({unit}), a constant width's": (["interval_score", "constant_interval_score"], ".4g"),
    "Better than the constant width by (%)": (["interval_gain"], ".1%"),
    "Rank correlation of the half-width with the error": (["rank_correlation"], ".2f"),
}
CT_ONLY: Cells = {
    "Coverage in lung, soft tissue, bone (%)": (["coverage_lung", "coverage_soft_tissue", "coverage_bone"], ".0%"),
    **{
        f"Contrast kept, {kind.replace('_', ' ')} nodules of {', '.join(map(str, DIAMETERS))} mm (%)": (
            [f"contrast_{kind}_{diameter}mm" for diameter in DIAMETERS],
            ".1%",
        )
        for kind in DENSITIES
    },
    "Variance under fresh 2% noise": (["noise_variance"], ".2e"),
    "PSNR under that noise (dB)": (["noisy_psnr"], ".2f"),
}


def probe(results: Results) -> None:
    """Adds the scorecard's noise and nodule tests. Its test of regions is left to `scripts.error_bars`."""
    for result in chain.from_iterable(results.values()):
        probe_noise(result.run)
        probe_lesions(result.run)


def cell(scores: dict[str, float], names: Sequence[str], form: str) -> str:
    return ", ".join(format(scores[name], form).removesuffix("%") for name in names)


def print_condition(name: str, results: Results, modality: str) -> None:
    """MRI gets a row for each source of subjects, because a stripped skull flatters PSNR."""
    sources: dict[str, Results] = defaultdict(dict)
    for patient, own in results.items():
        sources[f" of {patient.split('_')[0]}" if modality == "mri" else ""][patient] = own
    for source, group in sources.items():
        scores = patients.score(group)
        cells = [cell(scores, *entry) for entry in QUALITY.values()]
        print_row(name, f"{len(group)}{source}", *cells, patients.calibrations_used(group))


def print_models(results: dict[str, Results], modality: str, words: dict[str, str]) -> None:
    scores = {name: patients.score(own) for name, own in results.items()}
    for name, own in results.items():
        scores[name]["worst_coverage"] = patients.score(own, "worst")["coverage"]
        scores[name]["interval_gain"] = patients.interval_gain(scores[name])
    print_header("Default condition", *MODELS.values())
    for label, entry in (UNCERTAINTY | CT_ONLY if modality == "ct" else UNCERTAINTY).items():
        print_row(label.format(**words), *(cell(scores[name], *entry) for name in MODELS))
    print_row("Calibration", *(patients.calibrations_used(results[name]) for name in MODELS))
    if modality == "ct":
        steadied, base = scores["audiff"], scores["hyperdm"]
        ratio, change = steadied["noise_variance"] / base["noise_variance"], steadied["psnr"] - base["psnr"]
        print(f"\nUnder fresh 2% noise AUDiff has {ratio:.2f} of HyperDM's variance. Its PSNR is {change:+.2f} dB.")


def main() -> None:
    parser = patients.parser_for(__doc__)
    for name in MODELS:
        parser.add_argument(f"--{name}", type=Path, metavar="FILE")
    options = parser.parse_args()
    modality = options.modality
    models = {name: patients.load_model(modality, getattr(options, name), name) for name in MODELS}

    def run(name: str, dataset: str, **settings: Any) -> Results:
        scans = patients.whole_scans(options.data_dir / dataset, options.split)
        return patients.reconstruct_patients(models[name], scans, slice_stride=STRIDE, **settings)

    usual = {name: run(name, DATASETS[modality]) for name in MODELS}
    if modality == "ct":
        for results in usual.values():
            probe(results)
    unit = next(iter(usual["eudiff"].values()))[0].summary["scored_in"]["unit"]
    words = {"unit": unit, "direct": patients.DIRECT[modality]}
    print_models(usual, modality, words)
    print_header("EUDiff", "Patients", *(label.format(**words) for label in QUALITY), "Calibration")
    print_condition(f"{DATASETS[modality]}, default", usual["eudiff"], modality)
    for dataset, settings in CONDITIONS[modality]:
        print_condition(patients.in_words(settings, [dataset]), run("eudiff", dataset, **settings), modality)


if __name__ == "__main__":
    main()

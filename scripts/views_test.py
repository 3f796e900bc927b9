"""Does more data ever give a worse image? Doubles the CT views, or adds MRI lines, on the same slices.

python -m scripts.views_test ct|mri DATA_DIR [--checkpoint FILE] [--split validation] [--patients 3]

It takes the middle slice of a few patients. Each MRI mask holds all the lines of the one before it.
"""

from pathlib import Path
from typing import Any

import numpy as np

import uqrecon
from scripts import patients
from scripts.markdown import print_header, print_row
from uqrecon.inference.scoring import spread_out

DATASETS = {"ct": "chest_ct", "mri": "brain_t1"}
LADDERS: dict[str, tuple[str, list[float]]] = {
    "ct": ("views", [20, 40, 80, 160, 320, 640, 1280, 2000]),
    "mri": ("acceleration", [10, 8, 6, 4, 3, 2, 1.5, 1.2]),
}
CONDITIONS: dict[str, list[dict[str, Any]]] = {
    "ct": [{}, {"photons": 1e4}],
    "mri": [{}, {"coils": 8}, {"coils": 4, "noise": 0.1, "simulator": "realistic"}],
}


def psnrs(model: uqrecon.Model, scans: list[uqrecon.Image], settings: dict[str, Any]) -> np.ndarray:
    """(2, slices): the model's, and the direct image's."""
    scores = [patients.score({"": [patients.reconstruct(model, scan, **settings)]}) for scan in scans]
    return np.array([[own[name] for own in scores] for name in ("psnr", "direct_psnr")])


def mean_and_worst(gains: np.ndarray) -> str:
    """Of the (steps, slices) gains: the lowest step's mean, and the lowest of any one slice."""
    return f"{gains.mean(1).min():+.2f} (one slice {gains.min():+.2f})"


def main() -> None:
    parser = patients.parser_for(__doc__)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--patients", type=int, default=3)
    options = parser.parse_args()
    modality, model = options.modality, patients.load_model(options.modality, options.checkpoint)
    found = list(patients.single_slices(options.data_dir / DATASETS[modality], options.split, 1).values())
    scans = [found[place][0] for place in spread_out(len(found), options.patients)]
    (setting, ladder), direct = LADDERS[modality], patients.DIRECT[modality]
    print_header(f"PSNR (dB) by {setting}", *map(str, ladder), "Worst step", f"Least lead over {direct}")
    for settings in CONDITIONS[modality]:
        ours, theirs = np.stack([psnrs(model, scans, settings | {setting: value}) for value in ladder], 1)
        margins = mean_and_worst(np.diff(ours, axis=0)), mean_and_worst(ours - theirs)
        print_row(patients.in_words(settings, ["Model"]), *(f"{value:.2f}" for value in ours.mean(1)), *margins)
        print_row(patients.in_words(settings, [direct]), *(f"{value:.2f}" for value in theirs.mean(1)), "", "")


if __name__ == "__main__":
    main()

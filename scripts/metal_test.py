"""Does the flag tell a slice with a 10 mm disc of 3000 HU from the same slice without it?

python -m scripts.metal_test DATASET_DIR CHECKPOINT...
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.ndimage
import torch

import uqrecon
from uqrecon.data.datalist import find_dataset
from uqrecon.downstream.bootstrap import area_under_roc
from uqrecon.inference.scoring import spread_out
from uqrecon.modalities.lesions import Nodule, disc
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.novelty import THRESHOLD

METAL_ABOVE = 2500  # HU


def trials(dataset_dir: Path, checkpoint: Path) -> list[tuple[str, list[float]]]:
    """For up to 16 metal-free slices of each test scan: the patient, and the novelty without and with the disc."""
    model, results = uqrecon.load(checkpoint), []
    for case in find_dataset([dataset_dir]).split("test"):
        scan = uqrecon.read(case.path)
        stack, radius = scan.load(truth=True)["image"], 5 / scan.grid.pixel_spacing
        for index in spread_out(scan.slices, 16):
            image = stack[index].astype(np.float32)
            if image.max() > METAL_ABOVE:
                continue
            depth = scipy.ndimage.distance_transform_edt(scipy.ndimage.binary_fill_holes(image > -500))
            centre = numpy_rng(case.name, index).choice(np.argwhere(depth > radius))
            metal = Nodule("metal", disc(image.shape, centre, radius), 3000.0).insert(torch.from_numpy(image)).numpy()
            pair = [model.reconstruct(part.T, scan.grid.stack_affine).summary["novelty"] for part in (image, metal)]
            results.append((case.patient, pair))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("checkpoints", type=Path, nargs="+")
    options = parser.parse_args()
    for checkpoint in options.checkpoints:
        patients, pairs = zip(*trials(options.dataset_dir, checkpoint), strict=True)
        weights = np.array([1 / patients.count(patient) for patient in patients])
        area = area_under_roc(np.ravel(pairs), np.tile([False, True], len(pairs)))(weights.repeat(2))
        plain, metal = np.average(np.greater(pairs, THRESHOLD), 0, weights)
        print(f"{checkpoint}: {len(pairs)} slices of {len(set(patients))} patients, each patient weighing the same")
        print(f"  AUROC {area:.3f}; flagged {metal:.1%} with the disc and {plain:.1%} without")


if __name__ == "__main__":
    main()

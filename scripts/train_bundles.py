"""Trains the shipped models. Run it again to resume.

python scripts/train_bundles.py ct|mri DATA_DIR OUT_DIR

DATA_DIR holds the data sets that the model card lists, each with its datalist.json.
"""

import argparse
import logging
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from uqrecon.data.case import Case
from uqrecon.data.datalist import Dataset, as_datalist, find_dataset
from uqrecon.data.grid import Grid, centred_affine
from uqrecon.data.nifti import write_nifti
from uqrecon.files import write_json
from uqrecon.modalities import modality_named
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.configs import run_config
from uqrecon.pipeline.phantoms import write_phantoms

# A value that is listed twice is drawn twice as often.
CT_TRAINING = [Acquisition()] * 30 + [
    Acquisition(views=views, geometry=geometry, photons=photons)
    for views, geometry, photons in product(
        (20, 21, 33, 45, 45, 45, 64, 91, 119), ("parallel", "parallel", "fan"), (None, None, None, 1e5, 1e5, 3e4, 1e4)
    )
]
MRI_TRAINING = [Acquisition(noise=0.01)] * 60 + [
    Acquisition(acceleration=acceleration, coils=coils, mask=mask, noise=noise)
    for acceleration, coils, mask, noise in product(
        (2, 3, 4, 4, 4, 6, 8, 8), (1, 1, 4, 8), ("random", "random", "equispaced"), (0.003, 0.01, 0.03)
    )
]
# The conditions given as lists are those that get a calibration. The first of each is the default.
SETTINGS: dict[str, dict[str, Any]] = {
    "ct": {
        "views": [45, 20, 119],
        "geometry": ["parallel", "fan"],
        "photons": [np.inf, 1e4],
        "training_data#acquisitions": CT_TRAINING,
        "hyperdm_steps": 4500,
    },
    "mri": {
        "acceleration": [4, 2, 8],
        "coils": [1, 8, 2],
        "training_data#acquisitions": MRI_TRAINING,
        "hyperdm_steps": 6500,
    },
}
FEW_SAMPLES = {"weight_sets": 2, "trajectories": 4}  # a calibration holds for any more samples
LONG_RUN = {"trainer#learning_rate": 0.002, "trainer#kernel_learning_rate": 0.004}
# After so long a first phase, EUDiff's default rates cost accuracy.
REDUCTIONS = {"eudiff": {"trainer#learning_rate": 1e-4, "trainer#kernel_learning_rate": 1e-4}, "audiff": {}}


def halved_tumours(folder: Path, scratch: Path) -> list[Case]:
    """The training JPEGs at half size, which hides their compression, as one stack for each of the source's folds."""
    cases, stacks = find_dataset([folder]).split("training"), []
    for patient in sorted({case.patient for case in cases}):
        pictures = [np.array(Image.open(case.path).convert("F")) for case in cases if case.patient == patient]
        stack = F.avg_pool2d(torch.tensor(np.stack(pictures)), 2).numpy()
        path, shape = scratch / f"tumour_{patient}.nii.gz", stack.shape[::-1]
        write_nifti(path, stack, Grid(shape, centred_affine(shape, (1, 1, 6))), "halved")
        stacks.append(replace(find_dataset([path]).cases[0], patient=f"tumour_{patient}", split="training"))
    return stacks


def gather(modality: str, data: Path, scratch: Path) -> Dataset:
    phantoms = find_dataset([write_phantoms(scratch, modality_named(modality), 2, 256, seed=1)]).cases
    if modality == "ct":
        return Dataset(find_dataset([data / "chest_ct", data / "chest_ct_512"]).cases + phantoms)
    return Dataset(find_dataset([data / "brain_t1"]).cases + halved_tumours(data / "brain_tumour", scratch) + phantoms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modality", choices=SETTINGS)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    modality, out = options.modality, options.out_dir
    write_json(
        out / "data/datalist.json", as_datalist(gather(modality, options.data_dir, out / "data"), modality, None)
    )
    settings = SETTINGS[modality] | FEW_SAMPLES | {"dataset_dir": out / "data", "evaluate": False}
    base = run_config("train_hyperdm", output_dir=out / "hyperdm", **settings, **LONG_RUN)
    for model, rates in REDUCTIONS.items():
        print(run_config(f"train_{model}", output_dir=out / model, checkpoint=base, **settings, **rates))


if __name__ == "__main__":
    main()

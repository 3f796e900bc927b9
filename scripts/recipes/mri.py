"""The data and settings of the shipped MRI models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scripts.recipes.mri_images import body_from_ct, tank
from uqrecon.data.case import Case
from uqrecon.data.datalist import Dataset, find_dataset
from uqrecon.data.grid import Grid, centred_affine
from uqrecon.data.map_files import write_nifti
from uqrecon.data.readers import open_scan
from uqrecon.physics.acquisition import Acquisition

# An acquisition that is listed twice is drawn twice as often.
TRAINING = [
    *[Acquisition(noise=0.01)] * 4,
    Acquisition(noise=0.01, acceleration=8),
    Acquisition(noise=0.01, coils=8),
    *[Acquisition(simulator="broad")] * 34,
]
SETTINGS: dict[str, Any] = {"sampler_steps": 2, "training_data#acquisitions": TRAINING}
PHASES: dict[str, dict[str, Any]] = {
    "hyperdm": {
        "steps": 13_400,  # of one slice for each of two ranks
        "network_def#varied_stages": 1,  # each weight set runs these again, data steps included
        "network_def#widths": [32, 48],
        "trainer#learning_rate": 0.001,
        "trainer#kernel_learning_rate": 0.002,
    },
    "eudiff": {"steps": 250, "trainer#learning_rate": 5e-5, "trainer#kernel_learning_rate": 5e-5},
    "audiff": {"steps": 150, "trainer#learning_rate": 5e-5, "trainer#kernel_learning_rate": 5e-5},
}
# Real lines never quite agree with each other, so on real scans the network does better with a gentler data step.
FINAL_PHYSICS: dict[str, Any] = {"step_order": 3}
CALIBRATION = ("brain_t1", "varied_mri")


def training_images(folder: Path, prefix: str = "") -> list[np.ndarray]:
    cases = [case for case in find_dataset([folder]).split("training") if case.name.startswith(prefix)]
    return [np.asarray(image) for case in cases for image in open_scan(case).load(truth=True)["image"]]


def stacks(name: str, images: Sequence[np.ndarray], parts: int, scratch: Path) -> list[Case]:
    """The images as training volumes. Training draws a volume by the root of its slices, so more parts weigh more."""
    cases = []
    for part in range(parts):
        stack, path = np.stack(images[part::parts]).astype(np.float32), scratch / f"{name}_{part}.nii.gz"
        write_nifti(path, stack, Grid(stack.shape[::-1], centred_affine(stack.shape[::-1], (1, 1, 6))), name)
        cases.append(replace(find_dataset([path]).cases[0], patient=f"{name}_{part}", split="training"))
    return cases


def gather(data: Path, scratch: Path) -> Dataset:
    """`data` holds the data sets that the model card lists, and `scratch` takes the files that are made from them."""
    rng, jpegs = np.random.default_rng(0), find_dataset([data / "brain_tumour"]).split("training")
    # Half the size hides the JPEG compression.
    tumours = [np.array(Image.open(case.path).convert("F").reduce(2)) for case in jpegs]
    scans = [image for name in ("body_ct_512", "chest_ct_512") for image in training_images(data / name)]
    made = [
        *stacks("tumour", tumours, 6, scratch),
        *stacks("body_from_ct", [body_from_ct(image, rng) for image in scans for _ in range(3)], 5, scratch),
        *stacks("tank", [tank(320, rng) for _ in range(300)], 1, scratch),
        # Sharp images are few beside the 8-bit hearts and the brains without a skull, so they are listed again.
        *stacks("skull", training_images(data / "brain_t1", "ds000011"), 3, scratch),
        *stacks("knee", training_images(data / "varied_mri", "knee"), 2, scratch),
    ]
    return Dataset(find_dataset([data / "brain_t1", data / "varied_mri"]).cases + made)

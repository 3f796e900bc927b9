"""The data and settings for the next CT models."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import skimage.transform

from uqrecon.data.case import Case
from uqrecon.data.datalist import Dataset, find_dataset
from uqrecon.data.map_files import write_nifti
from uqrecon.data.readers import open_scan
from uqrecon.modalities.ct import CT, HIGHEST, LOWEST
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.built_in import write_phantoms

# An acquisition that is listed twice is drawn twice as often. Half of the steps are the broad simulator's.
TRAINING = [
    *[Acquisition()] * 12,
    *[Acquisition(photons=1e5)] * 4,
    Acquisition(views=91),
    Acquisition(views=20),
    Acquisition(geometry="fan"),
    Acquisition(photons=1e4),
    *[Acquisition(simulator="broad")] * 20,
]
# A slice of 512 pixels is measured at 256, and lends its own grid to the simulator as the finer one.
# Two sampler steps give the AU of sixteen to about 1%, and are what AUDiff and EUDiff train with.
SETTINGS: dict[str, Any] = {"image_size": 256, "sampler_steps": 2, "training_data#acquisitions": TRAINING}
PHASES: dict[str, dict[str, Any]] = {
    "hyperdm": {
        "steps": 14_000,  # of one slice for each of two ranks
        "network_def#stages": 12,
        "network_def#varied_stages": 1,  # each weight set runs these again
        "network_def#widths": [32, 32],
        "trainer#learning_rate": 0.001,
        "trainer#kernel_learning_rate": 0.002,
    },
    "eudiff": {"steps": 200, "trainer#learning_rate": 5e-5, "trainer#kernel_learning_rate": 5e-5},
    "audiff": {"steps": 150, "trainer#learning_rate": 2e-4, "trainer#kernel_learning_rate": 2e-4},
}
FINAL_PHYSICS: dict[str, Any] = {}
CALIBRATION = ("chest_ct", "chest_ct_512")


def halved(case: Case, scratch: Path) -> Case:
    """A copy of 2×2 means, which is how the scans that are scored were made."""
    scan, path = open_scan(case), scratch / f"{case.name}_halved.nii.gz"
    stack = scan.load(truth=True)["image"].clip(LOWEST, HIGHEST)
    means = skimage.transform.downscale_local_mean(stack, (1, 2, 2)).astype("float32")
    write_nifti(path, means, scan.grid.resized(means.shape[-1]), "halved")
    return replace(find_dataset([path]).cases[0], patient=case.patient, split=case.split)


def gather(data: Path, scratch: Path) -> Dataset:
    """`data` holds the data sets that the model card lists, and `scratch` takes the files that are made from them."""
    phantoms = find_dataset([write_phantoms(scratch, CT(), 2, 256, seed=1)]).cases
    bodies = find_dataset([data / "body_ct_512"]).split("training")
    real = find_dataset([data / name for name in ("chest_ct", "chest_ct_512", "body_ct_512")]).cases
    return Dataset(real + [halved(case, scratch) for case in bodies] + phantoms)

"""A made-up export, and networks small enough to learn it in seconds."""

import json

import numpy as np

from tests.support import LPS, save

SMALL_UNET = {"network_def#channels": [8, 16], "network_def#strides": [2], "size": 32, "batch_size": 8}
SMALL_RESNET = {"network_def#widen_factor": 0.125}


def export(folder, slices, positive, patients):
    """Noise with a square lesion in a few slices. It is bright in the truth and in AU, and invisible in the recon."""
    rng, lists = np.random.default_rng(0), {"training": [], "test": []}
    for number in range(patients):
        mask = np.zeros((40, 36, slices), dtype=np.uint8)
        chosen = rng.choice(slices, positive * (number != patients - 1), replace=False)
        for index in chosen:
            left, top = rng.integers(4, 22, 2)
            mask[left : left + 10, top : top + 10, index] = 1
        noise = rng.normal(size=mask.shape).astype(np.float32)
        maps = {
            "recon": noise,
            "truth": noise + 6 * mask,
            "au": 1e-11 * np.exp(noise + 6 * mask),
            "eu": 0 * noise,
            "label": mask,
        }
        entry = {
            kind: save(folder / f"{number}_{kind}.nii", values, LPS * [1, 1, -5, 1]).name
            for kind, values in maps.items()
        }
        entry |= {
            "case": str(number),
            "patient": str(number),
            "classes": [],
            "slice_classes": [[int(i), "lesion"] for i in chosen],
        }
        lists["training" if number < patients - 3 else "test"].append(entry)
    (folder / "datalist.json").write_text(json.dumps({"modality": {"0": "CT"}, "model": {"denoiser": "split"}} | lists))
    return folder

"""Does the flag tell a slice with a 10 mm disc of 3000 HU from the same slice without it?

python scripts/metal_test.py DATASET_DIR CHECKPOINT...
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import scipy.ndimage

from uqrecon.downstream.scores import area_under_roc
from uqrecon.inference.reconstructor import in_real_units
from uqrecon.inference.sampling import reconstruct
from uqrecon.inference.scoring import spread_out
from uqrecon.modalities.lesions import Nodule, disc
from uqrecon.pipeline.running import load_config
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.novelty import THRESHOLD, novelty

METAL_ABOVE = 2500  # HU


def trials(dataset_dir: Path, checkpoint: Path) -> list[tuple[str, list[dict[str, float]]]]:
    """For up to 16 metal-free slices of each test scan: the patient, and the deviations without and with the disc."""
    config = load_config("evaluate")
    config.update({"dataset_dir": dataset_dir, "checkpoint": checkpoint})
    job: Any = config.get_parsed_content("job")
    reconstructor, results = config.get_parsed_content("evaluator").reconstructor, []
    for case in job.dataset.split("test"):
        reader = reconstructor.open(case)
        for index in spread_out(reader.scan.slices, 16):
            batch = reader.batch([index, index])
            image = batch["image"][0, 0].numpy()
            if image.max() > METAL_ABOVE:
                continue
            radius = 5 / reader.grid.pixel_spacing
            depth = scipy.ndimage.distance_transform_edt(reader.reference().body(image))
            centre = numpy_rng(case.name, index).choice(np.argwhere(depth > radius))
            batch["image"][1] = Nodule("metal", disc(image.shape, centre, radius), 3000.0).insert(batch["image"][1])
            sample = reader.sample(batch, job.acquisition)
            maps = reconstruct(reconstructor.network, sample.measurement, batch["keys"], job.sampling, 0)
            norms = job.record.calibrations[0]["norms"]
            results.append((case.patient, [novelty(r.signals, norms) for r in in_real_units(sample, maps, [0, 1])]))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("checkpoints", type=Path, nargs="+")
    options = parser.parse_args()
    for checkpoint in options.checkpoints:
        patients, pairs = zip(*trials(options.dataset_dir, checkpoint), strict=True)
        weights = np.array([1 / patients.count(patient) for patient in patients])
        signals = {name: np.array([[part[name] for part in pair] for pair in pairs]) for name in pairs[0][0]}
        print(f"{checkpoint}: {len(pairs)} slices of {len(set(patients))} patients, each patient weighing the same")
        for name, scores in (signals | {"any signal": np.max(list(signals.values()), 0)}).items():
            area = area_under_roc(scores.ravel(), np.tile([False, True], len(scores)))(weights.repeat(2))
            plain, metal = np.average(scores > THRESHOLD, 0, weights)
            print(f"  {name}: AUROC {area:.3f}; flagged {metal:.1%} with the disc and {plain:.1%} without")


if __name__ == "__main__":
    main()

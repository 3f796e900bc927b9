"""Trains the shipped models by their recipe in `scripts/recipes`. Run it again to resume.

python -m scripts.train_bundles ct|mri DATA_DIR OUT_DIR

DATA_DIR holds the data sets that the recipe names, each with its datalist.json. The finished checkpoints are
OUT_DIR/{hyperdm,audiff,eudiff}_calibrated/model.pt.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

from scripts.recipes import ct, mri
from uqrecon.data.datalist import as_datalist
from uqrecon.devices import keep_freed_memory
from uqrecon.files import write_json
from uqrecon.pipeline.configs import run_config

RECIPES = {"ct": ct, "mri": mri}
# A calibration holds for any more samples than it was made with.
SAMPLES = {"weight_sets": 2, "trajectories": 4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modality", choices=RECIPES)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--steps", type=int, help="for a trial run: the most steps in a phase")
    parser.add_argument("--draws", type=int, default=24, help="random acquisitions for each calibration patient")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("uqrecon").setLevel(logging.INFO)
    keep_freed_memory()
    recipe, data = RECIPES[options.modality], options.out_dir / "data"
    if not (data / "datalist.json").exists():
        write_json(data / "datalist.json", as_datalist(recipe.gather(options.data_dir, data), options.modality, None))
    base = None
    for model, own in recipe.PHASES.items():
        settings = recipe.SETTINGS | own | {"evaluate": False, "calibration_draws": 0} | SAMPLES
        if options.steps:
            settings["steps"] = min(options.steps, own["steps"])
        folder = options.out_dir / model
        trained = run_config(f"train_{model}", dataset_dir=data, output_dir=folder, checkpoint=base, **settings)
        base = base or trained
        calibrate = partial(run_config, "calibrate", dataset_dir=data, calibration_draws=options.draws, **SAMPLES)
        if "image_size" in settings:  # the scans were resampled, so their own sizes aren't calibrated yet
            trained = calibrate(checkpoint=trained, output_dir=f"{folder}_own_sizes")
        # A real scan takes the newest calibration that fits, which must be the one that knows a scanner's flaws.
        calibrate(checkpoint=trained, output_dir=f"{folder}_calibrated", simulator="broad")


if __name__ == "__main__":
    main()

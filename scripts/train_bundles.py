"""Trains the shipped models by their recipe in `scripts/recipes`. Run it again to resume.

python -m scripts.train_bundles ct|mri DATA_DIR OUT_DIR

DATA_DIR holds the data sets that the model card lists, each with its datalist.json.
"""

import argparse
import logging
from pathlib import Path

from scripts.recipes import ct, mri
from uqrecon.data.datalist import as_datalist
from uqrecon.devices import keep_freed_memory
from uqrecon.files import write_json
from uqrecon.pipeline.configs import run_config

RECIPES = {"ct": ct, "mri": mri}
# A calibration holds for any more samples than it was made with.
COMMON = {"weight_sets": 2, "trajectories": 4, "calibration_draws": 24, "evaluate": False}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modality", choices=RECIPES)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--steps", type=int, help="for a trial run: HyperDM's steps, in place of the recipe's")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    keep_freed_memory()
    recipe, data = RECIPES[options.modality], options.out_dir / "data"
    if not (data / "datalist.json").exists():
        write_json(data / "datalist.json", as_datalist(recipe.gather(options.data_dir, data), options.modality, None))
    base = None
    for model, own in recipe.PHASES.items():
        settings = COMMON | recipe.SETTINGS | own | ({"steps": options.steps} if options.steps and not base else {})
        trained = run_config(
            f"train_{model}", dataset_dir=data, output_dir=options.out_dir / model, checkpoint=base, **settings
        )
        base = base or trained


if __name__ == "__main__":
    main()

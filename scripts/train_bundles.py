"""Trains the shipped models by their recipe in `scripts/recipes`. Run it again to resume.

python -m scripts.train_bundles ct|mri DATA_DIR OUT_DIR [--workers 8]

DATA_DIR holds the data sets that the recipe names, each with its datalist.json. The checkpoints,
OUT_DIR/{hyperdm,audiff,eudiff}/model.pt, get their error bars from `scripts.calibrate_bundles`.
"""

import argparse
import logging
import os
from pathlib import Path

from scripts.recipes import ct, mri
from uqrecon import ranks
from uqrecon.data.datalist import Dataset, as_datalist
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
    parser.add_argument("--workers", type=int, default=0, help="processes that simulate measurements")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("uqrecon").setLevel(logging.INFO)
    keep_freed_memory()
    recipe, data = RECIPES[options.modality], options.out_dir / "data"
    # The first rank gathers before the ranks join, or writing phantoms would wait for the others.
    if os.environ.get("RANK", "0") == "0" and not (data / "datalist.json").exists():
        gathered = recipe.gather(options.data_dir, data)
        dataset = Dataset(gathered.split("training") + gathered.split("validation"))
        write_json(data / "datalist.json", as_datalist(dataset, options.modality, None))
    ranks.join_ranks("auto")
    ranks.barrier()
    common = {"dataset_dir": data, "cache_dir": options.out_dir / "cache", "workers": options.workers} | SAMPLES
    common["splits#always"] = False  # or some training patients would be kept for calibration
    base = None
    for model, own in recipe.PHASES.items():
        settings = common | recipe.SETTINGS | own
        if options.steps:
            settings["steps"] = min(options.steps, own["steps"])
        trained = run_config(f"train_{model}", output_dir=options.out_dir / model, checkpoint=base, **settings)
        base = base or trained


if __name__ == "__main__":
    main()

"""Gives a model from `scripts.train_bundles` its error bars, ready for `scripts.build_bundles`.

python -m scripts.calibrate_bundles CHECKPOINT DATA_DIR OUT_DIR

It writes OUT_DIR/broad/model.pt.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

from scripts.train_bundles import RECIPES, SAMPLES
from uqrecon.data.datalist import Dataset, as_datalist, find_dataset
from uqrecon.devices import keep_freed_memory
from uqrecon.files import write_json
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.configs import run_config


def as_shipped(checkpoint: Checkpoint) -> Checkpoint:
    """With the recipe's final physics, and kernels in half precision: a finer rounding than mixed precision's own."""
    record = checkpoint.record
    physics = record.physics | RECIPES[record.modality].FINAL_PHYSICS
    weights = {key: weight.half() if weight.ndim == 4 else weight for key, weight in checkpoint.weights.items()}
    return Checkpoint(record.model_copy(update={"physics": physics}), weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--draws", type=int, default=8, help="random acquisitions for each calibration patient")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("uqrecon").setLevel(logging.INFO)
    keep_freed_memory()
    checkpoint, out = as_shipped(Checkpoint.load(options.checkpoint)), options.out_dir
    checkpoint.save(out / "rounded.pt")
    modality = checkpoint.record.modality
    scans = find_dataset([options.data_dir / name for name in RECIPES[modality].CALIBRATION]).split("calibration")
    write_json(out / "datalist.json", as_datalist(Dataset(scans), modality, None))
    calibrate = partial(run_config, "calibrate", dataset_dir=out / "datalist.json", **SAMPLES)
    default_only = {"acquisitions#vary": False}
    stated = calibrate(checkpoint=out / "rounded.pt", output_dir=out / "stated", **default_only)
    # A real scan takes the newest calibration that fits, which must be the one that knows a scanner's flaws.
    calibrate(checkpoint=stated, output_dir=out / "broad", simulator="broad", calibration_draws=options.draws)


if __name__ == "__main__":
    main()

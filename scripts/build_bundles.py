"""Builds the trained bundles from `configs/`.

python scripts/build_bundles.py                                     # refresh their configs and metadata
python scripts/build_bundles.py HYPERDM.pt AUDIFF.pt EUDIFF.pt      # and take in new weights

Each bundle's model card, docs/README.md, is kept as it is.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from uqrecon.files import write_json
from uqrecon.modalities import MODALITIES, modality_named
from uqrecon.model.checkpoint import Checkpoint, Record
from uqrecon.resources import BUNDLES, CONFIGS, ROOT

SOURCES = {"train": "train_eudiff", "inference": "inference", "evaluate": "evaluate", "calibrate": "calibrate"}
SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"


def bundle_config(name: str, record: Record) -> dict[str, Any]:
    """MONAI's tools build `network_def` with no data at hand, so the pipeline's own network is renamed."""
    text = (CONFIGS / f"{SOURCES[name]}.json").read_text()
    config = json.loads(text.replace('"network_def"', '"network"').replace("@network_def", "@network"))
    config["modality"] = record.modality
    config["job"]["bundle_root"] = "@bundle_root"
    network = {"modality": record.modality, "architecture": record.architecture.model_dump(mode="json")}
    return {
        "bundle_root": {"_target_": "uqrecon.pipeline.overrides.running_bundle"},
        "network_def": {"_target_": "uqrecon.pipeline.bundled.BundledNetwork", **network},
    } | config


def metadata(record: Record) -> dict[str, Any]:
    modality = modality_named(record.modality)

    def tensor(channels: list[str]) -> dict[str, Any]:
        return {
            "type": "image",
            "format": "hounsfield" if modality.unit == "HU" else "magnitude",
            "modality": modality.name.upper(),
            "num_channels": len(channels),
            "spatial_shape": ["32*n", "32*n"],
            "dtype": "float32",
            "value_range": [],
            "is_patch_data": False,
            "channel_def": dict(enumerate(channels)),
        }

    formats = {"inputs": {"image": tensor(["image"])}, "outputs": {"pred": tensor(["reconstruction", "AU", "EU"])}}
    return json.loads((CONFIGS / "metadata.json").read_bytes()) | {
        "schema": SCHEMA,
        "name": f"uqrecon_{modality.name}",
        "changelog": {"0.1.0": "First release"},
        "required_packages_version": {"uqrecon": "0.1.0"},
        "network_data_format": formats,
    }


def build(folder: Path, target: Path) -> None:
    """Write the generated files of the bundle whose weights are in `folder`."""
    record = Checkpoint.load(folder / "models" / "model.pt").record
    for name in SOURCES:
        write_json(target / "configs" / f"{name}.json", bundle_config(name, record))
    write_json(target / "configs" / "metadata.json", metadata(record))
    shutil.copy(CONFIGS / "logging.conf", target / "configs")
    shutil.copy(ROOT / "LICENSE", target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", type=Path, nargs="*")
    for checkpoint in map(Checkpoint.load, parser.parse_args().checkpoints):
        name = "model" if checkpoint.record.model == "eudiff" else checkpoint.record.model
        checkpoint.save(BUNDLES / f"uqrecon_{checkpoint.record.modality}" / "models" / f"{name}.pt")
    for modality in MODALITIES:
        build(BUNDLES / f"uqrecon_{modality}", BUNDLES / f"uqrecon_{modality}")


if __name__ == "__main__":
    main()

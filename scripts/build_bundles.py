"""Builds `configs/`, the table of settings in the docs, and the trained bundles.

python -m scripts.build_bundles                                     # after changing a setting or a component
python -m scripts.build_bundles HYPERDM.pt AUDIFF.pt EUDIFF.pt      # and take in new weights

Each bundle's model card, docs/README.md, is kept as it is.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from scripts.configs import all_configs, part
from uqrecon.files import write_bytes, write_json
from uqrecon.modalities import MODALITIES, modality_named
from uqrecon.model.checkpoint import Checkpoint, Record
from uqrecon.physics.acquisition import Acquisition
from uqrecon.resources import BUNDLES, CONFIGS, ROOT
from uqrecon.settings import GROUPS

SOURCES = {"train": "train_eudiff", "inference": "inference", "evaluate": "evaluate", "calibrate": "calibrate"}
INTRODUCTION = """\
A setting is a flag of the command, a top-level key of a config and a keyword in Python. `uqrecon COMMAND --help` lists
those that a command takes, with any defaults of its own. A checkpoint's acquisition replaces the defaults here."""
SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"


def bundle_config(name: str, record: Record) -> dict[str, Any]:
    """A copy of a bundle uses its own weights, and trains a network shaped like its own."""
    config: dict[str, Any] = all_configs()[SOURCES[name]] | {
        "modality": record.modality,
        "bundle_root": part("bundle_root"),
    }
    if name == "train":
        config["own"] = part("find_checkpoint", "bundle_root", path=None, modality="@kind")
        config["saved"]["bundle_root"] = "@bundle_root"
        config["network_def"]["like"], config["imaging"]["checkpoint"] = "@own", "$@saved or @own"
    return config


def settings_page() -> str:
    lines = ["# Settings", "", INTRODUCTION]
    for group in GROUPS:
        lines += ["", f"## {group.__doc__}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        for name, default in group().model_dump(mode="json").items():
            if name in Acquisition.model_fields:
                default = Acquisition.model_fields[name].default
            shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
            lines.append(f"| `{name}` | {shown} | {group.model_fields[name].description} |")
    return "\n".join(lines) + "\n"


def build_configs(root: Path) -> None:
    for name, config in all_configs().items():
        write_json(root / "configs" / f"{name}.json", config)
    write_bytes(root / "docs" / "settings.md", settings_page().encode())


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
    build_configs(ROOT)
    for modality in MODALITIES:
        build(BUNDLES / f"uqrecon_{modality}", BUNDLES / f"uqrecon_{modality}")


if __name__ == "__main__":
    main()

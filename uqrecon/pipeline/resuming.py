"""Lets a training run of format version 1 end as it began, whatever a new run would get today."""

import json
from pathlib import Path
from typing import Any

from uqrecon.model.architecture import Architecture
from uqrecon.ownership import RUN_FILE

NEWER_ARGUMENTS = ("logarithmic", "image_range")  # of the objectives, whose defaults are version 1's


def begun_in(settings: dict[str, Any]) -> int:
    return int(settings.get("begun_in", settings["format_version"]))


def keep_version_1_recipe(parser: Any) -> None:
    folder = parser.get("output_dir")
    if "training_data" not in parser or not isinstance(folder, Path) or not (folder / RUN_FILE).is_file():
        return
    try:
        earlier = json.loads((folder / RUN_FILE).read_bytes())
        if begun_in(earlier) > 1:
            return
        architecture = Architecture(**earlier["architecture"]).model_dump(mode="json")
    except ValueError, KeyError, AttributeError:  # no training run of ours, which claiming the folder will say
        return
    parser.update({"network_def#begun_as": architecture, "imaging#options": {}, "acquisitions#mixed": False})
    for trainer in ("base_trainer", "trainer"):
        for name in NEWER_ARGUMENTS:
            parser.get(f"{trainer}#objective", {}).pop(name, None)

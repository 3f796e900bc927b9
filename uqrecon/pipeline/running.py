"""Runs a packaged config from Python, as `python -m monai.bundle run` would."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from uqrecon.errors import InputError, user_message
from uqrecon.pipeline.overrides import refuse_unknown
from uqrecon.resources import CONFIGS

PATH_SETTINGS = ("dataset_dir", "output_dir", "checkpoint", "cache_dir", "annotations", "base_checkpoint")


def load_config(name: str, overlays: Sequence[str | Path] = ()) -> ConfigParser:
    """An overlay is a JSON file, or the name of a packaged one."""
    files = [Path(file) if Path(file).is_file() else CONFIGS / f"{Path(file).stem}.json" for file in overlays]
    for overlay, file in zip(overlays, files, strict=True):
        if not file.is_file():
            raise InputError(f"{overlay}: no such overlay")
    parser = ConfigParser()
    parser.read_config([CONFIGS / f"{name}.json", *files])
    return parser


def run_config(name: str, overlays: Sequence[str | Path] = (), /, **settings: Any) -> Any:
    """Settings of None keep the config's default. Paths go in as `Path`, which MONAI never reads as an expression."""
    parser = load_config(name, overlays)
    given = {key: value for key, value in settings.items() if value is not None}
    refuse_unknown(parser, given)
    parser.update({key: Path(value).expanduser() if key in PATH_SETTINGS else value for key, value in given.items()})
    try:
        return parser.get_parsed_content("run")[-1]
    except RuntimeError as error:  # MONAI wraps whatever a component raises
        if (message := user_message(error)) is None:
            raise
        raise InputError(message) from error

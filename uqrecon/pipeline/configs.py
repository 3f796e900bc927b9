"""Runs the configs, from Python or through MONAI, and refuses the mistakes that MONAI alone would accept."""

import difflib
import inspect
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from uqrecon.devices import keep_freed_memory
from uqrecon.errors import InputError, plain_errors, report_briefly
from uqrecon.pipeline.resuming import keep_version_1_recipe
from uqrecon.resources import CONFIGS
from uqrecon.seeds import seed_of, seeded
from uqrecon.settings import Settings, is_path

MONAI_KEYS = ("bundle_root", "imports", "run", "initialize", "finalize", "save_execute_config", "use_click")


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, list(known), 1)
            advice = f"; did you mean --{close[0]}?" if close else ""
            raise InputError(f"--{name} isn't a setting of this command{advice}")


def is_code(value: Any) -> bool:
    """Whether MONAI will evaluate a config's item."""
    if isinstance(value, dict | list):
        return "_target_" in value or any(map(is_code, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and value[:1] in ("$", "@", "%")


def tidy_settings(parser: Any) -> None:
    """Refuse a setting that nothing uses, and replace each other one by its checked value."""
    config = parser.get()
    used = set(re.findall(r"@(\w+)", repr(config)))
    plain = {key: value for key, value in config.items() if not key.startswith("_") and not is_code(value)}
    usual = {name for name, field in Settings.model_fields.items() if plain.get(name) == field.default}
    refuse_unknown(plain.keys() - usual - set(MONAI_KEYS), used & config.keys())
    given = {key: value for key, value in plain.items() if key in Settings.model_fields}
    checked = Settings(**given)
    parser.update({key: getattr(checked, key) for key in given})
    keep_version_1_recipe(parser)


def as_paths(value: Any) -> Any:
    """MONAI never reads a `Path` as an expression, whatever it starts with."""
    return [Path(part) for part in value] if isinstance(value, list | tuple) else Path(value)


def load_config(name: str, overlays: Sequence[str | Path] = (), /, **settings: Any) -> Any:
    """A packaged config's parser. An overlay is a JSON file, or a packaged one's name. A None changes nothing."""
    from monai.bundle import ConfigParser  # it takes seconds to import

    files = [Path(file) if Path(file).is_file() else CONFIGS / f"{Path(file).stem}.json" for file in overlays]
    for overlay, file in zip(overlays, files, strict=True):
        if not file.is_file():
            raise InputError(f"{overlay}: no such overlay")
    parser = ConfigParser()
    parser.read_config([CONFIGS / f"{name}.json", *files])
    given = {key: value for key, value in settings.items() if value is not None}
    refuse_unknown((key for key in given if key.rpartition("#")[0] not in parser or "#" not in key), parser.get())
    parser.update({key: as_paths(value) if is_path(key) else value for key, value in given.items()})
    with plain_errors():
        tidy_settings(parser)
    return parser


def build(parser: Any, part: str) -> Any:
    with plain_errors():
        return parser.get_parsed_content(part)


def run_config(name: str, overlays: Sequence[str | Path] = (), /, **settings: Any) -> Any:
    parser = load_config(name, overlays, **settings)
    with seeded(parser.get("seed")):  # for any part of the user's own that draws from torch's global generator
        return build(parser, "run")[-1]


def monai_variable(name: str) -> Iterator[Any]:
    """MONAI tells a component nothing of the config that it is in, so this looks in the calls that led here."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__", "").startswith("monai.bundle") and name in frame.f_locals:
            yield frame.f_locals[name]


def running_workflow() -> Any:
    return next((caller for caller in monai_variable("self") if "config_root_path" in vars(caller)), None)


def bundle_root() -> Path:
    """The folder of the bundle whose config MONAI is reading."""
    if workflow := running_workflow():
        return Path(workflow.config_root_path).resolve().parent
    for files in monai_variable("config_file_"):
        return Path(files if isinstance(files, str | Path) else files[0]).resolve().parent.parent
    raise InputError("set bundle_root to the folder that holds this bundle's configs and models")


def typed_paths() -> dict[str, Path]:
    """Paths as they were typed: MONAI's command line would read 2024_01 as a number and cut `scan #1` short."""
    paths = {}
    for word, following in zip(sys.argv, [*sys.argv[1:], "--"], strict=True):
        name, equals, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and is_path(name := name.replace("-", "_")) and (equals or following[:2] != "--"):
            paths[name] = Path(value if equals else following)
    return paths


def check_settings() -> None:
    """The first `initialize` item of every config."""
    if (workflow := running_workflow()) is None:
        return
    parser = workflow.parser
    if getattr(sys.modules["__main__"].__spec__, "name", "") == "monai.bundle.__main__":  # the process is ours
        report_briefly()
        keep_freed_memory()
        for name, path in typed_paths().items():
            parser[name] = as_paths(parser[name]) if isinstance(parser[name], list) else path
        torch.manual_seed(seed_of((parser.get("seed"),)))
    tidy_settings(parser)

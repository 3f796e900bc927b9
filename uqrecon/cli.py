"""The `uqrecon` command. Its options are the configs' own top-level settings."""

import argparse
import contextlib
import json
import logging
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from uqrecon import __version__
from uqrecon.data.formats import ReadOptions
from uqrecon.errors import report_briefly
from uqrecon.settings import GROUPS, config_settings, is_path

COMMANDS = {
    "reconstruct": (["inference"], "reconstruct scans, sinograms or k-space, with error bars"),
    "train": (["train_eudiff", "train_audiff", "train_hyperdm"], "train, calibrate and evaluate a model"),
    "evaluate": (["evaluate"], "score a model on held-out patients"),
    "calibrate": (["calibrate"], "recalibrate a model's error bars on your own scans"),
    "simulate": (["simulate"], "write an image's measurement as a sinogram or k-space file"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -90:90 and -1000,400 are values, not flags

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see '{self.prog} --help')\n")


def setting(text: str) -> Any:
    """A number, a word, or several with commas between. The configs' own checks do the rest."""
    if "," in text:
        return [setting(part) for part in text.strip("[]()").split(",")]
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text


def add_settings(parser: argparse.ArgumentParser, defaults: dict[str, Any]) -> None:
    for settings in GROUPS:
        group = parser.add_argument_group(settings.__doc__)
        for name, field in settings.model_fields.items():
            if name == "input" and name in defaults:
                parser.add_argument("input", nargs="+", type=Path, metavar="PATH", help=field.description)
            elif name in defaults:
                flags = dict.fromkeys(["-o"] * (name == "output_dir") + [f"--{name.replace('_', '-')}", f"--{name}"])
                shown = "" if defaults[name] is None else f" (default: {json.dumps(defaults[name])})"
                kind, values = describe_values(name, str(field.annotation))
                text = f"{field.description}{shown}".replace("%", "%%")
                group.add_argument(*flags, dest=name, type=kind, metavar=values, help=text)


def describe_values(name: str, annotation: str) -> tuple[Callable[[str], Any], str]:
    """How a flag's text is read, and what `--help` calls its values."""
    if is_path(name):
        return Path, "PATH"
    if words := re.findall(r"Literal\[(.*?)\]", annotation):
        return setting, words[0].replace("'", "").replace(", ", "|")
    for kind, values in (("bool", "true|false"), ("float", "NUMBER"), ("int", "N")):
        if re.search(rf"\b{kind}\b", annotation):
            return setting, values
    return str, "TEXT"


def make_parser() -> Parser:
    parser = Parser(prog="uqrecon", description="CT and MRI reconstruction with error bars. Not a medical device.")
    parser.add_argument("--version", action="version", version=f"uqrecon {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (configs, text) in COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        add_settings(
            command, {key: value for config in configs[::-1] for key, value in config_settings(config).items()}
        )
        command.add_argument(
            "--overlay", action="append", default=[], help="a JSON file of overrides, or a packaged one"
        )
        if name not in ("reconstruct", "simulate"):
            command.add_argument("data", nargs="?", type=Path, metavar="DIR", help="the same as --dataset-dir")
    info = commands.add_parser("info", help="say how a file, folder or checkpoint will be read")
    info.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    add_settings(info, dict.fromkeys(["annotations", *ReadOptions.model_fields]))
    return parser


def main(arguments: list[str] | None = None) -> None:
    report_briefly()
    settings = vars(make_parser().parse_args(arguments))
    # These take seconds; help and mistyped options shouldn't wait for them.
    if settings["command"] != "info":
        import monai.bundle  # noqa: F401
    from uqrecon.api import train
    from uqrecon.devices import keep_freed_memory
    from uqrecon.pipeline.configs import run_config

    signal.signal(signal.SIGINT, signal.default_int_handler)
    keep_freed_memory()
    logger = logging.getLogger("uqrecon")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.setLevel(logging.INFO)
    command = settings.pop("command")
    if command == "info":
        from uqrecon.pipeline.info import info

        info(**settings)
        return
    overlays = settings.pop("overlay")
    if overlays or settings.get("method") or settings.get("denoiser"):
        sys.path.append(str(Path.cwd()))  # where the user's own module is likely to be
    if data := settings.pop("data", None):
        settings["dataset_dir"] = data
    if command == "train":
        train(overlays=overlays, **{name: value for name, value in settings.items() if value is not None})
        return
    written = run_config(COMMANDS[command][0][0], overlays, **settings)
    if command == "simulate":
        print(*written, sep="\n")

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


EXAMPLES = {
    "reconstruct": [
        "meas.dat -o out",
        "kspace.npy --axes coil,readout,phase -o out",
        "sinogram.tif --angles 0:180 --pixel_spacing 0.1 -o out",
    ],
    "train": ["SCANS --fine_tune -o model", "SCANS --modality mri --acceleration 4,8 -o model"],
    "evaluate": [
        "SCANS --views 20,30,45,90 -o dose",
        "SCANS --method mine:network --checkpoint cal/model.pt -o scores",
    ],
    "calibrate": ["SCANS --views 60 --photons 1e5 -o cal", "SCANS --method mine:network -o cal"],
    "simulate": ["scan.nii.gz --views 60 --photons 1e5 -o scan.npz"],
    "measure": ["out/scan mask.nii.gz -o regions.csv"],
    "info": ["meas.dat SCANS model.pt"],
}


def example(command: str) -> str:
    return "\n  ".join(["examples:", *(f"uqrecon {command} {words}" for words in EXAMPLES[command])])


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.suggest_on_error = True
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
                bare: dict[str, Any] = {"nargs": "?", "const": True} if field.annotation is bool else {}
                group.add_argument(*flags, dest=name, type=kind, metavar=values, help=text, **bare)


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
        defaults = {key: value for config in configs[::-1] for key, value in config_settings(config).items()}
        command = commands.add_parser(
            name,
            usage=f"uqrecon {name} {'PATH...' if 'input' in defaults else '[DIR]'} [options]",
            help=text,
            description=text,
            epilog=example(name),
        )
        add_settings(command, defaults)
        command.add_argument(
            "--overlay", action="append", default=[], metavar="FILE", help="A JSON file of overrides, or a packaged one"
        )
        if name not in ("reconstruct", "simulate"):
            command.add_argument("data", nargs="?", type=Path, metavar="DIR", help="the same as --dataset-dir")
    text = "give each label's mean in a finished case, with a calibrated interval"
    measure = commands.add_parser("measure", help=text, description=text, epilog=example("measure"))
    measure.add_argument("case", type=Path, metavar="CASE_DIR", help="A case's folder, such as out/CASE")
    measure.add_argument("mask", type=Path, metavar="MASK", help="An image of labels on the maps' grid")
    measure.add_argument("-o", "--output", type=Path, metavar="CSV", help="Also write the rows to this table")
    info = commands.add_parser("info", help="say how a file, folder or checkpoint will be read", epilog=example("info"))
    info.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="Files, folders or checkpoints")
    add_settings(info, dict.fromkeys(["annotations", *ReadOptions.model_fields]))
    return parser


def main(arguments: list[str] | None = None) -> None:
    report_briefly()
    settings = vars(make_parser().parse_args(arguments))
    # These take seconds; help and mistyped options shouldn't wait for them.
    if settings["command"] in COMMANDS:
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
    if command == "measure":
        from uqrecon.pipeline.measure import measure

        measure(**settings)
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

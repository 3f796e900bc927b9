"""The `uqrecon` command. Its options are the configs' own top-level settings."""

import argparse
import contextlib
import json
import logging
import sys
from pathlib import Path
from typing import Any, NoReturn

from uqrecon import __version__
from uqrecon.resources import CONFIGS

COMMANDS = {
    "reconstruct": (["inference"], "reconstruct scans, sinograms or k-space, with error bars"),
    "train": (["train_eudiff", "train_audiff", "train_hyperdm"], "train, calibrate and evaluate a model"),
    "evaluate": (["evaluate"], "score a model on held-out patients"),
    "calibrate": (["calibrate"], "recalibrate a model's error bars on your own scans"),
    "simulate": (["simulate"], "write an image's measurement as a sinogram or k-space file"),
}
HELP = {
    "output_dir": "where results go",
    "dataset_dir": "a folder of scans, or one with a datalist.json",
    "annotations": "a LUNA16 or fastMRI+ table",
    "checkpoint": "a model.pt; in training, the HyperDM model to start from",
    "cache_dir": "keep decoded slices here between runs",
    "modality": "ct or mri",
    "model": "hyperdm, audiff or eudiff",
    "preset": "fast (4 weight sets × 8 trajectories) or paper (10 × 100)",
    "device": "auto, cpu, cuda or cuda:N",
    "image_size": "resample to this many pixels along a slice's longer side",
    "intensity_range": "LOW,HIGH, for CT that isn't in HU",
    "views": "CT views over 360°",
    "geometry": "parallel or fan",
    "photons": "photons a CT ray; inf for none",
    "noise": "Gaussian noise, as a fraction of the measurement's standard deviation",
    "acceleration": "MRI acceleration",
    "mask": "random, equispaced or equispaced_fraction",
    "coils": "simulated MRI coils",
    "level": "the error bars' coverage, such as 0.9",
    "save_samples": "also write this many single samples",
    "steps": "training steps a phase",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see '{self.prog} --help')\n")


def setting(text: str) -> Any:
    """A number, a word, or several with commas between. The configs' own checks do the rest."""
    if "," in text:
        return [setting(part) for part in text.strip("[]()").split(",")]
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text


def add_settings(parser: argparse.ArgumentParser, configs: list[str]) -> None:
    settings: dict[str, Any] = {}
    for name in configs:
        config = json.loads((CONFIGS / f"{name}.json").read_bytes())
        settings |= {
            key: value for key, value in config.items() if not isinstance(value, dict | list) and key not in settings
        }
    for name, default in settings.items():
        if name == "input":
            parser.add_argument("input", nargs="+", type=Path, metavar="PATH", help="files or folders")
            continue
        flags = dict.fromkeys(["-o"] * (name == "output_dir") + [f"--{name.replace('_', '-')}", f"--{name}"])
        is_path = name.endswith("_dir") or name in ("checkpoint", "annotations")
        shown = HELP.get(name, "") + ("" if default is None else f" (default: {json.dumps(default)})")
        parser.add_argument(*flags, dest=name, type=Path if is_path else setting, metavar="X", help=shown)


def make_parser() -> Parser:
    parser = Parser(prog="uqrecon", description="CT and MRI reconstruction with error bars. Not a medical device.")
    parser.add_argument("--version", action="version", version=f"uqrecon {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (configs, text) in COMMANDS.items():
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        add_settings(command, configs)
        command.add_argument(
            "--overlay", action="append", default=[], help="a JSON file of overrides, or a packaged one"
        )
        if name not in ("reconstruct", "simulate"):
            command.add_argument("data", nargs="?", type=Path, metavar="DIR", help="the same as --dataset-dir")
    info = commands.add_parser("info", help="say how a file, folder or checkpoint will be read")
    info.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    info.add_argument("--annotations", type=Path, help=HELP["annotations"])
    return parser


def main(arguments: list[str] | None = None) -> None:
    settings = vars(make_parser().parse_args(arguments))
    # These import MONAI, which takes seconds; help and mistyped options shouldn't wait for it.
    from uqrecon.api import train
    from uqrecon.pipeline.info import info
    from uqrecon.pipeline.overrides import report_briefly
    from uqrecon.pipeline.running import run_config

    report_briefly()
    logger = logging.getLogger("uqrecon")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.setLevel(logging.INFO)
    command = settings.pop("command")
    if command == "info":
        for path in settings["paths"]:
            for line in info(path, settings["annotations"]):
                print(line)
        return
    overlays = settings.pop("overlay")
    if data := settings.pop("data", None):
        settings["dataset_dir"] = data
    if command == "train":
        train(overlays=overlays, **{name: value for name, value in settings.items() if value is not None})
        return
    written = run_config(COMMANDS[command][0][0], overlays, **settings)
    if command == "simulate":
        print(*written, sep="\n")

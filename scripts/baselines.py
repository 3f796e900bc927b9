"""Scores total variation and a U-Net on a data set's test patients, as methods of `uqrecon.evaluate`.

python -m scripts.baselines DATASET_DIR [--steps 9000] [--set coils=1,8 ...]
"""

import argparse
import json
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.nn.functional as F
from monai.networks.nets import BasicUNet
from torch import Tensor, nn

import uqrecon
from uqrecon.cli import setting
from uqrecon.data.datalist import Dataset, as_datalist
from uqrecon.files import write_json
from uqrecon.model.layers import reduced_precision
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import total_variation
from uqrecon.pipeline.configs import build, load_config
from uqrecon.seeds import seeded
from uqrecon.training.trainer import Trainer

TV_WEIGHTS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)


class CorrectedDirect(nn.Module):
    """MONAI's BasicUNet corrects the FBP or zero-filled image."""

    def __init__(self) -> None:
        super().__init__()
        with seeded("U-Net"):
            self.unet = BasicUNet(2, 1, 1, features=(16, 32, 64, 64, 128, 16), norm=("group", {"num_groups": 4}))
        self.to(memory_format=torch.channels_last)

    def forward(self, measurement: Measurement) -> Tensor:
        direct = measurement.physics.direct(measurement.data)
        with reduced_precision(direct.device, True):
            correction = self.unet(8 * (direct - 0.2))
        return direct + 0.03 * correction.float()


class RootMeanSquare(nn.Module):
    name, gain = "unet", 100.0

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, measurement: Measurement, truth: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
        return {"loss": (F.mse_loss(self.network(measurement), truth) + 1e-12).sqrt()}


def score(method: Any, dataset: Dataset, split: str, **settings: Any) -> dict[str, float]:
    """The scorecard's means over one split's patients."""
    with TemporaryDirectory() as scratch:
        listed, output = Path(scratch) / "datalist.json", Path(scratch) / "out"
        content = as_datalist(dataset, settings["modality"], dataset.intensity_range)
        write_json(listed, {"intensity_range": dataset.intensity_range, "test": content[split]})
        uqrecon.evaluate(dataset_dir=listed, output_dir=output, method=method, probes=False, **settings)
        scores = json.loads((output / "scorecard.json").read_bytes())["scores"]
    return {name: values["mean"] for name, values in scores.items()}


def tuned_tv_weight(dataset: Dataset, **settings: Any) -> float:
    """Climb the ladder of weights from its middle, on a few slices of the validation patients."""

    @cache
    def quality(place: int) -> float:
        method = partial(total_variation, weight=TV_WEIGHTS[place])
        return score(method, dataset, "validation", **settings | {"slice_stride": 32})["psnr"]

    best = len(TV_WEIGHTS) // 2
    while (better := max(range(max(best - 1, 0), min(best + 2, len(TV_WEIGHTS))), key=quality)) != best:
        best = better
    return TV_WEIGHTS[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--steps", type=int, default=9000, help="the U-Net's training steps; 0 leaves it out")
    parser.add_argument("--no-tv", action="store_true")
    parser.add_argument("--patients", default="", help="tune and score only on patients whose names start so")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a training setting")
    options = parser.parse_args()
    settings = {key: setting(value) for key, value in (pair.split("=") for pair in options.set)}
    with TemporaryDirectory() as scratch:
        config = load_config("train_hyperdm", dataset_dir=options.dataset_dir, output_dir=scratch, **settings)
        data, splits, modality = (build(config, name) for name in ("training_data", "splits", "imaging"))
        methods: dict[str, Any] = {}
        if options.steps:
            for case in data.cases:
                data.load.cache.fill(case, data.load.scan(case))
            unet = methods[f"U-Net, {options.steps} steps"] = CorrectedDirect().to(data.measure.device)
            Trainer(RootMeanSquare(unet), data, options.steps, 0.003, 0.007, handlers=[uqrecon.ProgressHandler()]).fit()
    dataset = Dataset([case for case in splits.cases if case.patient.startswith(options.patients)])
    for acquisition in data.measure.acquisitions.each:
        given = acquisition.model_dump(include=set(modality.settings)) | {"modality": modality.name}
        given |= {key: settings[key] for key in settings.keys() & {"slice_stride", "image_size"}}
        weights = [] if options.no_tv else [tuned_tv_weight(dataset, **given)]
        tuned = {f"TV, weight {weight:g}": partial(total_variation, weight=weight) for weight in weights}
        for name, method in (methods | tuned).items():
            means, condition = score(method, dataset, "test", **given), modality.declare(acquisition, "simulated")
            print(f"{condition}; {name}: PSNR {means['psnr']:.2f} dB, SSIM {means['ssim']:.4f}", flush=True)


if __name__ == "__main__":
    main()

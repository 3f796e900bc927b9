"""Scores total variation and a U-Net on a data set's test patients, with the product's own measurements and metrics.

python scripts/baselines.py DATASET_DIR [--minutes 5] [--set coils=1,8 ...]
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.networks.nets import BasicUNet
from torch import Tensor

from uqrecon.cli import setting
from uqrecon.inference.scoring import spread_out
from uqrecon.model.layers import reduced_precision
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import total_variation
from uqrecon.pipeline.running import load_config
from uqrecon.training.muon import Muon, is_kernel
from uqrecon.training.trainer import WARM_UP
from uqrecon.uncertainty.scores import psnr
from uqrecon.uncertainty.tally import Tally

Method = Callable[[Measurement], Tensor]
TV_WEIGHTS = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)


class Bench:
    """The training config's own data, transforms and readers."""

    def __init__(self, settings: dict[str, Any], patients: str) -> None:
        self.patients = patients
        config = load_config("train_hyperdm")
        config.update(settings)
        self.job, self.data, self.measure, evaluator = map(
            config.get_parsed_content, ("job", "training_data", "measure", "evaluator")
        )
        self.reconstructor = evaluator.reconstructor
        for case in self.job.dataset.cases:
            self.job.cache.fill(case, self.data.load.scan(case))

    @torch.no_grad()
    def score(self, method: Method, split: str, acquisition: Acquisition) -> np.ndarray:
        """PSNR and SSIM, averaged over patients. Validation looks at one slice a scan."""
        tallies: dict[str, Tally] = defaultdict(lambda: Tally(0))
        for case in (case for case in self.job.dataset.split(split) if case.patient.startswith(self.patients)):
            reader = self.reconstructor.open(case)
            reference = reader.reference()
            every = range(0, reader.scan.slices, self.job.settings.slice_stride)
            for batch in reader.batches(every if split == "test" else spread_out(reader.scan.slices, 1)):
                sample = reader.sample(batch, acquisition)
                pair = (sample.measurement.in_units(x)[:, 0] for x in (method(sample.measurement), sample.truth))
                for image, truth in zip(
                    *(((x - reference.low) / reference.span).cpu().numpy() for x in pair), strict=True
                ):
                    tallies[case.patient].add_quality("", image, truth)
                    tallies[case.patient].count(pixels=truth.size, slices=1)
        sums = [tally.sums for tally in tallies.values()]
        return np.mean([[psnr(s["squares"] / s["pixels"]), s["ssim"] / s["slices"]] for s in sums], 0)

    def tuned_tv(self, acquisition: Acquisition) -> tuple[float, Method]:
        """Climb the ladder of weights from its middle, on validation patients."""
        scores: dict[int, float] = {}

        def quality(place: int) -> float:
            if place not in scores and 0 <= place < len(TV_WEIGHTS):
                scores[place] = self.score(lambda m: total_variation(m, TV_WEIGHTS[place]), "validation", acquisition)[
                    0
                ]
            return scores.get(place, -np.inf)

        best = len(TV_WEIGHTS) // 2
        while (better := max((best, best - 1, best + 1), key=quality)) != best:
            best = better
        return TV_WEIGHTS[best], lambda measurement: total_variation(measurement, TV_WEIGHTS[best])

    def trained_unet(self, minutes: float) -> tuple[int, Method]:
        """MONAI's BasicUNet corrects the FBP or zero-filled image, with our data, optimiser, schedule and bfloat16."""
        torch.manual_seed(0)
        unet: Any = BasicUNet(2, 1, 1, features=(16, 32, 64, 64, 128, 16), norm=("group", {"num_groups": 4}))
        unet.to(self.job.device, memory_format=torch.channels_last)

        def method(measurement: Measurement) -> Tensor:
            direct = measurement.physics.direct(measurement.data)
            with reduced_precision(direct.device, True):
                correction = unet(8 * (direct - 0.2))
            return direct + 0.03 * correction.float()

        kernels = [p for p in unet.parameters() if is_kernel(p)]
        others = [p for p in unet.parameters() if not any(p is kernel for kernel in kernels)]
        optimisers = {torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0): 0.003, Muon(kernels, 0): 0.007}
        began, step = time.monotonic(), 0
        while (left := 1 - (time.monotonic() - began) / (60 * minutes)) > 0:
            sample = self.measure(self.data["unet", step, 0])["sample"]
            (100 * (F.mse_loss(method(sample.measurement), sample.truth) + 1e-12).sqrt()).backward()
            torch.nn.utils.clip_grad_norm_(unet.parameters(), 1.0)
            step += 1
            for optimiser, rate in optimisers.items():
                optimiser.param_groups[0]["lr"] = rate * min(1, step / WARM_UP, 2 * left)
                optimiser.step()
                optimiser.zero_grad()
        return step, method


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="the U-Net's training time; 0 leaves it out")
    parser.add_argument("--no-tv", action="store_true")
    parser.add_argument("--patients", default="", help="tune and score only on patients whose names start so")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the training config"
    )
    options = parser.parse_args()
    settings = {key: setting(value) for key, value in (pair.split("=") for pair in options.set)}
    with TemporaryDirectory() as scratch:
        bench = Bench({"dataset_dir": options.dataset_dir, "output_dir": Path(scratch)} | settings, options.patients)
        methods: dict[str, Method] = {}
        if options.minutes:
            steps, unet = bench.trained_unet(options.minutes)
            methods[f"U-Net, {options.minutes:g} minutes, {steps} steps"] = unet
        for acquisition in bench.job.acquisitions:
            tuned = [] if options.no_tv else [bench.tuned_tv(acquisition)]
            for name, method in (methods | {f"TV, weight {weight:g}": tv for weight, tv in tuned}).items():
                means = bench.score(method, "test", acquisition)
                condition = bench.job.modality.declare(acquisition, "simulated")
                print(f"{condition}; {name}: PSNR {means[0]:.2f} dB, SSIM {means[1]:.4f}", flush=True)


if __name__ == "__main__":
    main()

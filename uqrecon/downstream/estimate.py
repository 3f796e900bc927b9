"""A rough forecast of a study's time and disk, from a timed slice and a timed step of its task."""

import math
import time
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch

from uqrecon.data.datalist import SPLITS
from uqrecon.data.splits import patients_of
from uqrecon.devices import choose_device
from uqrecon.downstream import blueprints
from uqrecon.downstream.plan import Plan, Variant
from uqrecon.model.layers import pad, reduced_precision
from uqrecon.model.network import Sampling
from uqrecon.outputs.findings import counted
from uqrecon.pipeline.configs import build, load_config
from uqrecon.pipeline.evidence import SLICES

STEP_COSTS = {"hyperdm": 1.2, "audiff": 5.0, "eudiff": 2.2}  # a training step, in `fast` slices or plain trajectories
TASK_STEP = 1.5  # a task's step, with its data and optimiser, in forward and backward passes


@dataclass(frozen=True)
class Estimate:
    minutes: float
    gigabytes: float

    def __str__(self) -> str:
        length = f"{self.minutes / 60:.0f} hours" if self.minutes > 180 else counted(math.ceil(self.minutes), "minute")
        return f"{length} and {max(self.gigabytes, 0.1):.1f} GB"


def data_table(plan: Plan) -> list[dict[str, object]]:
    return [
        {
            "split": split,
            "patients": len(patients_of(cases)),
            "scans": len(cases),
            "slices": sum(plan.evaluator.load.scan(c).slices for c in cases),
        }
        for split in SPLITS
        if (cases := plan.dataset.split(split))
    ]


def task_seconds(plan: Plan, task: str, overrides: dict[str, Any]) -> float:
    """The training of one task network, with the network, steps and batches that the `overrides` give it."""
    config = load_config(f"train_{task}", **{"device": plan.shared["device"]} | overrides)
    config["task"] = SimpleNamespace(channels=1, labels=["any"])  # the real one needs an export
    steps, batch_size, size = (build(config, name) for name in ("steps", "batch_size", "size"))
    device, network = choose_device(build(config, "device")), blueprints.build(build(config, "network_def"))
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    images = pad(torch.ones(batch_size, 1, size, size, device=device), 32)

    def seconds() -> float:
        began = time.perf_counter()
        with reduced_precision(device, True):
            loss = network(images).float().mean()
        loss.backward()
        loss.item()  # waits for a GPU
        return time.perf_counter() - began

    return float(TASK_STEP * steps * min(seconds() for _ in range(3)))


def estimate(plan: Plan, variants: list[Variant], exports: int, seconds_on_tasks: float) -> Estimate:
    reconstructor, load, sampler = plan.reconstructor, plan.evaluator.load, plan.reconstructor.sampler
    measured = reconstructor.open(plan.evaluator.volume(plan.dataset.split("test")[0]))

    def seconds(sampling: Sampling) -> float:
        began = time.perf_counter()
        list(reconstructor.drawing(sampling).slices(measured, [0]))
        return time.perf_counter() - began

    fast = sampler.sampling.at_most_fast()
    _, fast_slice, one_slice = seconds(fast), seconds(fast), seconds(sampler.sampling)
    # The split denoiser's samples are nearly free, while the plain one pays for each in full.
    unit = fast_slice if sampler.network.denoiser.predicts_mean else fast_slice / (fast.weight_sets * fast.trajectories)
    slices = {str(row["split"]): -(-int(str(row["slices"])) // reconstructor.slice_stride) for row in data_table(plan)}
    pixels, total = measured.grid.stack_shape[1] * measured.grid.stack_shape[2], sum(slices.values())
    trained = [variant for variant in variants if variant.weight is not None or not reconstructor.checkpoint]
    lengths = dict.fromkeys(STEP_COSTS, plan.later_steps) | {"hyperdm": plan.first_steps}
    steps = sum(lengths[v.model] * STEP_COSTS["hyperdm" if v.name == "audiff_0" else v.model] for v in trained)
    written = exports * total + (len(variants) - exports) * slices["test"]
    calibration = sum(min(load.scan(case).slices, SLICES) for case in plan.dataset.split("calibration"))
    training = unit * steps * plan.shared["batch_size"] + seconds_on_tasks
    time_taken = (
        training
        + fast_slice * calibration * len(reconstructor.measure.acquisitions.each) * len(trained)
        + one_slice * written
    )
    return Estimate(time_taken / 60, 4 * pixels * (5 * written + 4 * total) / 1e9)

"""A rough forecast of a study's time and disk, from one timed slice."""

import time
from dataclasses import dataclass

from uqrecon.data.datalist import SPLITS
from uqrecon.data.splits import patients_of
from uqrecon.downstream.plan import Plan, Variant
from uqrecon.model.network import Sampling
from uqrecon.pipeline.evidence import SLICES

STEP_COSTS = {"hyperdm": 1.2, "audiff": 5.0, "eudiff": 2.2}  # a training step, in `fast` slices or plain trajectories
TASK_COST = 4e7  # a task network's training, in pixels of `fast` slices


@dataclass(frozen=True)
class Estimate:
    minutes: float
    gigabytes: float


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


def estimate(plan: Plan, variants: list[Variant], exports: int, tasks: int) -> Estimate:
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
    training = unit * (steps * plan.shared["batch_size"] + tasks * TASK_COST / pixels)
    time_taken = (
        training
        + fast_slice * calibration * len(reconstructor.measure.acquisitions.each) * len(trained)
        + one_slice * written
    )
    return Estimate(time_taken / 60, 4 * pixels * (5 * written + 4 * total) / 1e9)

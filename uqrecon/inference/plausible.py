"""Images that are as far from the reconstruction as the truth is expected to be, and that fit the measurement."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.inference.sampling import Reconstruction
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import least_squares
from uqrecon.seeds import torch_rng

ROUNDS, SHRINK, WINDOW = 6, 0.9, 9


def local_size(values: Tensor, window: int) -> Tensor:
    return F.avg_pool2d(values.square(), window, 1, window // 2, count_include_pad=False).sqrt().clamp(min=1e-20)


def plausible_sample(measurement: Measurement, result: Reconstruction, deviation: Tensor, number: int) -> Tensor:
    """Noise loses, in turns, most of what the measurement would see, and is scaled back to the local `deviation`.

    Where the measurement sees everything, all of it shrinks alike, and so white noise is what comes back.
    """
    physics, mean, state = measurement.physics, result.mean, result.state
    draws = [torch.randn(mean.shape[1:], generator=torch_rng(*key, "sample", number)) for key in measurement.keys]
    change = torch.stack(draws).to(mean)
    unit = physics.lift(torch.ones_like(mean), state)
    for _ in range(ROUNDS):
        moved = unit * (deviation * change)
        moved = moved - SHRINK * least_squares(replace(measurement, data=physics.forward(moved)))
        change = (moved * unit).sum(1, keepdim=True) / deviation
        change = change / local_size(change, WINDOW)
    return (mean + deviation * change).abs() if physics.magnitude else mean + deviation * change

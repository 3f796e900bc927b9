"""How much of a measurement a residual leaves unexplained, beyond what its noise and a real scanner's flaws would."""

import math

import numpy as np
from torch import Tensor

from uqrecon.physics.measurement import Physics
from uqrecon.physics.radon import Radon, radon

CHECKED_VIEWS = 45


def thinned(physics: Physics, data: Tensor) -> tuple[Physics, Tensor]:
    """A few dozen views show a wrong geometry as well as all do, at less cost and without every small flaw."""
    if not isinstance(physics, Radon) or (views := len(physics.geometry.angles)) < 1.5 * CHECKED_VIEWS:
        return physics, data
    kept = np.argsort(physics.geometry.angles)[np.arange(CHECKED_VIEWS) * views // CHECKED_VIEWS]
    return radon(physics.geometry.with_views(kept), data.device, physics.tuning), data[:, kept]


def misfit(physics: Physics, residual: Tensor, data: Tensor) -> float:
    """As a share of one slice's data."""
    total = max(float(data.abs().square().sum()), 1e-30)
    noise = float(physics.noise_level(data).square() * data.count_nonzero()) / total
    if not isinstance(physics, Radon):
        return math.sqrt(max(float(residual.abs().square().sum()) / total - noise, 0))
    # Stripes and drift are taken out. The ramp filter stresses edges, which a wrong geometry moves, and multiplying
    # rays that are a pixel apart cancels most of the noise.
    residual = residual - residual.mean(1, keepdim=True)
    residual, apart = residual - residual.mean(2, keepdim=True), max(1, round(1 / physics.geometry.pitch))
    edges = (residual[..., apart:] * physics.precondition(residual)[..., :-apart]).sum()
    return math.sqrt(max(float(edges / (data * physics.precondition(data)).sum().clamp(min=1e-30)) - 0.36 * noise, 0))

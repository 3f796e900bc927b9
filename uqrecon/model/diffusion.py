"""The noise schedule and the sampler, in terms of the angle a = arccos √ᾱ_t."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

TIMESTEPS = 1000
ANGLES = np.arccos(np.sqrt(np.cumprod(1 - np.linspace(1e-4, 0.02, TIMESTEPS))))
LAST_ANGLE = float(ANGLES[-1])


def timestep(angles: np.ndarray, device: torch.device) -> Tensor:
    """The place of each angle in the linear-β timetable."""
    return torch.as_tensor(np.interp(angles, ANGLES, np.arange(TIMESTEPS)), dtype=torch.float32, device=device)


def sample(velocity: Callable[[Tensor, Tensor], Tensor], noise: Tensor, steps: int) -> Tensor:
    """Integrate dr/da = v from pure noise to a finished residual, deterministically.

    A unit Gaussian has v = 0, so its variance is kept at any step count. Steps are even in angle, except that
    1000 steps are the timetable's own.
    """
    angles = np.append(ANGLES[::-1], 0) if steps == TIMESTEPS else np.linspace(LAST_ANGLE, 0, steps + 1)
    residual = noise
    for time, change in zip(timestep(angles[:-1], noise.device).split(1), np.diff(angles), strict=True):
        residual = residual.add(velocity(residual, time), alpha=change)
    return residual

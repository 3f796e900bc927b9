"""Reconstruction without learning: least squares and total variation."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.measurement import Measurement


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2, 3), keepdim=True)


def least_squares(measurement: Measurement) -> Tensor:
    """A few conjugate-gradient steps on (AᵀWA + P)x = AᵀWy, from zero."""
    physics = measurement.physics
    residual = direction = physics.adjoint(physics.precondition(measurement.data))
    state, size = torch.zeros_like(residual), dot(residual, residual)
    # Past this only rounding is left, and it lies in A's null space, where a step has no bound.
    converged = 1e-9 * size
    for _ in range(physics.start_steps):
        active = size > converged
        if not active.any():
            break
        curved = physics.normal(direction) + physics.penalty(direction)
        length = torch.where(active, size / dot(direction, curved), 0)
        state, residual = state + length * direction, residual - length * curved
        size, previous = dot(residual, residual), size
        direction = residual + torch.where(active, size / previous, 0) * direction
    return state


def chebyshev(normal: Callable[[Tensor], Tensor], residual: Tensor, order: int) -> Tensor:
    """A polynomial p(N) near N⁻¹, times the residual, for a symmetric N with eigenvalues λ from 0 to 1.

    It is Chebyshev's iteration of the fourth kind (Lottes, 2023), scaled so that 0 ≤ λ·p(λ) ≤ 1 from order 2 up.
    Up to twice this step therefore never grows an error. At order 3 it moves weak components 6.4 times as far as a
    gradient step does.
    """
    total = direction = 4 / 3 * residual
    for k in range(1, order):
        residual = residual - normal(direction)
        direction = (2 * k - 1) / (2 * k + 3) * direction + (8 * k + 4) / (2 * k + 3) * residual
        total = total + direction
    return total / 1.25


def gradient(state: Tensor) -> Tensor:
    return torch.stack([F.pad(state.diff(dim=-2), (0, 0, 0, 1)), F.pad(state.diff(dim=-1), (0, 1))])


def divergence(field: Tensor) -> Tensor:
    return F.pad(field[0], (0, 0, 1, 0)).diff(dim=-2) + F.pad(field[1], (1, 0)).diff(dim=-1)


def total_variation(measurement: Measurement, weight: float, steps: int = 150) -> Tensor:
    """The image that minimises ½‖y − Ax‖²_W + ½xᵀPx + weight·TV(x), by FISTA with a warm-started dual TV step."""
    physics = measurement.physics
    # The weight follows W's scale, so that it means the same under any.
    rate, weight = 0.96 / physics.step_norm, weight * physics.step_norm / 1.6
    state = ahead = physics.constrain(least_squares(measurement))
    back_projected = physics.adjoint(physics.precondition(measurement.data))
    dual, momentum = torch.zeros_like(gradient(state)), 1.0
    for _ in range(steps):
        target, previous = ahead + rate * (back_projected - physics.normal(ahead) - physics.penalty(ahead)), state
        for _ in range(4):
            dual = dual + gradient(physics.constrain(target + divergence(dual))) / 8
            dual = dual / (dual.square().sum((0, 2), keepdim=True).sqrt() / (rate * weight)).clamp(min=1)
        state = physics.constrain(target + divergence(dual))
        momentum, last = (1 + math.sqrt(1 + 4 * momentum**2)) / 2, momentum
        ahead = state + (last - 1) / momentum * (state - previous)
    return physics.image(state, measurement.data)

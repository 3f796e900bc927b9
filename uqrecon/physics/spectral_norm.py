"""The largest eigenvalue of a symmetric, positive operator."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

type Operator = Callable[[Tensor], Tensor]


def power_estimate(operator: Operator, start: Tensor) -> float:
    """By power iteration, which falls up to a tenth short."""
    for _ in range(16):
        start = operator(start / start.norm())
    return float(start.norm())


def lanczos_bound(operator: Operator, start: Tensor) -> float:
    """The largest Ritz value of 14 Lanczos steps, which comes from below, plus its residual and a margin."""
    vector, previous = start / start.norm(), torch.zeros_like(start)
    diagonal, beside = [], [0.0]
    for _ in range(14):
        image = operator(vector)
        diagonal.append(float((image * vector).sum()))
        image = image - diagonal[-1] * vector - beside[-1] * previous
        beside.append(float(image.norm()))
        vector, previous = image / max(beside[-1], 1e-30), vector
    values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
    return float(1.03 * values[-1] + beside[-1] * abs(vectors[-1, -1]))

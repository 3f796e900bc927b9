"""The random numbers, fields and curves that the MRI simulator is made of."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from uqrecon.physics.sensitivities import resized


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def one_of[T](rng: np.random.Generator, weights: Mapping[T, float]) -> T:
    shares = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def places(shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Each row's and each column's place from −1 to 1, shaped to broadcast."""
    return torch.linspace(-1, 1, shape[0])[:, None], torch.linspace(-1, 1, shape[1])


def field(shape: Sequence[int], knots: int, rng: np.random.Generator, *count: int) -> Tensor:
    """(*count, *shape): knots × knots Gaussian numbers, enlarged bicubically."""
    return resized(normal(rng, *count, knots, knots), shape)


def curve(values: Tensor, heights: np.ndarray) -> Tensor:
    """The broken line through `heights`, which are evenly spread over the values from 0 to 1."""
    return torch.from_numpy(np.interp(values.numpy(), np.linspace(0, 1, len(heights)), heights)).float()

"""The hypernetwork: z ~ N(0, I) to a set of weights."""

import math

import torch
from torch import Tensor, nn

LATENT = 16
type Weights = dict[str, Tensor]


class Hypernetwork(nn.Module):
    """Scales each layer's base weights by one generated factor per input channel and one per output channel.

    A layer's factors are 1 + spread × a unit-RMS vector. The generator has no bias, so it is odd in z and can't
    escape the spread by ignoring z.
    """

    def __init__(self, target: nn.Module, spread: float) -> None:
        super().__init__()
        shapes = {name: weight.shape for name, weight in target.named_parameters() if is_layer(name, weight)}
        self.names = list(shapes)
        self.sizes = [size for shape in shapes.values() for size in shape[:2]]
        self.generator = nn.Sequential(
            nn.Linear(LATENT, 32, bias=False), nn.Tanh(), nn.Linear(32, sum(self.sizes), bias=False)
        )
        nn.init.normal_(self.generator[-1].get_parameter("weight"))
        self.log_spread = nn.Parameter(torch.tensor(math.log(spread)))

    def forward(self, z: Tensor, target: nn.Module) -> Weights:
        """All of the target's parameters, for one z."""
        spread = self.log_spread.exp()
        vectors = self.generator(z).split(self.sizes)
        factors = [1 + vector * (spread * len(vector) ** 0.5 / vector.norm()) for vector in vectors]
        weights: Weights = dict(target.named_parameters())
        for name, first, second in zip(self.names, factors[::2], factors[1::2], strict=True):
            base = weights[name]
            weights[name] = base * torch.outer(first, second).view(*base.shape[:2], *[1] * (base.ndim - 2))
        return weights


def is_layer(name: str, parameter: Tensor) -> bool:
    """Whether a parameter is the kernel of a convolution or the matrix of a linear layer."""
    return name.endswith("weight") and parameter.ndim > 1

"""What a reconstructor is given: data, the physics that made it, and the way back to real units."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from uqrecon.seeds import Key

DESCRIPTORS = 3


def energy(values: Tensor) -> Tensor:
    return values.abs().square().sum()


class Physics(ABC):
    """A linear measurement y = Ax of a real state x of shape (batch, channels, height, width).

    A new one needs only `forward` and `adjoint`, if ‖A‖ is at most about 1. A physics with per-slice parts also
    accepts several copies of its batch, stacked along the first axis.
    """

    start_steps = 8  # conjugate-gradient steps that give a network its starting image
    step_norm = 1.6  # ‖AᵀWA‖ at most
    magnitude = False  # whether the image is a magnitude, which is never negative

    @abstractmethod
    def forward(self, state: Tensor) -> Tensor:
        """Ax."""

    @abstractmethod
    def adjoint(self, data: Tensor) -> Tensor:
        """Aᵀy."""

    def precondition(self, data: Tensor) -> Tensor:
        """Wy, with W symmetric and scaled so that the step x += AᵀW(y − Ax) converges."""
        return data

    def normal(self, state: Tensor) -> Tensor:
        """AᵀWAx."""
        return self.adjoint(self.precondition(self.forward(state)))

    def data_step(self, state: Tensor, data: Tensor) -> Tensor:
        """The change that brings a state nearer to the data: AᵀW(y − Ax)."""
        return self.adjoint(self.precondition(data - self.forward(state)))

    def penalty(self, state: Tensor) -> Tensor:
        """Px, the gradient of a mild quadratic prior for solvers that learn nothing."""
        return state.new_zeros(())

    def constrain(self, state: Tensor) -> Tensor:
        """The nearest physically possible state."""
        return state

    def image(self, state: Tensor, data: Tensor) -> Tensor:
        """The real image, (batch, 1, height, width), that a state stands for."""
        return state

    def lift(self, image: Tensor, like: Tensor) -> Tensor:
        """The state of a real image, taking what the image lacks (its phase) from another state."""
        return image

    def direct(self, data: Tensor) -> Tensor:
        """The textbook reconstruction, such as filtered back-projection or zero-filling."""
        return self.image(self.adjoint(self.precondition(data)), data)

    def noise(self, data: Tensor, generator: torch.Generator) -> Tensor:
        """Unit white noise on the measured entries."""
        return torch.randn(data.shape, dtype=data.dtype, generator=generator).to(data)

    def deviation(self, data: Tensor) -> Tensor:
        """Each slice's standard deviation over the measured entries, shaped to multiply the data."""
        return data.std(tuple(range(1, data.ndim)), keepdim=True)

    def noise_level(self, data: Tensor) -> Tensor:
        """(batch,): the noise's standard deviation, estimated from the data alone."""
        return torch.zeros(len(data), device=data.device)

    def describe(self, data: Tensor) -> Tensor:
        """(batch, DESCRIPTORS): how noisy and how sparse the data are, and their kind, as numbers near 1."""
        return torch.zeros(len(data), DESCRIPTORS, device=data.device)

    def doubt(self, data: Tensor) -> Tensor:
        """(batch,): how much a network may add to `image`, from 0 where the data alone give the truth, up to 1."""
        return torch.ones(len(data), device=data.device)

    def thinned(self, data: Tensor) -> tuple[Physics, Tensor]:
        """As much of a measurement as it takes to show a slip in it."""
        return self, data

    def noise_share(self, data: Tensor) -> float:
        """How much of one slice's energy is noise."""
        return float(self.noise_level(data).square() * data.count_nonzero() / energy(data).clamp(min=1e-30))

    def misfit(self, residual: Tensor, data: Tensor) -> float:
        """The share of one slice's data that a residual leaves unexplained, beyond noise and a scanner's flaws."""
        return math.sqrt(max(float(energy(residual) / energy(data).clamp(min=1e-30)) - self.noise_share(data), 0))


@dataclass(frozen=True)
class Measurement:
    """A batch of slices' data. An image in real units is `offset + scale * image`, after `crop`.

    `keys` name the slices, for a method that draws random numbers.
    """

    data: Tensor
    physics: Physics
    scale: Tensor
    offset: float = 0.0
    shape: tuple[int, int] | None = None
    keys: tuple[Key, ...] = ()

    def data_step(self, state: Tensor) -> Tensor:
        return self.physics.data_step(state, self.data)

    def with_noise(self, sigma: float, copies: int, generator: torch.Generator) -> Measurement:
        """`copies` of the batch, each with fresh noise of `sigma` times the data's standard deviation."""
        data = torch.cat([self.data] * copies)
        noise = sigma * self.physics.deviation(data) * self.physics.noise(data, generator)
        return replace(self, data=data + noise, scale=self.scale.repeat(copies), keys=self.keys * copies)

    def crop(self, images: Tensor) -> Tensor:
        """Cut images down to the field of view that the user asked for."""
        return images if self.shape is None else centre_crop(images, self.shape)

    def in_units(self, images: Tensor) -> Tensor:
        return self.offset + self.scale.view(-1, 1, 1, 1) * self.crop(images)


def centre_crop[Array: (Tensor, np.ndarray)](images: Array, shape: Sequence[int]) -> Array:
    top, left = (images.shape[-2] - shape[0]) // 2, (images.shape[-1] - shape[1]) // 2
    return images[..., top : top + shape[0], left : left + shape[1]]

"""The contract that every denoiser meets, so that one trainer and one sampler serve them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from uqrecon.physics.measurement import Measurement


@dataclass(frozen=True)
class Encoding:
    """What is computed once for a measurement, whatever the weight set.

    `step` is the state's data step, and `features` are at half resolution.
    """

    measurement: Measurement
    state: Tensor
    step: Tensor
    features: Tensor
    descriptor: Tensor


@dataclass(frozen=True)
class Condition:
    """What is computed once for a weight set. A sample is `mean + scale * residual`."""

    mean: Tensor
    scale: Tensor
    features: Tensor

    def __getitem__(self, slices: slice) -> Condition:
        return Condition(self.mean[slices], self.scale[slices], self.features[slices])


class Denoiser(nn.Module, ABC):
    """A conditional diffusion model of the normalised residual, which it keeps folded by `folding`."""

    folding: int
    feature_channels: int
    predicts_mean: bool
    mixed_precision = True

    @abstractmethod
    def varied(self) -> nn.Module:
        """The part whose weights the hypernetwork generates. `encode` must not use it."""

    @abstractmethod
    def encode(self, measurement: Measurement) -> Encoding: ...

    @abstractmethod
    def condition(self, encoding: Encoding, exact: bool = True) -> Condition:
        """Unless `exact`, rounding may add to the differences between weight sets."""

    @abstractmethod
    def velocity(self, residual: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """v = cos a·ε − sin a·r₀, at one timestep or at one for each residual."""

    def forward(self, task: Callable[[], Any]) -> Any:
        """Run a task, so that one `functional_call` can hold a weight set in place for a whole trajectory."""
        return task()

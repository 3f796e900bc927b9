"""Methods: anything that turns a measurement into an image on that measurement's scale."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor, nn

from uqrecon.errors import InputError
from uqrecon.inference.sampling import Reconstruction, reconstruct
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.model.network import PRESETS, HyperDM, Sampling
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import least_squares, total_variation
from uqrecon.settings import SAMPLER_STEPS
from uqrecon.user_code import fingerprint, name_of, resolve

type Method = Callable[[Measurement], Any]  # an image, or an image and its predicted error


def direct(measurement: Measurement) -> Tensor:
    return measurement.physics.direct(measurement.data)


def tv(measurement: Measurement) -> Tensor:
    """Total variation, with a weight that grows with the noise."""
    noise = measurement.physics.describe(measurement.data)[:, 0].median().expm1().item()
    return total_variation(measurement, 3e-4 * (1 + 2 * noise))


class Sampler:
    """HyperDM as a method. `weight_sets` and `trajectories` override the `preset`;

    It gives `samples` that are its own draws if `sample_kind` is "model"; otherwise the reconstructor makes them.
    """

    def __init__(
        self,
        network: HyperDM,
        checkpoint: Checkpoint | None = None,
        preset: str = "fast",
        weight_sets: int | None = None,
        trajectories: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        samples: int = 0,
        sample_kind: str = "calibrated",
    ) -> None:
        self.network, self.seed, self.samples = network, seed, samples
        steps = steps or (checkpoint.record.sampler_steps if checkpoint else SAMPLER_STEPS)
        self.sampling = Sampling(weight_sets or PRESETS[preset][0], trajectories or PRESETS[preset][1], steps)
        self.draws = samples if sample_kind == "model" else 0
        if self.draws > (drawn := self.sampling.weight_sets * self.sampling.trajectories):
            raise InputError(f"save_samples is {samples}, but only {drawn} are drawn; use a larger preset")

    def drawing(self, sampling: Sampling) -> Self:
        """A copy that draws this many samples, and keeps none."""
        other = copy(self)
        other.sampling, other.samples, other.draws = sampling, 0, 0
        return other

    def __call__(self, measurement: Measurement) -> Reconstruction:
        return reconstruct(self.network, measurement, measurement.keys, self.sampling, self.seed, self.draws)


class OtherMethod:
    """A user's method, or a classical one.

    If it predicts no error of its own, it is taken to be wrong where it differs from HyperDM, or where HyperDM is.
    """

    def __init__(self, method: str | Method) -> None:
        self.method = resolve("method", method, {"direct": direct, "tv": tv})
        if not callable(self.method) or isinstance(self.method, type):
            raise InputError(f"method is {method}; it must be a function of a measurement, or a built network")
        self.name = method if isinstance(method, str) else name_of(method)
        self.digest = self.method.__name__ if self.method in (direct, tv) else fingerprint(self.method)

    def images(self, measurement: Measurement) -> Any:
        if not isinstance(self.method, nn.Module):
            return self.method(measurement)
        modes = [(module, module.training) for module in self.method.modules()]
        try:
            return self.method.to(measurement.data.device).eval()(measurement)
        finally:
            for module, training in modes:
                module.training = training

    def checked(self, values: Any, like: Tensor) -> Tensor:
        shape = tuple(getattr(values, "shape", ()))
        if shape not in (like.shape, like[:, 0].shape):
            found = shape or type(values).__name__
            raise InputError(f"the method {self.name} returned {found}; it must return images of {tuple(like.shape)}")
        images = torch.as_tensor(values).as_subclass(Tensor).reshape(like.shape)
        return (images.abs() if images.is_complex() else images).to(like)

    @torch.no_grad()
    def __call__(self, measurement: Measurement, guide: Sampler) -> Reconstruction:
        output, blank = self.images(measurement), torch.zeros_like(direct(measurement))
        if isinstance(output, tuple) and len(output) == 2:
            image, error = (self.checked(part, blank) for part in output)
            error, state = error.abs() + 1e-3 * error.abs().mean((1, 2, 3), keepdim=True), least_squares(measurement)
        else:
            image, ours = self.checked(output, blank), guide(measurement)
            error, state = torch.hypot(image - ours.mean, ours.predicted_error), ours.state
        return Reconstruction(image, blank, blank, error, blank[:, :0], measurement.physics.lift(image, state))

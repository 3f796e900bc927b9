"""CT: the Radon transform."""

import math

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor

from uqrecon.physics.fbp import convolve, filtered_back_projection, ramp
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.measurement import Physics
from uqrecon.physics.projector import Linear, make_projector
from uqrecon.seeds import torch_rng

STEP_NORM = 1.6


class Radon(Physics):
    """The `Physics` of images (batch, 1, size, size) and sinograms (batch, views, detectors) in pixel lengths."""

    start_steps = 6

    def __init__(self, geometry: Geometry, device: torch.device | str = "cpu") -> None:
        self.geometry = geometry
        self.projector = make_projector(geometry, torch.device(device))
        self.directions = geometry.directions
        # Above this frequency the views no longer overlap, and the full ramp would make the step diverge.
        cap = geometry.pitch * self.directions / (1.2 * math.pi * geometry.size)
        spectrum = geometry.view_weights()[:, None] * np.minimum(ramp(geometry.detectors), cap)
        self.spectrum = torch.as_tensor(spectrum, dtype=torch.float32, device=device)
        self.spectrum *= STEP_NORM / self.step_norm()
        self.lengths = self.forward(torch.ones(1, 1, geometry.size, geometry.size, device=device))
        central = np.argsort(np.abs(geometry.distances[2:-2]))[: max(1, round(geometry.size / 2 / geometry.pitch))]
        self.central = torch.as_tensor(central, device=device)

    def step_norm(self) -> float:
        """‖AᵀWA‖, by power iteration."""
        state = torch.randn(1, 1, self.geometry.size, self.geometry.size, generator=torch_rng("power"))
        state = state.to(self.spectrum.device)
        for _ in range(16):
            state = self.adjoint(self.precondition(self.forward(state / state.norm())))
        return float(state.norm())

    def forward(self, state: Tensor) -> Tensor:
        rays = Linear.apply(state[:, 0], self.projector.project, self.projector.transpose)
        return rays.view(len(state), -1, self.geometry.detectors)

    def adjoint(self, data: Tensor) -> Tensor:
        return Linear.apply(data.flatten(1), self.projector.transpose, self.projector.project)[:, None]

    def precondition(self, data: Tensor) -> Tensor:
        return convolve(data, self.spectrum)

    def penalty(self, state: Tensor) -> Tensor:
        return state.new_zeros(())

    def constrain(self, state: Tensor) -> Tensor:
        return state.clamp(min=0)

    def image(self, state: Tensor, data: Tensor) -> Tensor:
        return state

    def lift(self, image: Tensor, like: Tensor) -> Tensor:
        return image

    def direct(self, data: Tensor) -> Tensor:
        return filtered_back_projection(data, self.geometry)

    def noise(self, data: Tensor, generator: torch.Generator) -> Tensor:
        return torch.randn(data.shape, generator=generator).to(data)

    def deviation(self, data: Tensor) -> Tensor:
        return data.std((1, 2), keepdim=True)

    def noise_level(self, data: Tensor) -> Tensor:
        """From fourth differences along the detector, which anatomy barely reaches, in the middle of the body."""
        median = data.diff(n=4)[..., self.central].abs().flatten(1).median(1).values
        return median * math.sqrt(min(self.geometry.pitch, 1) / 70) / 0.6745  # finer cells average within a pixel

    def describe(self, data: Tensor) -> Tensor:
        noise = torch.log1p(self.noise_level(data) / 0.1)
        sparsity = math.log(max(0.176 * self.geometry.size / self.directions, 0.25))
        fan = float(self.geometry.source is not None)
        return torch.stack([noise, torch.full_like(noise, sparsity), torch.full_like(noise, fan)], 1)


@cached(LRUCache(maxsize=3e9, getsizeof=lambda operator: operator.projector.nbytes))
def radon(geometry: Geometry, device: torch.device) -> Radon:
    """The operator for a geometry, built once."""
    return Radon(geometry, device)

"""CT: the Radon transform."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor
from torch.utils.data import get_worker_info

from uqrecon.devices import card_bytes
from uqrecon.physics.fbp import convolve, filtered_back_projection, ramp
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.linear import Linear
from uqrecon.physics.measurement import Physics
from uqrecon.physics.projector import MATRIX_LIMIT, make_projector
from uqrecon.physics.spectral_norm import lanczos_bound, power_estimate
from uqrecon.seeds import torch_rng

CHECKED_VIEWS = 45


@dataclass(frozen=True)
class Tuning:
    """The operator's choices that a network's weights rely on.

    Attributes:
        step_norm: ‖AᵀWA‖. At 1, no step of up to twice AᵀW(y − Ax), which is all that a stage can take, moves an
            image away from any that fits the data. A larger value holds for sparse views only, and falls to 1 as
            they overlap.
        matrix_limit: Up to this many entries, sparse views use a stored matrix. None takes the faster projector.
        describes_floor: Whether the network is told the noise in the quietest rays, or else the kind of beam.
    """

    step_norm: float = 1.0
    matrix_limit: int | None = None
    describes_floor: bool = True


RELEASED = Tuning(1.6, MATRIX_LIMIT, describes_floor=False)


class Radon(Physics):
    """The `Physics` of images (batch, 1, size, size) and sinograms (batch, views, detectors) in pixel lengths."""

    start_steps = 6

    def __init__(self, geometry: Geometry, device: torch.device | str = "cpu", tuning: Tuning = RELEASED) -> None:
        self.geometry, self.device, self.tuning = geometry, torch.device(device), tuning
        self.density = geometry.density
        self.step_norm = float(np.interp(self.density, [1, 1.4, 2], [tuning.step_norm, min(tuning.step_norm, 1.25), 1]))
        self.projector = make_projector(geometry, self.device, tuning.matrix_limit if self.density <= 1 else None)
        self.overlap = torch.as_tensor(geometry.overlap_weights() ** 0.5, dtype=torch.float32, device=device)
        self.lengths = self.forward(torch.ones(1, 1, geometry.size, geometry.size, device=device))
        central = np.argsort(np.abs(geometry.distances[2:-2]))[: max(1, round(geometry.size / 2 / geometry.pitch))]
        self.central = torch.as_tensor(central, device=device)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Another process builds its own matrices, or has them already."""
        if type(self) is not Radon:
            return super().__reduce_ex__(protocol)
        return radon, (self.geometry, self.device, self.tuning)

    @cached_property
    def spectrum(self) -> Tensor:
        """(views, frequencies): W's ramp filter, scaled to `step_norm`."""
        g = self.geometry
        # Above this frequency the views no longer overlap, or the grid ends.
        cap = g.pitch * min(self.density / (1.2 * math.pi), 0.5)
        spectrum = g.view_weights()[:, None] * np.minimum(ramp(g.detectors), cap)
        unscaled = torch.as_tensor(spectrum, dtype=torch.float32, device=self.device)
        start = torch.randn(1, 1, g.size, g.size, generator=torch_rng("power")).to(self.device)
        norm_of = lanczos_bound if self.step_norm == 1 else power_estimate
        norm = norm_of(lambda state: self.adjoint(self.filter(self.forward(state), unscaled)), start)
        return unscaled * (self.step_norm / norm)

    def filter(self, data: Tensor, spectrum: Tensor) -> Tensor:
        return self.overlap * convolve(self.overlap * data, spectrum)

    def forward(self, state: Tensor) -> Tensor:
        rays = Linear.apply(state[:, 0], self.projector.project, self.projector.transpose)
        return rays.view(len(state), -1, self.geometry.detectors)

    def adjoint(self, data: Tensor) -> Tensor:
        return Linear.apply(data.flatten(1), self.projector.transpose, self.projector.project)[:, None]

    def precondition(self, data: Tensor) -> Tensor:
        return self.filter(data, self.spectrum)

    def constrain(self, state: Tensor) -> Tensor:
        return state.clamp(min=0)

    def direct(self, data: Tensor) -> Tensor:
        return filtered_back_projection(data, self.geometry)

    def noise_level(self, data: Tensor) -> Tensor:
        """From fourth differences along the detector, which anatomy barely reaches, in the middle of the body."""
        median = data.diff(n=4)[..., self.central].abs().flatten(1).median(1).values
        return median * math.sqrt(min(self.geometry.pitch, 1) / 70) / 0.6745  # finer cells average within a pixel

    def noise_floor(self, data: Tensor) -> Tensor:
        """The same in the quietest cells, which see only air: there no fine anatomy can pass for noise."""
        cells = data.diff(n=4).abs().median(1).values.quantile(0.03, 1)
        return cells * math.sqrt(min(self.geometry.pitch, 1) / 70) / 0.6745

    def describe(self, data: Tensor) -> Tensor:
        noise = torch.log1p(self.noise_level(data) / 0.1)
        sparsity = math.log(0.176 / self.density)
        if self.tuning.describes_floor:
            kind, sparsity = torch.log1p(self.noise_floor(data) / 0.003) / 3, max(sparsity, -3)
        else:
            kind, sparsity = torch.full_like(noise, self.geometry.source is not None), max(sparsity, math.log(0.25))
        return torch.stack([noise, torch.full_like(noise, sparsity), kind], 1)

    def thinned(self, data: Tensor) -> tuple[Physics, Tensor]:
        """A few dozen views show a wrong geometry as well as all do, at less cost and without every small flaw."""
        if (views := len(self.geometry.angles)) < 1.5 * CHECKED_VIEWS:
            return self, data
        kept = np.argsort(self.geometry.angles)[np.arange(CHECKED_VIEWS) * views // CHECKED_VIEWS]
        return radon(self.geometry.with_views(kept), self.device, self.tuning), data[:, kept.tolist()]

    def misfit(self, residual: Tensor, data: Tensor) -> float:
        """Stripes and drift are taken out. The ramp filter stresses edges, which a wrong geometry moves, and
        multiplying rays that are a pixel apart cancels most of the noise.
        """
        residual = residual - residual.mean(1, keepdim=True)
        residual, apart = residual - residual.mean(2, keepdim=True), max(1, round(1 / self.geometry.pitch))
        edges = (residual[..., apart:] * self.precondition(residual)[..., :-apart]).sum()
        share = float(edges / (data * self.precondition(data)).sum().clamp(min=1e-30))
        return math.sqrt(max(share - 0.36 * self.noise_share(data), 0))


@cache
def builder(device: torch.device, in_worker: bool) -> Callable[..., Radon]:
    """Workers are many, so each keeps few operators. A large card keeps all that training meets."""
    room = 3e8 if in_worker else max(3e9, (card_bytes(device) or 0) / 5)
    kept: LRUCache[Any, Radon] = LRUCache(room, getsizeof=lambda operator: operator.projector.nbytes)
    return cached(kept)(partial(Radon, device=device))


def radon(geometry: Geometry, device: torch.device, tuning: Tuning = RELEASED) -> Radon:
    """The operator for a geometry, built once."""
    return builder(device, get_worker_info() is not None)(geometry, tuning=tuning)

"""Simulated phase and receive coils, for magnitude images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.sensitivities import unit_maps


def smooth_phase(shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """A unit complex field that winds by a few radians across the image, with weaker detail down to a twelfth of it."""
    phase = 2 * torch.pi * torch.rand(1, generator=generator)
    for knots, radians in ((3, 1.2), (6, 0.4), (12, 0.1)):
        coarse = radians * torch.randn(1, 1, knots, knots, generator=generator)
        phase = phase + F.interpolate(coarse, shape, mode="bicubic", align_corners=True)[0, 0]
    return torch.polar(torch.ones(shape), phase)


def coil_maps(coils: int, shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """(coils, height, width): loops on a ring round the image, with a root sum of squares of 1."""
    turn, jitter, phase = torch.rand(3, coils, 1, 1, generator=generator)
    places = torch.polar(1.2 + 0.4 * jitter, 2 * torch.pi * (torch.arange(coils).view(-1, 1, 1) + turn / 2) / coils)
    rows, columns = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in shape), indexing="ij")
    away = torch.complex(columns, rows) - places
    distance = away.abs()
    return unit_maps(torch.polar((0.4 + distance**2) ** -1.5, 2 * torch.pi * phase + distance)[None])[0]

"""A real sinogram as a measurement."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from uqrecon import limits
from uqrecon.data.sinogram import Sinogram
from uqrecon.errors import InputError
from uqrecon.modalities.base import Sample
from uqrecon.modalities.ct_scenes import WATER
from uqrecon.modalities.ct_simulator import AIR, to_sums
from uqrecon.physics.fbp import filtered_back_projection
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.radon import Tuning, radon


def whole_object(scan: Sinogram, size: int) -> Geometry:
    """The scan's geometry for an image of `size`, on a grid that is widened until it holds the whole object.

    Whatever lay outside the grid would be forced into the image.
    """
    geometry = scan.geometry.on_grid(size)
    widest = min(limits.SIDE, math.sqrt(2) * (geometry.source or math.inf))
    margin = min(math.ceil(scan.radius * size / scan.geometry.size - size / 2), int(widest - size) // 2)
    return replace(geometry, size=size + 2 * max(margin, 0))


def measure_sinogram(scan: Sinogram, rays: Tensor, size: int, views: int | None, tuning: Tuning) -> Sample:
    """With all of its views, or thinned to `views`; a fully sampled scan then has the FBP of all as its truth."""
    geometry, units, truth = whole_object(scan, size), scan.units, None
    water = units.water * scan.pixel * scan.geometry.size / size
    # A smaller image needs fewer views.
    complete = scan.complete or (scan.fills(size) and (views or 0) < geometry.directions)
    if views is not None and (complete or views != geometry.directions):
        if views > geometry.directions or views >= len(geometry.angles):
            state = "" if complete else "isn't fully sampled: it "
            raise InputError(f"{state}has {geometry.directions} distinct views, so it can't be thinned to {views}")
        if complete:
            truth = AIR + WATER / water * filtered_back_projection(rays, geometry)
        kept = geometry.nearest_views(views)
        geometry, rays = geometry.with_views(kept), rays[:, kept]
    physics = radon(geometry, rays.device, tuning)
    low, high = units.of((torch.tensor([0, 1], dtype=torch.float64) - AIR) / WATER * units.water).tolist()
    scale = torch.full((len(rays),), high - low, device=rays.device)
    measurement = Measurement(to_sums(rays, physics, water), physics, scale, low, (size, size))
    return Sample(measurement, truth, "measured" if truth is None else "undersampled")

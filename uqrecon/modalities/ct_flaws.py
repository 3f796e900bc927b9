"""What a real scanner adds to the line integrals of an image. All of it runs on the CPU."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.modalities import ct_range as draw
from uqrecon.physics.fbp import convolve, ramp
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.linogram import LinogramProjector

CPU = torch.device("cpu")


def fine_rays(fine: Tensor, geometry: Geometry, centre_error: float = 0.0) -> np.ndarray:
    """(views, detectors, rays for each cell): sums over a finer image, which no image on the grid quite explains."""
    rays = draw.FINER if geometry.pitch > 0.6 else 1
    shift = centre_error * geometry.spacing
    split = replace(
        geometry, detectors=rays * geometry.detectors, spacing=geometry.spacing / rays, offset=geometry.offset + shift
    )
    sums = LinogramProjector(split.on_grid(fine.shape[-1]), CPU).project(fine[None]) / draw.FINER
    return sums.view(len(geometry.angles), geometry.detectors, rays).double().numpy()


def hardened(sums: np.ndarray, loss: float, longest: float) -> np.ndarray:
    """A long path stops the soft photons first, and so attenuates less than its length says."""
    return np.asarray(sums / (1 + loss * np.maximum(sums, 0) / longest))


@lru_cache(maxsize=8)
def full_scan(size: int) -> tuple[LinogramProjector, int]:
    geometry = Geometry.equiangular(size, 2 * math.ceil(0.6 * size))
    return LinogramProjector(geometry, CPU), geometry.detectors


def cupping(image: Tensor, loss: float, longest: float) -> Tensor:
    """What hardening adds to the image of a full scan. No sinogram can tell that part from the object itself."""
    projector, cells = full_scan(image.shape[-1])
    sums = projector.project(image[None]).view(-1, cells)
    filtered = convolve(torch.as_tensor(hardened(sums.numpy(), loss, longest)) - sums, sums.new_tensor(ramp(cells)))
    return projector.transpose(filtered.reshape(1, -1))[0] * math.pi / len(sums)


def smear(views: np.ndarray, cells: float) -> np.ndarray:
    return np.asarray(scipy.ndimage.gaussian_filter1d(views, cells, mode="nearest")) if cells else views


def detected(integrals: np.ndarray, photons: float, rng: np.random.Generator) -> np.ndarray:
    """From (views, detectors, rays) of line integrals to what the cells report: they add up photons, not logarithms."""
    views, cells, rays = integrals.shape
    peak = max(float(integrals.max()), 1e-3)
    light = (
        smear(np.exp(-integrals).reshape(views, -1), rays * draw.DETECTOR_BLUR(rng)).reshape(integrals.shape).mean(-1)
    )
    counted = light
    if photons:
        noise = smear(rng.poisson(photons * light) / photons - light, draw.CROSSTALK(rng))
        counted = np.maximum(light + noise, 0.5 / photons)
    sinogram = -np.log(counted) + peak * (stripes(views, cells, rng) + drift(views, rng)[:, None])
    sinogram += peak * draw.WHITE_NOISE(rng) * rng.standard_normal(sinogram.shape)
    outliers = rng.integers(sinogram.size, size=rng.integers(1, 8))
    sinogram.flat[outliers] += peak * draw.OUTLIERS(rng) * rng.uniform(-1, 1, len(outliers))
    if draw.CLIPPED_AIR(rng):
        sinogram = np.maximum(sinogram, 0) * (integrals.max(-1) > rng.choice([-np.inf, 0.002 * peak]))
    return np.asarray(sinogram)


def stripes(views: int, cells: int, rng: np.random.Generator) -> np.ndarray:
    """Errors in the cells' gains, which give rings. A few cells are much worse, some only for part of the scan."""
    broad = smear(rng.standard_normal(cells), rng.uniform(1, 8))
    gains = draw.STRIPES(rng) * (rng.random() * rng.standard_normal(cells) + rng.random() * broad / broad.std())
    errors, worst = np.tile(gains, (views, 1)), draw.BAD_CELLS(rng)
    for cell in rng.integers(cells, size=rng.integers(1, 6)):
        first, last = np.sort(rng.integers(-views, 2 * views, 2)).clip(0)
        errors[first:last, cell : cell + rng.integers(1, 3)] += worst * rng.uniform(-1, 1)
    return errors


def drift(views: int, rng: np.random.Generator) -> np.ndarray:
    """The source's brightness against the flat field's: a level, a slow wander and flicker."""
    wander = rng.standard_normal(views).cumsum() / math.sqrt(views)
    changes = 2 * rng.random() * (wander - wander.mean()) + rng.random() * rng.standard_normal(views)
    return np.asarray(draw.AIR_LEVEL(rng) * rng.choice([-1, 1, 1]) + draw.DRIFT(rng) * changes)


def flawed_scan(
    fine: Tensor, geometry: Geometry, attenuation: float, photons: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Sums in pixel lengths, and the image that a full scan with no noise would give.

    Args:
        fine: A square image on a grid `FINER` times the geometry's, with air at 0.
        attenuation: The line integral across one pixel of value 1.
    """
    sums = fine_rays(fine, geometry, draw.CENTRE_ERROR(rng) * rng.choice([-1, 1]))
    truth = F.avg_pool2d(fine[None], draw.FINER)[0]
    if loss := draw.HARDENING(rng):
        longest = max(float(sums.max()), 1e-3)
        # Scanners are calibrated so that a typical path reads true.
        gain = 1 + loss * 0.75
        sums, truth = gain * hardened(sums, loss, longest), gain * (truth + cupping(truth, loss, longest))
    return torch.as_tensor(detected(attenuation * sums, photons, rng) / attenuation, dtype=torch.float32), truth

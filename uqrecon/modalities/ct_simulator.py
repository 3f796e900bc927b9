"""Sinograms from images: the paper's clean ones, and those with what real scanners add. `ct_range` has the numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.modalities import ct_range as draw
from uqrecon.modalities.ct_flaws import fine_rays, flawed_scan
from uqrecon.modalities.ct_scanners import random_scanner
from uqrecon.modalities.ct_scenes import WATER, anatomy_scene, object_scene
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.noise import count_photons
from uqrecon.physics.radon import Radon, Tuning, radon
from uqrecon.seeds import Key, numpy_rng, torch_rng

AIR = 24 / 4096  # the network's zero is −1024 HU


def to_line_integrals(sums: Tensor, physics: Radon, water: float) -> Tensor:
    """From sums of the network's 0…1 image. `water` is its attenuation for each pixel."""
    return water / WATER * (sums - AIR * physics.lengths)


def to_sums(line_integrals: Tensor, physics: Radon, water: float) -> Tensor:
    return WATER / water * line_integrals + AIR * physics.lengths


@dataclass(frozen=True)
class Simulated:
    """Sums in pixel lengths, and the images that they should give, on the network's scale."""

    physics: Radon
    data: Tensor
    truth: Tensor


@dataclass(frozen=True)
class Simulator:
    """Measures square slices on the network's scale. Every draw follows from the slices' keys.

    Attributes:
        water: Water's attenuation for each pixel of the truth.
        training: Whether a broad draw may also change the size and the scene.
    """

    acquisition: Acquisition
    tuning: Tuning
    water: float
    training: bool = False

    def __call__(self, truth: Tensor, detailed: Tensor, keys: Sequence[Key]) -> Simulated:
        """`detailed` is the truth on the scan's own grid, which may be finer."""
        acquisition, size = self.acquisition, truth.shape[-1]
        if acquisition.simulator == "broad":
            geometry = random_scanner(size, numpy_rng(*keys[0], "scanner"), self.training)
        else:
            geometry = Geometry.equiangular(size, acquisition.views, acquisition.geometry == "fan")
        physics = radon(geometry, truth.device, self.tuning)
        if acquisition.simulator == "clean":
            slices = zip(physics.forward(truth).split(1), keys, strict=True)
            data = [self.noisy(sums, physics, self.water, acquisition.photons, key) for sums, key in slices]
            return Simulated(physics, torch.cat(data), truth)
        scans = [self.varied(image[0].cpu() - AIR, physics, key) for image, key in zip(detailed, keys, strict=True)]
        return Simulated(physics, torch.cat([scan.data for scan in scans]), torch.cat([scan.truth for scan in scans]))

    def noisy(self, sums: Tensor, physics: Radon, water: float, photons: float | None, key: Key) -> Tensor:
        generator = torch_rng(*key, "measurement")
        if photons:
            sums = to_sums(count_photons(to_line_integrals(sums, physics, water), photons, generator), physics, water)
        if self.acquisition.noise:
            sums = sums + self.acquisition.noise * physics.deviation(sums) * physics.noise(sums, generator)
        return sums

    def varied(self, image: Tensor, physics: Radon, key: Key) -> Simulated:
        """One slice, whose air is at 0, with a scanner's flaws."""
        rng, geometry = numpy_rng(*key, "flaws"), physics.geometry
        broad, water = self.acquisition.simulator == "broad", self.water
        is_object = broad and self.training and draw.OBJECT(rng)
        if is_object:
            fine = object_scene(geometry.size, rng)
        elif broad and self.training:
            fine = anatomy_scene(image, geometry.size, geometry.field < 0.7 * geometry.size, rng)
        else:
            fine = finer(image, geometry.size)
        truth = AIR + F.avg_pool2d(fine[None, None], draw.FINER).to(physics.device)
        if broad and self.training:
            longest = float(torch.maximum(fine.sum(0), fine.sum(1)).max()) / draw.FINER
            water = WATER * draw.LONGEST_PATH(rng) / max(longest, 1.0)
        if broad and draw.FLAWLESS(rng):
            if is_object or not draw.OWN_PROJECTOR(rng):
                sums = torch.as_tensor(fine_rays(fine, geometry).mean(-1)).to(truth) + AIR * physics.lengths
            else:
                sums = physics.forward(truth)
            return Simulated(physics, self.noisy(sums, physics, water, draw.FLAWLESS_PHOTONS(rng), key), truth)
        photons = draw.PHOTONS(rng) if broad else self.acquisition.photons or draw.QUIET_PHOTONS(rng)
        sums, full = flawed_scan(fine, geometry, water / WATER, photons, rng)
        data = self.noisy(sums.to(physics.device) + AIR * physics.lengths, physics, water, None, key)
        return Simulated(physics, data, AIR + full[None, None].to(physics.device))


def finer(image: Tensor, size: int) -> Tensor:
    """A slice on the finer grid. One that is enlarged to it keeps each pixel's mean."""
    fine = F.interpolate(image[None, None], draw.FINER * size, mode="bicubic", antialias=True)
    if len(image) == size:
        fine += F.interpolate(image - F.avg_pool2d(fine, draw.FINER), scale_factor=draw.FINER)
    return fine[0, 0]

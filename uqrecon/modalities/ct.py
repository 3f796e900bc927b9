"""CT: Hounsfield units, sinograms and chests."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.data.grid import Grid, resize
from uqrecon.data.scan import Batch, Scan, Volume
from uqrecon.data.sinogram import MU_WATER, Sinogram
from uqrecon.errors import InputError
from uqrecon.modalities.base import Modality, Phantom, Reference, Sample
from uqrecon.modalities.lesions import scatter_blobs
from uqrecon.modalities.phantoms import chest_phantom
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.noise import count_photons
from uqrecon.physics.radon import Radon, radon
from uqrecon.seeds import torch_rng

LOWEST, SPAN, HIGHEST = -1024.0, 4096.0, 3071.0


def has_air(image: np.ndarray) -> bool:
    """Whether some of a volume lies near −1000, or is padded below it."""
    middle = np.asarray(image[:: max(1, len(image) // 8)])
    return bool(np.mean(middle < -700) > 0.002 and np.mean((middle < -1100) & (middle > -1900)) < 0.2)


def to_line_integrals(sums: Tensor, physics: Radon, attenuation: float) -> Tensor:
    """From sums of the 0…1 image, whose zero is 24 HU below air. `attenuation` is water's, per pixel."""
    return attenuation / 1000 * (SPAN * sums + (LOWEST + 1000) * physics.lengths)


def to_sums(line_integrals: Tensor, physics: Radon, attenuation: float) -> Tensor:
    return (1000 / attenuation * line_integrals - (LOWEST + 1000) * physics.lengths) / SPAN


def nearest_views(geometry: Geometry, views: int) -> np.ndarray:
    """The measured views that come closest to an equiangular scan."""
    wanted = np.array(Geometry.equiangular(geometry.size, views).angles)[:, None]
    apart = (np.array(geometry.angles) - wanted + geometry.period / 2) % geometry.period - geometry.period / 2
    return np.unique(np.abs(apart).round(6).argmin(1))


class CT(Modality):
    name, direct_name = "ct", "FBP"
    architecture = {"channels": 1}
    settings = ("views", "geometry", "photons", "noise")
    acquisitions = (Acquisition(),)

    def __init__(
        self, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
    ) -> None:
        super().__init__(intensity_range, options)
        self.has_lungs = intensity_range is None
        self.low, self.high = intensity_range or (LOWEST, HIGHEST)
        if not self.low < self.high:
            raise InputError(f"intensity_range {list(intensity_range or ())} must run from low to high")
        self.span = self.score_span = SPAN if intensity_range is None else self.high - self.low
        self.unit = self.score_unit = "HU" if intensity_range is None else "input units"

    def check(self, volume: Volume, asked: Collection[str]) -> list[str]:
        if volume.scan.is_measurement:
            return []
        scan, image = volume.scan, volume.stacks["image"]
        low, high = float(image.min()), float(image.max())
        if self.intensity_range is None and low > -200 and scan.modality is None:
            cause = "8-bit values" if low >= 0 and high <= 255 else "an MRI, or CT stored with an offset"
            raise InputError(
                f"its values run from {low:g} to {high:g}, with no air near −1000, so they aren't HU ({cause}?). "
                "Set modality to mri, or declare an intensity_range"
            )
        if self.intensity_range is not None and (low < self.low - self.span or high > self.high + self.span):
            raise InputError(
                f"its values, {low:g} to {high:g}, lie far outside intensity_range {[self.low, self.high]}"
            )
        notes = []
        if low < self.low:
            notes.append(f"values down to {low:g} were taken as air or padding, and raised to {self.low:g}")
        if high > self.high:
            count = sum(int((part > self.high).sum()) for part in image)
            notes.append(f"{count} voxels, up to {high:g}, were clipped to {self.high:g}")
        return notes

    def truth(self, batch: Batch, grid: Grid) -> Tensor:
        return resize(batch["image"].clamp(self.low, self.high), grid)

    def measure(self, batch: Batch, grid: Grid, acquisition: Acquisition, thin: bool) -> Sample:
        scan, (height, width) = batch["scan"], grid.stack_shape[1:]
        size, truth = max(height, width), None
        if "image" in batch:
            left, top = (size - width) // 2, (size - height) // 2
            margins = left, size - width - left, top, size - height - top
            truth = F.pad((self.truth(batch, grid) - self.low) / self.span, margins)
        if isinstance(scan, Sinogram):
            source = "undersampled" if thin and scan.complete else "measured"
            physics, data = self.read(
                scan, batch["sinogram"], size, acquisition.views if source != "measured" else None
            )
        else:
            assert truth is not None
            source = "simulated"
            physics, data = self.simulate(truth, grid.pixel_spacing, acquisition, batch["keys"])
        scale = torch.full((len(data),), self.span, device=data.device)
        measurement = Measurement(data, physics, scale, self.low, (height, width))
        return Sample(measurement, None if source == "measured" else truth, source)

    def simulate(self, truth: Tensor, pixel: float, acquisition: Acquisition, keys: list[Any]) -> tuple[Radon, Tensor]:
        geometry = Geometry.equiangular(truth.shape[-1], acquisition.views, acquisition.geometry == "fan")
        physics, attenuation, slices = radon(geometry, truth.device), MU_WATER * pixel, []
        for sums, key in zip(physics.forward(truth).split(1), keys, strict=True):
            generator = torch_rng(*key, "measurement")
            if acquisition.photons is not None:
                counted = count_photons(to_line_integrals(sums, physics, attenuation), acquisition.photons, generator)
                sums = to_sums(counted, physics, attenuation)
            if acquisition.noise:
                sums = sums + acquisition.noise * physics.deviation(sums) * physics.noise(sums, generator)
            slices.append(sums)
        return physics, torch.cat(slices)

    def read(self, scan: Sinogram, sinogram: Tensor, size: int, views: int | None) -> tuple[Radon, Tensor]:
        if self.intensity_range is not None:
            raise InputError("a sinogram is reconstructed in HU, but this model has a declared intensity_range")
        geometry = scan.geometry.on_grid(size)
        if views is not None:
            if views >= len(geometry.angles):
                raise InputError(f"has {len(geometry.angles)} views, so it can't be thinned to {views}")
            kept = nearest_views(geometry, views)
            geometry, sinogram = replace(geometry, angles=tuple(geometry.angles[i] for i in kept)), sinogram[:, kept]
        physics = radon(geometry, sinogram.device)
        return physics, to_sums(sinogram, physics, scan.mu_water * scan.pixel * scan.geometry.size / size)

    def observe(self, sample: Sample) -> tuple[str, dict[str, float]]:
        physics = sample.measurement.physics
        assert isinstance(physics, Radon)
        geometry, gaps = physics.geometry, physics.geometry.gaps()[0]
        kind = "parallel beam" if geometry.source is None else "fan beam"
        # Finer cells, or a detector wider than the inscribed circle, take nothing away.
        return kind if self.intensity_range is None else f"{kind}, not in HU", {
            "views": len(gaps),
            "widest gap": max(float(gaps.max() / gaps.mean()), 1.3),
            "pitch": max(geometry.pitch, 1.0),
            "field": min(2 * float(min(-geometry.distances[0], geometry.distances[-1])) / geometry.size, 0.98),
            "noise": float(physics.noise_level(sample.measurement.data).median()),
        }

    def declare(self, acquisition: Acquisition, source: str) -> str:
        noise = [f"{acquisition.photons:g} photons"] if acquisition.photons else []
        noise += [f"noise {acquisition.noise:g}"] if acquisition.noise else []
        return ", ".join([f"{acquisition.views} views", *((noise or ["no noise"]) if source == "simulated" else [])])

    def reference(self, scan: Scan, images: Callable[[], Iterable[np.ndarray]]) -> Reference:
        return Reference(self.low, self.span, -500.0 if self.intensity_range is None else -np.inf)

    def tissues(self, truth: np.ndarray) -> dict[str, np.ndarray]:
        if self.intensity_range is not None:
            return {}
        return {"lung": truth < -500, "soft_tissue": (truth >= -500) & (truth < 200), "bone": truth >= 200}

    def windows(self, reference: Reference) -> dict[str, tuple[float, float]]:
        if self.intensity_range is not None:
            return {"full range": self.intensity_range}
        return {"lung": (-1350.0, 150.0), "soft tissue": (-160.0, 240.0)}

    def phantom(self, size: int, slices: int, rng: np.random.Generator) -> Phantom:
        return chest_phantom(size, slices, rng)

    def vary(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        return scatter_blobs(images, rng) if self.has_lungs else images

    def export(self, sample: Sample, grid: Grid) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        physics, pixel = sample.measurement.physics, grid.pixel_spacing
        assert isinstance(physics, Radon)
        if self.intensity_range is not None:
            raise InputError("a sinogram can only be made from an image in HU")
        geometry, affine = physics.geometry, grid.stack_affine.copy()
        affine[:, 3] -= affine[:, :2] @ [(geometry.size - side) // 2 for side in grid.stack_shape[:0:-1]]
        fixed = {
            "angles": np.array(geometry.angles),
            "detector_spacing": geometry.spacing * pixel,
            "pixel_spacing": pixel,
            "image_size": geometry.size,
            "affine": affine,
        }
        if geometry.source is not None:
            fixed |= {"source_distance": geometry.source * pixel, "detector_distance": geometry.detector * pixel}
        return {"sinogram": to_line_integrals(sample.measurement.data, physics, MU_WATER * pixel).cpu().numpy()}, fixed

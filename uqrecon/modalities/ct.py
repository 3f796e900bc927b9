"""CT: Hounsfield units, sinograms and chests."""

import copy
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from uqrecon.data.attenuation import MU_WATER
from uqrecon.data.grid import Grid, resize
from uqrecon.data.scan import Batch, Scan, Volume
from uqrecon.data.sinogram import Sinogram
from uqrecon.errors import InputError
from uqrecon.modalities.base import Modality, Options, Phantom, Reference, Sample
from uqrecon.modalities.ct_simulator import Simulator, to_line_integrals
from uqrecon.modalities.ct_sinograms import measure_sinogram
from uqrecon.modalities.lesions import scatter_blobs
from uqrecon.modalities.phantoms import chest_phantom
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.radon import RELEASED, Radon, Tuning

LOWEST, SPAN, HIGHEST = -1024.0, 4096.0, 3071.0


def has_air(image: np.ndarray) -> bool:
    """Whether some of a volume lies near −1000, or is padded below it."""
    middle = np.asarray(image[:: max(1, len(image) // 8)])
    odd = (middle < -1100) & (middle > -1900) & (middle > middle.min())  # padding is one value, the lowest
    return bool(np.mean(middle < -700) > 0.002 and np.mean(odd) < 0.2)


def squared(images: Tensor) -> Tensor:
    """Oblong slices, padded with zeros."""
    height, width = images.shape[-2:]
    size = max(height, width)
    left, top = (size - width) // 2, (size - height) // 2
    return F.pad(images, (left, size - width - left, top, size - height - top))


class CTOptions(Options):
    """The operator's `Tuning`."""

    step_norm: float = Field(RELEASED.step_norm, ge=1, lt=2)
    matrix_limit: int | None = Field(RELEASED.matrix_limit, ge=0, le=RELEASED.matrix_limit)
    describes_floor: bool = RELEASED.describes_floor


class CT(Modality):
    name, direct_name = "ct", "FBP"
    architecture = {"channels": 1, "correction_limit": 0.5}
    fresh_options = CTOptions(**asdict(Tuning()))
    settings = ("views", "geometry", "photons", "noise", "simulator")
    acquisitions = (Acquisition(),)
    truncated = False
    misfit_limit = 0.035
    slips = (
        "the angles are wrong (their range, direction, order or end point); a distance or detector_offset is wrong; "
        "a fan beam is called parallel; or the object moved"
    )

    def __init__(
        self, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
    ) -> None:
        super().__init__(intensity_range, options)
        self.tuning = Tuning(**self.options.model_dump())
        self.hounsfield = self.has_lungs = intensity_range is None
        self.low, self.high = intensity_range or (LOWEST, HIGHEST)
        if not self.low < self.high:
            raise InputError(f"intensity_range {list(intensity_range or ())} must run from low to high")
        self.span = self.score_span = SPAN if intensity_range is None else self.high - self.low
        self.unit = self.score_unit = "HU" if intensity_range is None else "input units"

    def suited_to(self, volume: Volume) -> CT:
        scan, suited = volume.scan, copy.copy(self)
        if not isinstance(scan, Sinogram):
            return self
        suited.truncated = scan.truncated
        if not scan.units.hounsfield:
            suited.hounsfield = suited.has_lungs = False
            suited.low, suited.high = 0.0, scan.units.peak
            suited.span = suited.score_span = scan.units.peak
            suited.unit = suited.score_unit = "attenuation (1/mm)"
        return suited

    def training_mix(self, acquisitions: list[Acquisition], asked: Collection[str]) -> list[Acquisition]:
        """A model that has seen only clean data loses on real data. One for stated views keeps more of those."""
        if "simulator" in asked or self.intensity_range is not None:
            return acquisitions
        shares = (5, 3, 2) if {"views", "geometry"} & set(asked) else (3, 0, 7)
        return [
            acquisition.model_copy(update={"simulator": simulator})
            for simulator, share in zip(("clean", "realistic", "broad"), shares, strict=True)
            for acquisition in acquisitions * share
        ]

    def check(self, volume: Volume, asked: Collection[str]) -> list[str]:
        if volume.scan.is_measurement:
            if unused := [name for name in self.settings if name in asked and name != "views"]:
                raise InputError(
                    f"is a measured sinogram, which has no use for {' or '.join(unused)}: that is for simulating one "
                    "from an image. Only views applies, to thin it"
                )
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
        if isinstance(scan := batch["scan"], Sinogram):
            return scan.fbp(batch["sinogram"], grid.stack_shape[1])
        return resize(batch["image"].clamp(self.low, self.high), grid)

    def measure(self, batch: Batch, grid: Grid, acquisition: Acquisition, thin: bool) -> Sample:
        scan, (height, width) = batch["scan"], grid.stack_shape[1:]
        if isinstance(scan, Sinogram):
            if self.intensity_range is not None:
                raise InputError("a sinogram is reconstructed in HU, but this model has a declared intensity_range")
            return measure_sinogram(scan, batch["sinogram"], height, acquisition.views if thin else None, self.tuning)
        truth, detailed = (
            squared((image - self.low) / self.span)
            for image in (self.truth(batch, grid), batch["image"].clamp(self.low, self.high))
        )
        simulator = Simulator(acquisition, self.tuning, MU_WATER * grid.pixel_spacing, bool(batch.get("training")))
        scanned = simulator(truth, detailed, batch["keys"])
        scale = torch.full((len(truth),), self.span, device=truth.device)
        shape = None if simulator.training else (height, width)
        return Sample(Measurement(scanned.data, scanned.physics, scale, self.low, shape), scanned.truth, "simulated")

    def observe(self, sample: Sample) -> tuple[str, dict[str, float]]:
        physics = sample.measurement.physics
        assert isinstance(physics, Radon)
        geometry, gaps = physics.geometry, physics.geometry.gaps()[0]
        kind = "parallel beam" if geometry.source is None else "fan beam"
        kind += ", truncated" if self.truncated else ""
        # Finer cells, or a detector wider than the inscribed circle, take nothing away.
        return kind if self.intensity_range is None else f"{kind}, not in HU", {
            "views": len(gaps),
            "widest gap": max(float(gaps.max() / gaps.mean()), 1.3),
            "pitch": max(geometry.pitch, 1.0),
            "field": min(2 * float(min(-geometry.distances[0], geometry.distances[-1])) / geometry.size, 0.98),
            "noise": float(physics.noise_level(sample.measurement.data).median()),
        }

    def declare(self, acquisition: Acquisition, source: str) -> str:
        if source == "simulated" and acquisition.simulator == "broad":
            return "random scanners, views and noise"
        noise = [f"{acquisition.photons:g} photons"] if acquisition.photons else []
        noise += [f"noise {acquisition.noise:g}"] if acquisition.noise else []
        noise += ["a scanner's flaws"] if acquisition.simulator == "realistic" else []
        return ", ".join([f"{acquisition.views} views", *((noise or ["no noise"]) if source == "simulated" else [])])

    def reference(self, scan: Scan, images: Callable[[], Iterable[np.ndarray]]) -> Reference:
        if self.intensity_range is not None:
            return Reference(self.low, self.span, -np.inf)
        return Reference(self.low, self.span, -500.0 if self.hounsfield else 0.15 * self.span)

    def tissues(self, truth: np.ndarray) -> dict[str, np.ndarray]:
        if not self.hounsfield:
            return {}
        return {"lung": truth < -500, "soft_tissue": (truth >= -500) & (truth < 200), "bone": truth >= 200}

    def windows(self, reference: Reference) -> dict[str, tuple[float, float]]:
        if not self.hounsfield:
            return {"full range": (self.low, self.high)}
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
            "detector_offset": geometry.offset * pixel,
            "affine": affine,
        }
        if geometry.source is not None:
            fixed |= {"source_distance": geometry.source * pixel, "detector_distance": geometry.detector * pixel}
            fixed |= {"detector_shape": "curved"} if geometry.curved else {}
        return {"sinogram": to_line_integrals(sample.measurement.data, physics, MU_WATER * pixel).cpu().numpy()}, fixed

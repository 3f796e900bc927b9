"""MRI: magnitudes in any unit, k-space lines and brains."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.data.grid import Grid, resize
from uqrecon.data.kspace import KSpace
from uqrecon.data.scan import Batch, Scan, Volume
from uqrecon.errors import InputError
from uqrecon.modalities.base import Modality, Phantom, Reference, Sample
from uqrecon.modalities.ct import has_air
from uqrecon.modalities.phantoms import brain_phantom
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.coils import coil_maps, smooth_phase
from uqrecon.physics.fourier import (
    Fourier,
    centre_reach,
    centred_fft,
    centred_ifft,
    estimate_sensitivities,
    root_sum_of_squares,
    unit_maps,
)
from uqrecon.physics.masks import line_mask
from uqrecon.physics.measurement import Measurement, centre_crop
from uqrecon.seeds import torch_rng

BRIGHT = 0.5  # where the zero-filled image's 99th percentile lands on the network's scale


def coil_images(batch: Batch) -> Tensor:
    """A k-space batch's coil images. Every readout is whole, so its oversampling can be cut off at once."""
    kspace = batch["kspace"]
    return centred_ifft(centre_crop(centred_ifft(kspace, (-2,)), (batch["scan"].size[0], kspace.shape[-1])), (-1,))


def receive(image: Tensor, acquisition: Acquisition, generator: torch.Generator) -> Tensor:
    """(coils, rows, columns): a magnitude image given a phase, seen by coils, with noise."""
    shape = image.shape[-2], image.shape[-1]
    field = smooth_phase(shape, generator) * (
        coil_maps(acquisition.coils, shape, generator) if acquisition.coils > 1 else 1
    )
    noise = torch.randn(acquisition.coils, *shape, dtype=torch.complex64, generator=generator).to(image.device)
    deviation = (image.double().square().mean() / acquisition.coils).sqrt().float()
    return image * field.to(image.device) + acquisition.noise * deviation * noise


class MRI(Modality):
    name, direct_name = "mri", "zero-filled"
    unit, score_unit, score_span = "input units", "% of the maximum", 100.0
    architecture = {"channels": 2}
    settings = ("acceleration", "center_fraction", "mask", "coils", "noise")
    acquisitions = tuple(Acquisition(acceleration=r, coils=c, noise=0.01) for c in (1, 8) for r in (4, 8))

    def __init__(
        self, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
    ) -> None:
        super().__init__(intensity_range, options)
        if intensity_range is not None:
            raise InputError("intensity_range is for CT; MRI is scaled from its measurement")

    def check(self, volume: Volume, asked: Collection[str]) -> list[str]:
        if volume.scan.is_measurement:
            return []
        image = volume.stacks["image"]
        low = float(image.min())
        if has_air(image):
            raise InputError("has air near −1000, so it is CT, but the model or the modality setting is MRI")
        if low < -0.1 * float(image.max()):
            raise InputError(f"has values down to {low:g}; give the magnitude image, not a normalised or phase one")
        return [f"negative values, down to {low:g}, were clipped to 0"] if low < 0 else []

    def truth(self, batch: Batch, grid: Grid) -> Tensor:
        if "kspace" in batch:
            return centre_crop(root_sum_of_squares(coil_images(batch)), batch["scan"].size)
        return resize(batch["image"].clamp(min=0), grid)

    def measure(self, batch: Batch, grid: Grid, acquisition: Acquisition, thin: bool) -> Sample:
        scan, keys, truth = batch["scan"], batch["keys"], None
        if isinstance(scan, KSpace):
            if grid.shape != scan.grid.shape:
                raise InputError("k-space fixes the image's size, so image_size can't be used with it")
            source, coils, acquired = "undersampled" if scan.complete else "measured", coil_images(batch), scan.acquired
            truth = root_sum_of_squares(coils) if scan.complete else None
        else:
            source, truth = "simulated", self.truth(batch, grid)
            received = zip(truth, keys, strict=True)
            coils = torch.stack(
                [receive(image, acquisition, torch_rng(*key, "measurement")) for image, key in received]
            )
            acquired = np.ones(coils.shape[-1], dtype=bool)
        masks = [
            scan.mask if truth is None else line_mask(len(acquired), acquisition, tuple(map(ord, name)))
            for name, _ in keys
        ]
        lines = torch.as_tensor(np.stack(masks) & acquired, device=coils.device)
        data = torch.fft.fft(coils, norm="ortho") * torch.fft.ifftshift(lines, -1)[:, None, None]

        filled = torch.fft.ifft(data, norm="ortho")
        direct = root_sum_of_squares(filled)[..., ::2, ::2].flatten(1)
        scale = torch.maximum(direct.quantile(0.99, dim=1), 0.05 * direct.amax(1)) / BRIGHT * data.flatten(1).any(1)
        divisor = torch.where(scale > 0, scale, 1).view(-1, 1, 1, 1)
        if "sensitivities" in batch:
            maps = centre_crop(batch["sensitivities"], coils.shape[-2:])
            maps = unit_maps(maps / maps.abs().amax().clamp(min=1e-30))
            # Given maps lack the image's own smooth phase, which the estimated ones carry and the network expects.
            maps = maps * estimate_sensitivities((filled / divisor * maps.conj()).sum(1, keepdim=True), lines)
        else:
            maps = estimate_sensitivities(filled / divisor, lines)
        # Padded lines are zero in the target too, so they count as measured.
        physics = Fourier(lines | torch.as_tensor(~acquired, device=lines.device), maps)
        measurement = Measurement(data / divisor, physics, scale, 0.0, (grid.stack_shape[1], grid.stack_shape[2]))
        return Sample(measurement, None if truth is None else truth / divisor, source)

    def observe(self, sample: Sample) -> tuple[str, dict[str, float]]:
        physics, data = sample.measurement.physics, sample.measurement.data
        assert isinstance(physics, Fourier)
        known, lines = physics.lines[0], torch.fft.fftshift(data[0].flatten(0, 1).any(0))
        padded = int((known & ~lines).sum()) if lines.any() else 0
        return "one coil" if data.shape[1] == 1 else "several coils", {
            "acceleration": (len(known) - padded) / (int(known.sum()) - padded),
            "centre": 2 * int(centre_reach(physics.lines)[0]) / len(known),
            "noise": float(physics.noise_level(data).median()),
        }

    def declare(self, acquisition: Acquisition, source: str) -> str:
        mask = f"{acquisition.acceleration:g}× {acquisition.mask}, centre {acquisition.centre:g}"
        coils = f", {acquisition.coils} coils" if acquisition.coils > 1 else ""
        return f"{mask}{coils}, noise {acquisition.noise:g}" if source == "simulated" else mask

    def reference(self, scan: Scan, images: Callable[[], Iterable[np.ndarray]]) -> Reference:
        window, (slices, height, width) = None, scan.grid.stack_shape
        if isinstance(scan, KSpace) and scan.fastmri:
            window = min(height, width), width  # fastMRI's scorer looks at a square
        top, values, stride = 0.0, [], 1 + slices * height * width // 2**24
        for image in images():
            top = max(top, float(centre_crop(image, window or image.shape).max()))
            values.append(image.ravel()[::stride].copy())
        return Reference(0.0, top or 1.0, 0.1 * float(np.percentile(np.concatenate(values), 99)), window)

    def windows(self, reference: Reference) -> dict[str, tuple[float, float]]:
        return {"magnitude": (0.0, min(reference.span, 12 * reference.body_above) or reference.span)}

    def phantom(self, size: int, slices: int, rng: np.random.Generator) -> Phantom:
        return brain_phantom(size, slices, rng)

    def vary(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Another contrast curve, and a bias field."""
        coarse = torch.as_tensor(rng.normal(0, 0.2, (len(images), 1, 3, 3)), dtype=images.dtype)
        bias = F.interpolate(coarse, images.shape[-2:], mode="bicubic", align_corners=True).exp()
        return (images.clamp(min=0) / images.amax().clamp(min=1e-30)) ** float(np.exp(rng.normal(0, 0.12))) * bias

    def export(self, sample: Sample, grid: Grid) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        measurement, physics = sample.measurement, sample.measurement.physics
        assert isinstance(physics, Fourier)
        coils = torch.fft.ifft(measurement.data * measurement.scale.view(-1, 1, 1, 1), norm="ortho")
        fixed = {
            "mask": physics.lines[0].cpu().numpy(),
            "pixel_spacing": grid.millimetres * np.linalg.norm(grid.stack_affine[:3, 1::-1], axis=0),
            "affine": grid.stack_affine,
        }
        return {"kspace": (centred_fft(coils) * physics.lines[0]).squeeze(1).cpu().numpy()}, fixed

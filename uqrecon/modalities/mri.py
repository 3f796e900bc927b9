"""MRI: magnitudes in any unit, k-space and brains."""

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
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
from uqrecon.modalities.mri_physics import MRIOptions, Received, coil_images, divisor, measure, received_by
from uqrecon.modalities.mri_simulator import simulate, stated_masks
from uqrecon.modalities.phantoms import brain_phantom
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.fourier import centred_fft, root_sum_of_squares
from uqrecon.physics.measurement import centre_crop
from uqrecon.physics.sensitivities import centre_reach
from uqrecon.seeds import Key, numpy_rng


@dataclass(frozen=True)
class MRISample(Sample):
    """It also keeps the coils as they were, before any compression."""

    received: Received


def training_rows(received: Received, keys: Sequence[Key], pixels: int) -> slice:
    """Some readout rows, if the mask makes each a problem of its own. The ends are mostly air, and drawn less."""
    height, width = received.coils.shape[-2:]
    count = max(32, pixels // width // 8 * 8)
    if received.mask.shape[1] > 1 or count >= height:
        return slice(None)
    middle = numpy_rng(*keys[0], "rows").integers(height // 8, height - height // 8)
    first = int(np.clip(middle - count // 2, 0, height - count))
    return slice(first, first + count)


class MRI(Modality):
    name, direct_name = "mri", "zero-filled"
    unit, score_unit, score_span = "input units", "% of the maximum", 100.0
    options: MRIOptions
    fresh_options = MRIOptions(
        coil_maps="espirit",
        virtual_coils=12,
        padding="unknown",
        start_steps=10,
        penalty=(0.005, 0.005),
        step_order=4,
        counts_coils=True,
        never_negative=True,
        noise_from_weak_coils=True,
        training_pixels=64 * 256,
    )
    slips = (
        "the axes are in another order; the sensitivities or the mask belong to another scan; "
        "or the lines aren't from one Cartesian image"
    )
    settings = ("acceleration", "center_fraction", "mask", "coils", "noise", "simulator")
    acquisitions = tuple(Acquisition(acceleration=r, coils=c, noise=0.01) for c in (1, 8) for r in (4, 8))

    def __init__(
        self, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
    ) -> None:
        super().__init__(intensity_range, options)
        self.architecture = {"channels": self.options.channels, "correction_limit": 0.5, "finishing": True}
        if intensity_range is not None:
            raise InputError("intensity_range is for CT; MRI is scaled from its measurement")

    def suited_to(self, volume: Volume) -> MRI:
        """Coil maps of our own estimate leave more unexplained, through no fault of the scan."""
        suited = copy.copy(self)
        maps_are_given = isinstance(volume.scan, KSpace) and "sensitivities" in volume.scan.extras
        suited.misfit_limit = 0.3 if maps_are_given else 0.5
        return suited

    def training_mix(self, acquisitions: list[Acquisition], asked: Collection[str]) -> list[Acquisition]:
        """Mostly the broad simulator, since a model that knows only clean scans fails on real ones."""
        if "simulator" in asked:
            return acquisitions
        simulators = ["clean", "realistic"] + ["broad"] * (2 if asked else 8)
        return [one.model_copy(update={"simulator": name}) for one in acquisitions for name in simulators]

    def check(self, volume: Volume, asked: Collection[str]) -> list[str]:
        if volume.scan.is_measurement:
            usable = ("acceleration", "center_fraction", "mask") if volume.scan.complete else ()
            if unused := [name for name in self.settings if name in asked and name not in usable]:
                state = "a measurement" if volume.scan.complete else "already undersampled"
                raise InputError(f"this k-space is {state}, so {' and '.join(unused)} can't be set for it")
            return []
        image = volume.stacks["image"]
        low = float(image.min())
        # A phase image is negative too, but CT has nothing under air except one padding value.
        under_air = np.mean(image < -1100) - np.mean(image == low)
        if volume.scan.modality != "mri" and has_air(image) and under_air < 0.02:
            raise InputError("has air near −1000, so it is CT, but the model or the modality setting is MRI")
        if low < -0.1 * float(image.max()):
            raise InputError(f"has values down to {low:g}; give the magnitude image, not a normalised or phase one")
        return [f"negative values, down to {low:g}, were clipped to 0"] if low < 0 else []

    def truth(self, batch: Batch, grid: Grid) -> Tensor:
        if "kspace" in batch:
            return centre_crop(root_sum_of_squares(coil_images(batch["kspace"], batch["scan"])), batch["scan"].size)
        return resize(batch["image"].clamp(min=0), grid)

    def measure(self, batch: Batch, grid: Grid, acquisition: Acquisition, thin: bool) -> Sample:
        scan, keys, training, truth = batch["scan"], batch["keys"], batch.get("training", False), None
        if isinstance(scan, KSpace):
            if grid.shape != scan.grid.shape:
                raise InputError("k-space fixes the image's size, so image_size can't be used with it")
            source, received = "measured", received_by(batch)
            if scan.complete:
                source, truth = "undersampled", root_sum_of_squares(received.coils)
                lines = stated_masks(truth.shape[-1], acquisition, keys).to(truth.device)
                received = replace(received, mask=received.mask & lines)
        else:
            source, truth = "simulated", self.truth(batch, grid)
            received = simulate(truth, keys, acquisition, training)
            if acquisition.simulator != "clean":  # as for a real scan, the truth is the fully sampled image
                truth = root_sum_of_squares(received.coils)
        pixels = self.options.training_pixels
        rows = training_rows(received, keys, pixels) if training and pixels else slice(None)
        measurement = measure(received, self.options, rows)
        if not training:
            measurement = replace(measurement, shape=(grid.stack_shape[1], grid.stack_shape[2]))
        truth = None if truth is None else truth[:, :, rows] / divisor(measurement.scale)
        return MRISample(measurement, truth, source, received)

    def observe(self, sample: Sample) -> tuple[str, dict[str, float]]:
        assert isinstance(sample, MRISample)
        measurement, mask, band = sample.measurement, sample.received.mask[:1], sample.received.band[:1]
        return "one coil" if measurement.data.shape[1] == 1 else "several coils", {
            "acceleration": int(band.sum()) / int(mask.sum()),
            "centre": 2 * int(centre_reach(mask | ~band)) / mask.shape[-1],
            "noise": float(measurement.physics.noise_level(measurement.data).median()),
        }

    def declare(self, acquisition: Acquisition, source: str) -> str:
        mask = f"{acquisition.acceleration:g}× {acquisition.mask}, centre {acquisition.centre:g}"
        if source != "simulated":
            return mask
        if acquisition.simulator == "broad":
            return "masks, coils and noise drawn from the simulator's whole range"
        coils = f", {acquisition.coils} coils" if acquisition.coils > 1 else ""
        flaws = ", with a scanner's flaws" if acquisition.simulator == "realistic" else ""
        return f"{mask}{coils}, noise {acquisition.noise:g}{flaws}"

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
        assert isinstance(sample, MRISample)
        received = sample.received
        stacks = {"kspace": centred_fft(received.coils) * received.mask[:, None]}
        if received.maps is not None:
            stacks["sensitivities"] = received.maps
        fixed = {
            "mask": received.mask[0].squeeze(0).cpu().numpy(),
            "acquired": received.band[0].squeeze(0).cpu().numpy(),
            "pixel_spacing": grid.millimetres * np.linalg.norm(grid.stack_affine[:3, 1::-1], axis=0),
            "affine": grid.stack_affine,
        }
        return {key: stack.squeeze(1).cpu().numpy() for key, stack in stacks.items()}, fixed

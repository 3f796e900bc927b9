"""Simulated MRI scans of magnitude images: "clean", "realistic" or "broad", as `Acquisition.simulator` says."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqrecon.modalities.mri_anatomy import other_body
from uqrecon.modalities.mri_draws import log_uniform, one_of
from uqrecon.modalities.mri_flaws import excited, folded, line_gains, scanner_coils, scanner_noise
from uqrecon.modalities.mri_physics import Received
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.coils import coil_maps, smooth_phase
from uqrecon.physics.fourier import Sampler, power
from uqrecon.physics.masks import line_mask, middle, point_mask, random_lines, regular_lines
from uqrecon.seeds import Key, numpy_rng, torch_rng

# The range of "broad". A dict gives each value's weight, and a pair the ends of a log-uniform draw.
COILS = {1: 38, 2: 7, 3: 3, 4: 10, 6: 8, 8: 18, 12: 8, 16: 6, 24: 1, 32: 1}
NOISE = (0.005, 0.5)
MASKS = {"random": 46, "regular": 34, "dense centre": 8, "points": 8, "no centre": 4}
ACCELERATIONS = {(1.0, 2.0): 4, (2.0, 3.5): 24, (3.5, 4.5): 52, (4.5, 10.0): 20}
REGULAR_STEPS = {2: 22, 3: 36, 4: 32, 5: 4, 6: 4, 8: 2}
PARTIAL_FOURIER, ASYMMETRIC_ECHO, PADDED = 0.12, 0.05, 0.18  # the share of draws that have each
# In training only:
SIZES = {(64, 128): 22, (128, 256): 48, (256, 384): 26, (384, 640): 4}
FOLDED = 0.12


@dataclass(frozen=True)
class Protocol:
    """What the slices of a batch share. `kind` is a key of `MASKS`, or None for the acquisition's own mask."""

    shape: tuple[int, int]
    coils: int
    kind: str | None = None
    asymmetric_echo: bool = False


def simulate(images: Tensor, keys: Sequence[Key], acquisition: Acquisition, training: bool) -> Received:
    """Scans of (batch, 1, rows, columns) magnitudes, as a function of the keys."""
    if acquisition.simulator == "clean":
        coils = torch.stack([clean_coils(image, acquisition, key) for image, key in zip(images, keys, strict=True)])
        mask = stated_masks(images.shape[-1], acquisition, keys).to(images.device)
        return Received(coils, mask, torch.ones_like(mask))
    protocol = Protocol((images.shape[2], images.shape[3]), acquisition.coils)
    if acquisition.simulator == "broad":
        protocol = draw_protocol(protocol.shape, training, numpy_rng(*keys[0], "protocol"))
    scans = [
        scan(image[0].cpu(), key, protocol, acquisition, training) for image, key in zip(images, keys, strict=True)
    ]
    coils, mask, band, maps = (torch.stack(parts).to(images.device) for parts in zip(*scans, strict=True))
    return Received(coils, mask, band, maps if protocol.kind == "no centre" else None)


def stated_masks(lines: int, acquisition: Acquisition, keys: Sequence[Key]) -> Tensor:
    """(batch, 1, lines). The slices of one scan share a mask, as in fastMRI."""
    masks = [line_mask(lines, acquisition, tuple(map(ord, str(key[0])))) for key in keys]
    return torch.from_numpy(np.stack(masks))[:, None]


def clean_coils(image: Tensor, acquisition: Acquisition, key: Key) -> Tensor:
    """(coils, rows, columns): a smooth phase, an ideal ring of coils and white noise."""
    shape, generator = (image.shape[-2], image.shape[-1]), torch_rng(*key, "measurement")
    field = smooth_phase(shape, generator)
    if acquisition.coils > 1:
        field = field * coil_maps(acquisition.coils, shape, generator)
    noise = torch.randn(acquisition.coils, *shape, dtype=torch.complex64, generator=generator).to(image.device)
    deviation = (image.double().square().mean() / acquisition.coils).sqrt().float()
    return image * field.to(image.device) + acquisition.noise * deviation * noise


def draw_protocol(shape: tuple[int, int], training: bool, rng: np.random.Generator) -> Protocol:
    coils, kind, asymmetric_echo = one_of(rng, COILS), one_of(rng, MASKS), rng.random() < ASYMMETRIC_ECHO
    if kind == "no centre":
        coils = max(coils, 6)
    if training:
        width = min(log_uniform(rng, *one_of(rng, SIZES)), 1.5 * max(shape))
        height = min(width * log_uniform(rng, 0.8, 1.4), 320)
        if kind == "points" or asymmetric_echo:  # these can't be cut into rows, so they are kept small
            width, height = min(width, 160), min(height, 128)
        # Sides with small factors only keep the FFTs fast.
        shape = max(16, round(height / 16) * 16), max(16, round(width / 16) * 16)
    return Protocol(shape, coils, kind, asymmetric_echo)


def scan(image: Tensor, key: Key, protocol: Protocol, acquisition: Acquisition, training: bool) -> tuple[Tensor, ...]:
    """One slice's coil images, mask, band and true coil maps."""
    rng, (height, width) = numpy_rng(*key, "scanner"), protocol.shape
    shape, noise = protocol.shape, acquisition.noise
    mask, band = np.ones((2, 1, width), dtype=bool)
    readout = np.ones((height, 1), dtype=bool)
    if protocol.kind is None:
        mask = stated_masks(width, acquisition, [key])[0].numpy()
    else:
        noise = log_uniform(rng, *NOISE)
        if rng.random() < PADDED:
            band = middle(width, round(width * rng.uniform(0.5, 0.97)))[None]
            readout = middle(height, round(height * rng.uniform(0.5, 1)) if rng.random() < 0.3 else height)[:, None]
        mask = draw_mask(protocol, int(band.sum()), rng) & band
        if training:
            if rng.random() < FOLDED and protocol.kind != "no centre":
                shape = height, round(width * rng.uniform(1.1, 1.5))
            image = other_body(image, shape, rng)

    maps = scanner_coils(protocol.coils, shape, rng)
    coils = folded(maps * excited(image, shape, rng), width)
    deviation = (power(coils).double().mean() / protocol.coils).sqrt().float()
    coils = filtered(coils, line_gains(width, rng)[None]) + noise * deviation * scanner_noise(coils.shape, rng)
    coils = filtered(coils, torch.from_numpy(band if readout.all() else band & readout))
    return coils, torch.from_numpy(mask), torch.from_numpy(np.broadcast_to(band, mask.shape).copy()), maps[..., :width]


def filtered(coils: Tensor, gains: Tensor) -> Tensor:
    """Coil images whose k-space is multiplied by centred (1 or readout, phase) gains."""
    if (gains == 1).all():
        return coils
    sampler = Sampler(gains[None])
    return sampler.invert(sampler.sample(coils[None]))[0]


def draw_mask(protocol: Protocol, band: int, rng: np.random.Generator) -> np.ndarray:
    """(1 or readout, phase), for a scan whose middle `band` lines aren't padding."""
    height, width = protocol.shape
    acceleration = log_uniform(rng, *one_of(rng, ACCELERATIONS))
    centre = max(
        3, round(width * min(0.08, 0.32 / acceleration) * (1 if rng.random() < 0.6 else rng.uniform(0.7, 1.6)))
    )
    if protocol.kind == "points":
        mask = point_mask(protocol.shape, 1.5 * acceleration, min(int(rng.integers(12, 29)), width // 3), rng)
    elif protocol.kind == "no centre":
        mask = regular_lines(width, int(rng.integers(2, 5)), 0, rng)[None]
    elif protocol.kind == "regular":
        centre = centre if rng.random() < 0.4 else min(int(rng.choice([16, 24, 24, 24, 32])), round(0.4 * width))
        step = one_of(rng, REGULAR_STEPS) * (1 if rng.random() < 0.85 else rng.uniform(1, 1.35))
        mask = regular_lines(width, step, centre, rng)[None]
    else:
        falloff = rng.uniform(0.5, 3) if protocol.kind == "dense centre" else 0
        mask = random_lines(width, acceleration, centre, falloff, rng)[None]
    if rng.random() < PARTIAL_FOURIER:
        mask = (mask if rng.random() < 0.75 else np.ones_like(mask)) & one_sided(width, band, rng)
    if protocol.asymmetric_echo:
        mask = mask & one_sided(height, height, rng)[:, None]
    return mask


def one_sided(length: int, band: int, rng: np.random.Generator) -> np.ndarray:
    """From 5/8 to 7/8 of the band, from either end."""
    return (np.arange(length) - length // 2) * rng.choice([-1, 1]) <= band * rng.uniform(0.125, 0.375)

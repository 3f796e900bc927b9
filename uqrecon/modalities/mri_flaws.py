"""What a scanner adds to a magnitude image: phase, real coils, folding, unsteadiness and noise. All on the CPU."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.modalities.mri_draws import curve, field, log_uniform, normal, places
from uqrecon.physics.fourier import centred_fft, centred_ifft, root_sum_of_squares
from uqrecon.physics.measurement import centre_crop
from uqrecon.physics.sensitivities import resized

COIL_GRID = 32


def rough_phase(image: Tensor, rng: np.random.Generator) -> Tensor:
    """In radians: from a spin echo's, which is nearly flat, to a gradient echo's, which wraps many times."""
    shape, roughness = image.shape, log_uniform(rng, 0.05, 6)
    rows, columns = places(shape)
    detail = sum(size * field(shape, knots, rng) for knots, size in ((4, 1), (8, 0.35), (18, 0.08), (40, 0.02)))
    off_centre = rng.uniform(-2.5, 2.5) * rows + rng.normal(0, 0.5) * columns  # the echo's offset, in samples
    phase = rng.uniform(0, 7) + rng.uniform(0.3, 1.2) * field(shape, 3, rng) + roughness * detail + math.pi * off_centre
    for _ in range(rng.integers(1, 5) if rng.random() < 0.3 else 0):  # air or metal bends the field nearby
        (row, column), radius = rng.uniform(-0.7, 0.7, 2), log_uniform(rng, 0.04, 0.25)
        phase = phase + rng.normal(0, 4) / (1 + ((rows - row) ** 2 + (columns - column) ** 2) / radius**2) ** 1.5
    if rng.random() < 0.45:  # fat and water differ
        smoothed = F.avg_pool2d(image[None], 3, 1, 1)[0] / image.flatten()[::7].quantile(0.99).clamp(min=1e-30)
        phase = phase + log_uniform(rng, 0.1, 2) * curve(smoothed, rng.standard_normal(5))
    return phase


def scanner_coils(coils: int, shape: Sequence[int], rng: np.random.Generator) -> Tensor:
    """(coils, rows, columns): loops round the body, or on two sides or one, in and out of the slice's plane."""
    arcs, arc = ((1, 2 * math.pi), (1, 2 * math.pi), (2, 2.0), (1, 3.5))[rng.integers(4)]
    index = np.arange(coils)
    angles = rng.uniform(0, 7) + math.pi * (index % arcs) + arc * (index + rng.normal(0, 0.25, coils)) / coils
    centres = rng.uniform(0.8, 1.4) * rng.uniform(0.9, 1.1, coils) * np.exp(1j * angles)
    heights = rng.uniform(0, 0.7) * normal(rng, coils, 1, 1)
    rows, columns = places((COIL_GRID, COIL_GRID))
    away = columns + 1j * rows - torch.tensor(centres, dtype=torch.complex64).view(-1, 1, 1)
    distance = (away.abs() ** 2 + heights**2 + rng.uniform(0.3, 0.8) ** 2).sqrt()
    # A loop's field turns about it, and falls with the cube of the distance.
    turning = torch.lerp(torch.ones_like(away), away / distance, rng.uniform(0, 1))
    uneven = torch.complex(*field(away.shape[1:], 4, rng, 2, coils)) * rng.uniform(0.05, 0.35)
    delay = rng.uniform(0, 2.5) * distance + 7 * normal(rng, coils, 1, 1)
    maps = turning * distance**-3 * (uneven + 1j * delay).exp()
    # Some scanners even out the coils' shading, and a single coil is often one round the whole body.
    shading = rng.uniform(0, 0.9) if rng.random() < (0.7 if coils > 1 else 0.4) else 0
    maps = maps * root_sum_of_squares(maps) ** (shading - 1)
    return resized(maps / root_sum_of_squares(maps).mean(), shape)


def excited(image: Tensor, shape: Sequence[int], rng: np.random.Generator) -> Tensor:
    """The complex image on a grid of `shape`. A finer image is cut in k-space, so it rings as a real one does."""
    spins = torch.polar(image, rough_phase(image, rng))
    if spins.shape == tuple(shape):
        return spins
    top, left = (fine // 2 - side // 2 for fine, side in zip(spins.shape, shape, strict=True))
    return centred_ifft(centred_fft(spins)[top : top + shape[0], left : left + shape[1]])


def folded(coils: Tensor, width: int) -> Tensor:
    """What lies outside a field of view `width` pixels wide comes back in on the other side."""
    left = (coils.shape[-1] - width) // 2
    inside, right = centre_crop(coils, (coils.shape[-2], width)).clone(), coils.shape[-1] - width - left
    inside[..., width - left :] += coils[..., :left]
    inside[..., :right] += coils[..., left + width :]
    return inside


def scanner_noise(shape: Sequence[int], rng: np.random.Generator) -> Tensor:
    """Noise of unit mean power, unequal and shared between coils, and sometimes fading at the readout's ends."""
    coils = shape[0]
    noise = torch.randn(
        *shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(int(rng.integers(2**62)))
    )
    mix = torch.eye(coils) + rng.uniform(0, 0.8) / (2 * coils) ** 0.5 * torch.complex(*normal(rng, 2, coils, coils))
    mix = mix * (rng.uniform(0, 0.25) * normal(rng, coils, 1)).exp()
    noise = ((mix * coils**0.5 / mix.norm()) @ noise.flatten(1)).view(*shape)
    if rng.random() < 0.2:
        noise = noise * (1 - rng.uniform(0.2, 0.6) * places(shape[1:])[0].abs() ** rng.uniform(2, 8))
    return noise


def line_gains(lines: int, rng: np.random.Generator) -> Tensor:
    """Each centred line's complex gain: small movements and drift, and the decay along an echo train."""
    gains = torch.ones(lines, dtype=torch.complex64)
    if rng.random() < 0.2:
        gains = gains * (log_uniform(rng, 0.005, 0.06) * torch.complex(*normal(rng, 2, lines))).exp()
    if rng.random() < 0.15:
        place = torch.linspace(-1, 1, lines)
        gains = gains * (-rng.uniform(0, 1) * (place if rng.random() < 0.5 else place.abs())).exp()
    return gains

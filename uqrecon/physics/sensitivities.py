"""Coil maps from the centre of k-space, and coil compression."""

from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.fourier import root_sum_of_squares


def unit_maps(maps: Tensor) -> Tensor:
    """Coil maps scaled to a root sum of squares of 1; uniform where no coil sees anything."""
    norm = root_sum_of_squares(maps)
    return torch.where(norm > 1e-12, maps * (1 / norm), maps.shape[-3] ** -0.5)


def resized(maps: Tensor, shape: Sequence[int]) -> Tensor:
    """Maps on another grid over the same field of view, by bicubic interpolation."""
    if maps.shape[-2:] == tuple(shape):
        return maps
    down, across = (interpolation(old, new).to(maps) for old, new in zip(maps.shape[-2:], shape, strict=True))
    return down @ maps @ across.T


@lru_cache(64)
def interpolation(old: int, new: int) -> Tensor:
    """(new, old). Two products with such matrices are much faster than interpolating each coil."""
    return F.interpolate(torch.eye(old)[None, None], (new, old), mode="bicubic", align_corners=True)[0, 0]


def offsets(length: int, device: torch.device) -> Tensor:
    return torch.arange(length, device=device) - length // 2


def centre_reach(mask: Tensor) -> Tensor:
    """For centred (batch, 1 or readout, phase) masks, how far from the middle the nearest missing sample is.

    Only the middle rows count, so that an asymmetric echo doesn't.
    """
    rows, lines = (offsets(length, mask.device).abs() for length in mask.shape[1:])
    distance = torch.maximum(rows[:, None], lines)
    return torch.where(mask | (rows[:, None] > 12), mask.shape[-1] // 2, distance).amin((1, 2))


def waves(frequencies: Tensor, places: Tensor) -> Tensor:
    """(places, frequencies): exp(2πi·frequency·place), with places as fractions of the field of view."""
    return torch.exp(2j * torch.pi * places[:, None] * frequencies)


def pixel_waves(frequencies: Tensor, pixels: int) -> Tensor:
    return waves(frequencies, offsets(pixels, frequencies.device) / pixels)


def middle_of_kspace(coils: Tensor, rows: int, lines: int) -> Tensor:
    """The middle (rows, lines) of the coil images' centred k-space, which is much cheaper than all of it."""
    height, width = coils.shape[-2:]
    down = pixel_waves(offsets(min(rows, height), coils.device), height)
    across = pixel_waves(offsets(min(lines, width), coils.device), width)
    return down.mH @ (coils @ across.conj()) / (height * width) ** 0.5


def low_resolution(coils: Tensor, reach: Tensor) -> Tensor:
    """Coil images from the unbroken centre alone, under a Hann window. `reach` is each slice's `centre_reach`."""
    height, width = coils.shape[-2:]
    across = reach.clamp(1, max(12, width // 12)).view(-1, 1, 1, 1) + 1
    down = across.clamp(min=width / 16) * height / width
    middle = middle_of_kspace(coils, 2 * int(down.max()) + 1, 2 * int(across.max()) + 1)
    rows, lines = (offsets(length, coils.device) for length in middle.shape[-2:])

    def hann(distance: Tensor) -> Tensor:
        return torch.cos(torch.pi / 2 * distance.abs().clamp(max=1)) ** 2

    windowed = middle * (hann(rows[:, None] / down) * hann(lines / across) / (height * width) ** 0.5)
    return pixel_waves(rows, height) @ windowed @ pixel_waves(lines, width).T


def centre_maps(coils: Tensor, mask: Tensor) -> Tensor:
    """Each low-resolution coil image over their root sum of squares. The maps carry the image's smooth phase too.

    Args:
        coils: (batch, coils, readout, phase) zero-filled images.
        mask: (batch, 1 or readout, phase), centred.
    """
    return unit_maps(low_resolution(coils, centre_reach(mask)))


def principal_coils(coils: Tensor) -> Tensor:
    """(batch, virtual coils, coils): the unitary mix that puts the most signal into the first virtual coils."""
    samples = coils[..., ::2, ::2].flatten(2)
    return torch.linalg.eigh(samples @ samples.mH).eigenvectors.flip(-1).mH.resolve_conj()


def mixed(mix: Tensor, coils: Tensor) -> Tensor:
    return (mix @ coils.flatten(2)).unflatten(2, coils.shape[2:])

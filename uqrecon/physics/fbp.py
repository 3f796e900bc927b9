"""Filtered back-projection for parallel and fan beams."""

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.geometry import Geometry


def ramp(detectors: int, fan_step: float = 0.0) -> np.ndarray:
    """The spectrum of the zero-padded Ram-Lak kernel, peaking at 0.5. `fan_step` is a curved detector's cell angle."""
    length = 2 * scipy.fft.next_fast_len(detectors, real=True)
    lag = np.abs(np.fft.fftfreq(length, 1 / length)).round()
    kernel = np.where(lag % 2 == 1, -1 / (np.pi * np.maximum(lag, 1)) ** 2, 0.0)
    kernel[0] = 0.25
    return np.fft.rfft(kernel / np.sinc(np.minimum(lag, detectors) * fan_step / np.pi) ** 2).real


def convolve(sinogram: Tensor, spectrum: Tensor) -> Tensor:
    length = 2 * (spectrum.shape[-1] - 1)
    return torch.fft.irfft(torch.fft.rfft(sinogram, length) * spectrum, length)[..., : sinogram.shape[-1]]


def redundancy(geometry: Geometry) -> np.ndarray:
    """(views, detectors): a fan beam's ray's share of its line, which a full turn measures twice.

    A short scan's share fades out smoothly towards the ends of its arc.
    """
    gaps, direction = geometry.gaps()
    angles = np.array(geometry.angles)[:, None]
    if gaps.max() <= 4 * gaps.mean():
        return np.full((len(angles), geometry.detectors), 0.5)
    start = angles[direction == (gaps.argmax() + 1) % len(gaps)][0] - gaps.mean() / 2
    arc = 2 * np.pi - gaps.max() + gaps.mean()

    def window(angle: np.ndarray) -> np.ndarray:
        along = (angle - start) % (2 * np.pi)
        return np.sin(np.pi / 2 * np.clip(np.minimum(along, arc - along) / 0.4, 0, 1)) ** 2

    return window(angles) / (window(angles) + window(angles + np.pi - 2 * geometry.fan_angles) + 1e-12)


def grid_window(spectrum: np.ndarray, pitch: float) -> np.ndarray:
    """Widens cells that are finer than the pixels to a pixel, and drops what the grid can't hold."""
    per_cell = np.linspace(0, 0.5, len(spectrum))
    per_pixel = per_cell / min(pitch, 1)
    return np.asarray(spectrum * np.sinc(per_pixel) / np.sinc(per_cell) * (per_pixel <= 0.5 + 1e-6))


def completed(sinogram: Tensor, geometry: Geometry) -> tuple[Tensor, Geometry]:
    """Views on a detector that reaches the image's corners, where the filter's tails belong.

    A view that ends inside the image's circle fades out from there: a sudden end would give a bright rim.
    """
    g = geometry
    ends = np.array([-g.positions[0], g.positions[-1]])
    rim, corner = ((g.position_of(radius) - ends) / g.spacing for radius in (g.size / 2, g.size / 2**0.5))
    added = np.ceil(corner).clip(0, 4 * g.detectors).astype(int).tolist()
    if g.half_beam:
        rim[ends.argmin()] = 0
    fades = [
        sinogram.new_tensor(np.cos(np.pi / 2 * np.minimum(np.arange(1, cells + 1) / max(width, 1), 1)))
        for cells, width in zip(added, rim, strict=True)
    ]
    parts = sinogram[..., :1] * fades[0].flip(0), sinogram, sinogram[..., -1:] * fades[1]
    return torch.cat(parts, -1), g.widened(*added)


def filtered_back_projection(sinogram: Tensor, geometry: Geometry) -> Tensor:
    """(batch, views, detectors) of line integrals in pixel lengths to (batch, 1, size, size)."""
    sinogram, g = completed(sinogram * sinogram.new_tensor(geometry.overlap_weights()), geometry)
    weights = geometry.view_weights()[:, None] / g.pitch
    if g.source is not None:
        weights = weights * redundancy(g) * np.cos(g.fan_angles)
    fan_step = g.pitch / g.source if g.source is not None and g.curved else 0.0
    spectrum = grid_window(ramp(g.detectors, fan_step), g.pitch)
    filtered = convolve(sinogram * sinogram.new_tensor(weights), sinogram.new_tensor(spectrum))

    x = torch.arange(g.size, dtype=sinogram.dtype, device=sinogram.device) - (g.size - 1) / 2
    y = x[:, None]
    image = sinogram.new_zeros(len(sinogram), g.size, g.size)
    block = int(np.clip(2**19 // g.size**2, 2, 8))  # views at once: what the cache holds
    grid = sinogram.new_zeros(block, g.size, g.size, 2)
    for angles, views in zip(sinogram.new_tensor(g.angles).split(block), filtered.split(block, 1), strict=True):
        cos, sin = angles.cos()[:, None, None], angles.sin()[:, None, None]
        position, gain = x * cos - y * sin, None
        if g.source is not None:
            depth = g.source - x * sin - y * cos
            gain = g.source**2 / (depth**2 + position**2 if g.curved else depth**2)
            position = (g.source + g.detector) * (torch.atan2(position, depth) if g.curved else position / depth)
        grid[: len(angles), ..., 0] = (position - g.offset) * (2 / (g.spacing * g.detectors))
        spread = F.grid_sample(views.transpose(0, 1)[:, :, None], grid[: len(angles)], align_corners=False)
        image += (spread if gain is None else spread * gain[:, None]).sum(0)
    return image[:, None]

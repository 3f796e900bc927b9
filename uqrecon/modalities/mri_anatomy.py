"""Other bodies from one magnitude image, for training: size, pose, contrast and lesions."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.modalities.mri_draws import curve, field, log_uniform, places


def other_contrast(image: Tensor, rng: np.random.Generator) -> Tensor:
    """(rows, columns) with tissues from 0 to about 1, in another order of brightness. Air stays dark."""
    image = image / image.flatten()[::7].quantile(0.99).clamp(min=0.05 * float(image.max()) + 1e-30)
    # A magnitude image's background is noise, which a scanner wouldn't see as signal.
    floor = min(0.08, 2 * float(image.flatten()[::7].quantile(0.15))) if rng.random() < 0.8 else 0
    image = (image.square() - floor**2).clamp(min=0).sqrt()
    if rng.random() < 0.55:
        return image ** log_uniform(rng, 0.7, 1.5)
    values = [0, rng.uniform(0.05, 0.6), *rng.uniform(0.1, 1, 4)]
    return curve(image / 1.1, np.array(values) / max(values)) * (image / 1.1).clamp(min=1)


def with_lesions(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Irregular bright or dark patches, from a pixel across upwards, so that the unexpected isn't smoothed away."""
    rows, columns = places(image.shape)
    for _ in range(rng.integers(1, 7)):
        (row, column), radius = rng.uniform(-0.6, 0.6, 2), log_uniform(rng, 0.008, 0.15)
        distance = torch.hypot((rows - row) * log_uniform(rng, 0.5, 2), columns - column)
        distance = distance * (0.3 * field(image.shape, 16, rng)).exp()
        inside = ((radius - distance) * image.shape[1] / rng.uniform(2, 6) + 0.5).clamp(0, 1)
        image = torch.lerp(image, 0.3 * image + rng.uniform(0, 1.3) * (10 * image).clamp(max=1), inside)
    return image


def other_body(image: Tensor, shape: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """The image, posed in a field of view of `shape` pixels, on a grid up to twice as fine as that.

    It is shrunk but hardly enlarged, since a blurred image would teach the network to blur.
    """
    image = other_contrast(image, rng)
    fill = rng.uniform(0.65, 1.15) if rng.random() < 0.6 else rng.uniform(1.1, 2)
    zoom = min(1.1, fill * math.sqrt(shape[0] * shape[1] / image.numel()))
    finer = min(2.0, max(1.0, 1 / zoom)) if rng.random() < 0.8 else 1.0
    source = image[None, None]
    if zoom * finer < 0.9:
        source = F.interpolate(source, scale_factor=zoom * finer, mode="bicubic", antialias=True)
    angle = rng.integers(4) * math.pi / 2 + (rng.normal(0, 0.25) if rng.random() < 0.5 else 0)
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    pose = turn * shape[::-1] / (zoom * np.array(image.shape[::-1]))[:, None]
    affine = torch.tensor(np.column_stack([pose, rng.normal(0, 0.08, 2)]), dtype=torch.float32)
    grid = F.affine_grid(affine[None], [1, 1, round(shape[0] * finer), round(shape[1] * finer)], align_corners=False)
    beyond = "reflection" if rng.random() < 0.3 else "zeros"
    body = F.grid_sample(source, grid, "bicubic", beyond, align_corners=False)[0, 0].clamp(min=0)
    return with_lesions(body, rng) if rng.random() < 0.3 else body

"""What a training scan looks at: the anatomy at another zoom and angle, perhaps with metal, or an object."""

import math

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.modalities import ct_range as draw
from uqrecon.modalities.ct_objects import random_object
from uqrecon.modalities.lesions import disc
from uqrecon.physics.survey import familiar_level

WATER = 1000 / 4096  # above air, on the network's scale


def within_circle(image: Tensor, radius: float) -> Tensor:
    centre = (np.array(image.shape) - 1) / 2
    return image * torch.as_tensor(disc(image.shape, centre, radius * len(image) / 2 - 1))


def object_scene(size: int, rng: np.random.Generator) -> Tensor:
    """On the finer grid, and about as bright as a real object is made for the network."""
    image = random_object(draw.FINER * size, rng)
    image = scipy.ndimage.gaussian_filter(image, draw.FINER * draw.OBJECT_BLUR(rng))
    level = familiar_level(image[:: draw.FINER, :: draw.FINER]) or 1.0
    return within_circle(torch.as_tensor(image * np.float32(WATER * rng.uniform(0.7, 1.5) / level)), 1)


def anatomy_scene(image: Tensor, size: int, round_field: bool, rng: np.random.Generator) -> Tensor:
    """On the finer grid, from a square slice with air at 0. What doesn't fit the field is cut away along a circle."""
    fine = draw.FINER * size
    width = max(round(fine * 0.8), round(draw.FINER * draw.ZOOM(rng) * min(len(image), draw.LARGEST)))
    enlarged = F.interpolate(image[None, None], width, mode="bicubic", antialias=width < len(image))
    angle, share = rng.uniform(0, 2 * math.pi) * rng.integers(2), fine / width
    cos, sin = share * math.cos(angle), share * math.sin(angle)
    across, down = rng.uniform(-0.6, 0.6, 2) * abs(1 - share)
    places = F.affine_grid(torch.tensor([[[cos, -sin, across], [sin, cos, down]]]).float(), [1, 1, fine, fine], False)
    scene = F.grid_sample(enlarged, places, align_corners=False)[0, 0]
    if density := draw.METAL(rng):
        for centre in rng.uniform(0.3, 0.7, (rng.integers(1, 4), 2)) * fine:
            piece = torch.as_tensor(disc(scene.shape, centre, draw.FINER * rng.uniform(1, 6)))
            scene = scene.lerp(torch.tensor(density * WATER), piece)
    return within_circle(scene, rng.uniform(0.85, 1)) if round_field or share < 0.8 else scene

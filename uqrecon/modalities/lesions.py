"""Synthetic lesions in real CT: random ones to train on, and nodules of known size to test with."""

from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import torch
from torch import Tensor

DIAMETERS = (4, 6, 8, 10)  # mm
DENSITIES = {"solid": 20.0, "ground_glass": -550.0}  # HU


def disc(shape: tuple[int, ...], centre: np.ndarray, radius: float) -> np.ndarray:
    """The share of each pixel that a disc covers, to within a few percent at its rim."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return np.clip(radius + 0.5 - np.hypot(rows - centre[0], columns - centre[1]), 0, 1).astype(np.float32)


def scatter_blobs(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Small ellipses of any tissue's density, anywhere in the body, so that rare small things aren't smoothed away."""
    images = images.clone()
    for image in images[:, 0].numpy():
        height, width = image.shape
        for _ in range(rng.integers(12) if rng.random() < 0.5 else 0):
            row, column = rng.uniform(0.2, 0.8, 2) * image.shape
            radii = np.exp(rng.uniform(0, 1.7) + rng.normal(0, 0.2, 2)) * width / 256
            near = tuple(
                slice(max(0, int(at - 2 * radii.max()) - 1), int(at + 2 * radii.max()) + 2) for at in (row, column)
            )
            rows, columns = np.ogrid[:height, :width]
            turned = (columns[:, near[1]] - column + 1j * (rows[near[0]] - row)) * np.exp(1j * rng.uniform(0, np.pi))
            inside = (1 - np.hypot(turned.real / radii[0], turned.imag / radii[1])) * radii.min()
            image[near] += np.clip(inside / rng.uniform(1, 2) + 0.5, 0, 1) * (rng.uniform(-700, 400) - image[near])
    return images


@dataclass(frozen=True)
class Nodule:
    name: str
    share: np.ndarray
    density: float

    def insert(self, image: Tensor) -> Tensor:
        return torch.lerp(image, image.clamp(min=self.density), torch.as_tensor(self.share, device=image.device))


def place_nodules(truth: np.ndarray, body: np.ndarray, pixel: float, rng: np.random.Generator) -> list[Nodule]:
    """One nodule of each diameter and density, in lung and apart; none if the slice has too little lung."""
    lung = body & (scipy.ndimage.uniform_filter(truth, 3) < -650)
    if lung.sum() < 0.1 * body.sum() or min(DIAMETERS) < pixel:
        return []
    room, nodules = scipy.ndimage.distance_transform_edt(lung) * pixel, []
    for diameter in DIAMETERS[::-1]:
        for kind, density in DENSITIES.items():
            if len(places := np.argwhere(room > diameter / 2)):
                centre = rng.choice(places) + rng.uniform(-0.5, 0.5, 2)
                nodules.append(Nodule(f"{kind}_{diameter}mm", disc(truth.shape, centre, diameter / 2 / pixel), density))
                room *= disc(truth.shape, centre, 20 / pixel) == 0
    return nodules[::-1]

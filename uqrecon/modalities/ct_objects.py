"""Random things that aren't patients: machined parts, bundles of rods, and specimens with pores and cracks."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

from uqrecon.modalities.phantoms import TURN, blob, somewhere


def smooth_field(size: int, knots: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian knots, enlarged bicubically."""
    values = torch.as_tensor(rng.standard_normal((1, 1, knots, knots)), dtype=torch.float32)
    return F.interpolate(values, size, mode="bicubic", align_corners=True)[0, 0].numpy()


def random_outline(centre: complex, radius: float, rng: np.random.Generator) -> np.ndarray:
    """A circle, an ellipse, a rough blob, a rectangle or a polygon."""
    kind, tilt, narrow = rng.integers(5), rng.uniform(0, np.pi), radius * rng.uniform(0.3, 1)
    if kind == 0:
        return np.asarray(centre + radius * np.exp(1j * TURN))
    if kind <= 2:
        return blob(centre, radius, narrow, rng, rough=(kind - 1) * rng.uniform(0.02, 0.15), tilt=tilt)
    if kind == 3:
        corners = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / np.sqrt(2)
    else:
        count = rng.integers(3, 9)
        corners = np.exp(2j * np.pi * (np.arange(count) + rng.uniform(0, 0.8, count)) / count) * rng.uniform(
            0.6, 1, count
        )
    return np.asarray(centre + (radius * corners.real + 1j * narrow * corners.imag) * np.exp(1j * tilt))


def drawn_parts(size: int, rng: np.random.Generator) -> np.ndarray:
    """Flat pieces of a few materials: one body or several, with holes, inserts and cracks."""
    picture = Image.new("F", (2 * size, 2 * size), 0)
    pen, materials = ImageDraw.Draw(picture), np.exp(rng.normal(-0.2, 0.7, rng.integers(1, 5)))

    def pixels(points: np.ndarray) -> list[tuple[float, float]]:
        return [(z.real, z.imag) for z in (points + 1 + 1j) * size]

    bodies = 1 if rng.random() < 0.65 else rng.integers(2, 9)
    if rng.random() < 0.2:  # a holder that is nearly transparent
        pen.polygon(pixels(random_outline(0, rng.uniform(0.5, 0.95), rng)), rng.uniform(0.02, 0.25))
    for _ in range(bodies):
        radius = rng.uniform(0.3, 0.95) if bodies == 1 else rng.uniform(0.06, 0.35)
        centre = somewhere(0, 0.93 - radius, 0.93 - radius, rng) * rng.random() ** (bodies == 1)
        outline, own = random_outline(centre, radius, rng), 1.0 if bodies == 1 else rng.choice(materials)
        pen.polygon(pixels(outline), own * (rng.uniform(1, 2.5) if rng.random() < 0.3 else 1))
        pen.polygon(pixels(centre + (outline - centre) * rng.uniform(0.7, 0.97)), own * (rng.random() < 0.9))
        holes, largest = rng.choice([0, 0.5, 1, 1]), rng.uniform(0.1, 0.45) * radius
        for _ in range(int(rng.uniform(0, 6) ** 2 / bodies)):
            part = random_outline(
                somewhere(centre, 0.7 * radius, 0.7 * radius, rng), largest * rng.uniform(0.15, 1), rng
            )
            pen.polygon(pixels(part), 0 if rng.random() < holes else rng.choice(materials))
        for _ in range(rng.integers(1, 5) if rng.random() < 0.25 else 0):
            steps = 0.12 * radius * np.exp(1j * (rng.uniform(0, 7) + rng.normal(0, 0.3, 8).cumsum()))
            pen.line(pixels(somewhere(centre, radius, radius, rng) / 2 + steps.cumsum()), 0, int(rng.integers(2, 12)))
    return np.array(picture.reduce(2))


def random_object(size: int, rng: np.random.Generator) -> np.ndarray:
    """(size, size) of attenuation, with the main material near 1."""
    image = drawn_parts(size, rng)
    if rng.random() < 0.25:  # pores or grains
        field = smooth_field(size, int(rng.integers(6, 24)), rng) + rng.uniform(0, 0.6) * smooth_field(size, 48, rng)
        image *= 1 + rng.choice([-1, -1, -0.4, 0.7]) * np.clip(8 * (field - rng.uniform(0, 1.8)), 0, 1)
    if rng.random() < 0.5:
        image *= 1 + rng.uniform(0, 0.08) * smooth_field(size, int(rng.integers(3, 9)), rng)
    if rng.random() < 0.3:
        image *= 1 + rng.uniform(0, 0.06) * smooth_field(size, max(2, size // int(rng.integers(3, 12))), rng)
    return image

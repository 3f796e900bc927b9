"""Training images for MRI that no MRI data set has: whole bodies made from CT, and test objects."""

import numpy as np
import scipy.ndimage

from uqrecon.modalities.phantoms import Canvas, blob, somewhere, texture

TISSUES = (-900, -400, -110, -60, 10, 60, 150, 300, 700, 1500)  # HU: air, lung, fat, fluid, muscle, vessels and bone


def body_from_ct(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A CT slice in HU, with a random brightness for each tissue. Air and hard bone are dark, as in any MRI."""
    fat, fluid, muscle, vessel, marrow = rng.uniform((0.15, 0.1, 0.15, 0.1, 0.1), 1)
    values = (0, rng.uniform(0.03, 0.2), fat, fat, (fluid + muscle) / 2, muscle, vessel, marrow, 0.08, 0.02)
    # The blur keeps CT's own noise and streaks from turning into anatomy.
    return np.interp(scipy.ndimage.gaussian_filter(image.astype(np.float32), 0.7), TISSUES, values)


def tank(size: int, rng: np.random.Generator) -> np.ndarray:
    """A tank, round or square, that holds tubes, blocks and rows of holes."""
    canvas, square = Canvas(size, 0), np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])

    def shape(centre: complex, a: float, b: float) -> np.ndarray:
        if rng.random() < 0.7:
            return blob(centre, a, b, rng, rough=0)
        return centre + (a * square.real + 1j * b * square.imag) * np.exp(1j * rng.normal(0, 0.1))

    def value() -> float:
        return 0.0 if rng.random() < 0.35 else rng.uniform(0.1, 1)

    radius = rng.uniform(0.55, 0.92)
    canvas.fill(shape(0, radius, radius * rng.uniform(0.8, 1)), rng.uniform(0.08, 1))
    for _ in range(rng.integers(2, 16)):
        centre, (a, b) = somewhere(0, radius, radius, rng), np.exp(rng.uniform(-3.5, -1.4, 2))
        outline = shape(centre, a, a if rng.random() < 0.6 else 2 * b)
        canvas.fill(outline, value())
        if rng.random() < 0.4:
            canvas.fill(centre + 0.8 * (outline - centre), value())
    for _ in range(rng.integers(5)):
        start, pitch, inside = somewhere(0, 0.6 * radius, 0.6 * radius, rng), rng.uniform(0.025, 0.1), value()
        for place in start + pitch * np.arange(rng.integers(3, 8)) * 1j ** rng.integers(4):
            canvas.fill(blob(place, pitch / 4, pitch / 4, rng, rough=0), inside)
    return canvas.array() * np.exp(rng.uniform(0, 0.15) * texture(size, size / 8, rng))

"""Random, labelled chest and brain phantoms."""

import numpy as np
import scipy.ndimage
from PIL import Image, ImageDraw

from uqrecon.modalities.base import Phantom

OVERSAMPLING = 3
TURN = np.linspace(0, 2 * np.pi, 96, endpoint=False)


class Canvas:
    """Points are complex numbers x + iy, from −1 to 1, with y towards the back."""

    def __init__(self, size: int, background: float) -> None:
        self.image = Image.new("F", (size * OVERSAMPLING,) * 2, background)
        self.draw = ImageDraw.Draw(self.image)

    def pixels(self, points: np.ndarray) -> list[tuple[float, float]]:
        return [(z.real, z.imag) for z in (points + 1 + 1j) * self.image.width / 2]

    def fill(self, outline: np.ndarray, value: float) -> None:
        self.draw.polygon(self.pixels(outline), value)

    def line(self, points: np.ndarray, width: float, value: float) -> None:
        self.draw.line(self.pixels(points), value, max(1, round(width * self.image.width / 2)))

    def array(self) -> np.ndarray:
        return np.array(self.image.reduce(OVERSAMPLING))


def blob(
    centre: complex, a: float, b: float, rng: np.random.Generator, rough: float = 0.02, tilt: float = 0
) -> np.ndarray:
    """The outline of a slightly irregular ellipse."""
    wobble = sum(rng.normal(0, rough) * np.cos(k * TURN + rng.uniform(0, 7)) / k**0.5 for k in range(2, 6))
    return np.asarray(centre + (a * np.cos(TURN) + 1j * b * np.sin(TURN)) * (1 + wobble) * np.exp(1j * tilt))


def somewhere(centre: complex, a: float, b: float, rng: np.random.Generator) -> complex:
    point = np.sqrt(rng.random()) * np.exp(1j * rng.uniform(0, 2 * np.pi))
    return complex(centre + a * point.real + 1j * b * point.imag)


def texture(size: int, grain: float, rng: np.random.Generator) -> np.ndarray:
    field = scipy.ndimage.gaussian_filter(rng.standard_normal((size, size)), grain)
    return np.asarray(field / field.std())


def draw_vessels(canvas: Canvas, start: complex, heading: float, length: float, rng: np.random.Generator) -> None:
    end = start + length * np.exp(1j * heading)
    canvas.line(np.array([start, end]), 0.16 * length, rng.uniform(-150, 60))
    for side in (-1, 1) if length > 0.045 else ():
        draw_vessels(canvas, end, heading + side * rng.uniform(0.2, 0.8), length * rng.uniform(0.5, 0.7), rng)


def chest_slice(size: int, a: float, b: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    canvas, mask = Canvas(size, -1000), Canvas(size, 0)
    canvas.fill(blob(0, a, b, rng), rng.uniform(-120, -80))
    canvas.fill(blob(0, 0.92 * a, 0.9 * b, rng), rng.uniform(30, 60))
    for side in (-1, 1):
        canvas.fill(blob(side * 0.4 * a, 0.31 * a, 0.62 * b, rng, 0.04, side * 0.1), rng.uniform(-900, -780))
        for heading in rng.uniform(-1.4, 1.4, 4):
            draw_vessels(canvas, side * 0.17 * a, heading + (side < 0) * np.pi, rng.uniform(0.1, 0.16), rng)
    canvas.fill(blob(0.05 * a - 0.25j * b, 0.2 * a, 0.3 * b, rng, tilt=0.5), rng.uniform(40, 160))
    canvas.fill(blob(0.08 * a + 0.22j * b, 0.06, 0.06, rng), rng.uniform(40, 250))
    ribs = np.linspace(0, 2 * np.pi, 14, endpoint=False) + rng.normal(0, 0.07, 14)
    bones = [(0.82 * a * np.cos(t) + 0.8j * b * np.sin(t), rng.uniform(0.04, 0.07), 0.024, t + np.pi / 2) for t in ribs]
    for centre, long, short, tilt in [*bones, (0.55j * b, 0.1, 0.09, 0.0)]:
        canvas.fill(blob(centre, long, short, rng, tilt=tilt), rng.uniform(600, 1100))
        canvas.fill(blob(centre, long - 0.012, short - 0.012, rng, tilt=tilt), rng.uniform(150, 300))
    for _ in range(rng.integers(3)):
        radius = rng.uniform(0.025, 0.07)
        outline = blob(somewhere(rng.choice([-0.47, 0.47]) * a, 0.13 * a, 0.42 * b, rng), radius, radius, rng, 0.08)
        canvas.fill(outline, rng.uniform(-100, 80))
        mask.fill(outline, 1)
    image = canvas.array()
    return image + 8 * texture(size, 0.7, rng) * (image > -980), mask.array() >= 0.5


def chest_phantom(size: int, slices: int, rng: np.random.Generator) -> Phantom:
    a, b = rng.uniform(0.78, 0.92), rng.uniform(0.55, 0.72)
    images, masks = zip(*(chest_slice(size, a, b, rng) for _ in range(slices)), strict=True)
    classes = [(index, "nodule") for index, mask in enumerate(masks) if mask.any()]
    return Phantom(np.stack(images).round().astype(np.int16), np.stack(masks).astype(np.uint8), classes, 360.0)


def brain_slice(size: int, a: float, b: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[str]]:
    canvas, mask, found = Canvas(size, 0), Canvas(size, 0), []
    fluid, grey, white = rng.uniform(60, 160), rng.uniform(380, 480), rng.uniform(580, 700)
    head = blob(0, a, b, rng)
    for shrink, value in ((1, rng.uniform(600, 950)), (0.94, 70), (0.88, fluid), (0.85, grey), (0.76, white)):
        canvas.fill(shrink * head, value)
    sulci = [
        point * np.linspace(0.85, rng.uniform(0.5, 0.72), 5) + 0.012 * (rng.normal(size=5) + 1j * rng.normal(size=5))
        for point in rng.choice(head, 26, replace=False)
    ]
    for width, value, trim in ((0.07, grey, 0.94), (0.014, fluid, 1.0)):
        for sulcus in sulci:
            canvas.line(trim * sulcus, width, value)
    for side in (-1, 1):
        canvas.fill(blob(side * 0.2 * a + 0.05j, 0.09, 0.14, rng, 0.05), (grey + white) / 2)
        canvas.fill(blob(side * 0.07 - 0.05j, rng.uniform(0.025, 0.06), 0.22, rng, 0.1, side * 0.2), fluid)
    for name, value in (("bright lesion", rng.uniform(850, 1000)), ("dark lesion", rng.uniform(180, 300))):
        if rng.random() < 0.45:
            centre, (wide, high) = somewhere(0, 0.5 * a, 0.55 * b, rng), rng.uniform(0.05, 0.13, 2)
            outline = blob(centre, wide, high, rng, rough=0.1)
            canvas.fill(outline, value)
            mask.fill(outline, 1)
            found.append(name)
    shading = 1 + 0.04 * texture(size, size / 8, rng) + 0.015 * texture(size, 0.8, rng)
    return canvas.array() * shading, mask.array() >= 0.5, found


def brain_phantom(size: int, slices: int, rng: np.random.Generator) -> Phantom:
    a, b = rng.uniform(0.62, 0.76), rng.uniform(0.8, 0.92)
    images, masks, found = zip(*(brain_slice(size, a, b, rng) for _ in range(slices)), strict=True)
    classes = [(index, name) for index, names in enumerate(found) for name in names]
    return Phantom(np.stack(images).round().astype(np.int16), np.stack(masks).astype(np.uint8), classes, 230.0)

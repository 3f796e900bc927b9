"""Exact sinograms of ellipses, which no projector of ours has touched."""

import numpy as np

from uqrecon.data.sinogram import Sinogram

WATER, WIDTH = 0.0192, 320.0  # per mm; mm
# (x, y, a, b, density added), in half-widths of the body's square and with water at 1
TORSO = [
    (0.03, 0, 0.82, 0.6, 1),
    (-0.35, -0.05, 0.25, 0.33, -0.75),
    (0.42, 0, 0.2, 0.35, -0.75),
    (0, 0.4, 0.1, 0.1, 0.7),
]


def spread(views, arc=np.pi):
    return np.arange(views) * arc / views


def torso(size, field=1.0):
    """(rows, columns) in HU, of the middle `field` of the square."""
    x = ((np.arange(3 * size) + 0.5) / (1.5 * size) - 1) * field
    fine = sum(v * (((x - cx) / a) ** 2 + ((x[:, None] - cy) / b) ** 2 < 1) for cx, cy, a, b, v in TORSO)
    return 1000 * fine.reshape(size, 3, size, 3).mean((1, 3)) - 1000


def torso_keys(angles, size=64, cells=92, offset=0.0, source=None, field=1.0, photons=None):
    """A `Sinogram`'s arguments. A cell is a pixel wide at the axis, and `offset` is in cells."""
    pixel = WIDTH * field / size
    spacing = 2 * pixel if source else pixel
    p = ((np.arange(3 * cells) + 0.5) / 3 - cells / 2 + offset) * spacing
    t = angles[:, None] + np.zeros_like(p)
    if source:
        fan = np.arctan(p / (2 * source))
        t, p = t - fan, source * np.sin(fan)
    rays = np.zeros_like(t)
    for x, y, a, b, density in TORSO:
        reach = (a * np.cos(t)) ** 2 + (b * np.sin(t)) ** 2
        miss = 2 * p / WIDTH - x * np.cos(t) + y * np.sin(t)
        rays += density * a * b / reach * np.sqrt(np.maximum(reach - miss**2, 0)) * WIDTH * WATER
    rays = rays.reshape(len(angles), cells, 3).mean(-1)
    if photons:
        rays = -np.log(np.random.default_rng(0).poisson(photons * np.exp(-rays)) / photons)
    keys = {"array": rays, "angles": angles, "detector_spacing": spacing, "pixel_spacing": pixel, "image_size": size}
    return keys | ({"source_distance": source, "detector_distance": source} if source else {})


def torso_scan(angles, change=lambda rays: rays, scanner=None, **keys):
    made = torso_keys(angles, **scanner or {})
    return Sinogram(**made | {"array": change(made["array"])} | keys)

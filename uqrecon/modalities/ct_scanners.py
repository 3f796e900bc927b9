"""Random CT geometries."""

import math
from dataclasses import replace

import numpy as np

from uqrecon import limits
from uqrecon.modalities import ct_range as draw
from uqrecon.physics.geometry import Geometry
from uqrecon.seeds import numpy_rng


def random_scanner(size: int, rng: np.random.Generator, training: bool) -> Geometry:
    """One of a fixed set, so that operators are met again. Only training varies the size and cuts the field."""
    rng = numpy_rng("scanner", int(rng.integers(draw.SCANNERS)))
    radius = size / math.sqrt(2) + 1
    if training:
        size = max(limits.SMALLEST_SIDE, round(rng.choice(draw.SIZES) * min(size, draw.LARGEST)))
        radius = size / 2 * (draw.TRUNCATION(rng) or draw.NARROW_DETECTOR(rng) or math.sqrt(2) + 2 / size)
    pitch, source, half_beam = draw.PITCH(rng) or 1.0, draw.FAN(rng) * size or None, draw.HALF_BEAM(rng)
    bare = Geometry(size, (), 0, pitch, source=source, curved=source is not None and rng.random() < 0.4)
    cells = 2 * math.ceil(bare.position_of(radius) / pitch)
    geometry = replace(bare, detectors=cells, offset=draw.OFFSET(rng) * pitch)
    geometry = geometry.widened(math.ceil(geometry.offset / pitch), 0)
    if half_beam:
        geometry = geometry.widened(-round((1 - half_beam) * cells / 2), 0)
    return replace(geometry, angles=random_angles(geometry, bool(half_beam), rng))


def random_angles(geometry: Geometry, full_turn: bool, rng: np.random.Generator) -> tuple[float, ...]:
    wanted = (draw.DENSE_VIEWS(rng) or draw.SPARSE_VIEWS(rng)) * geometry.size
    # A multiple of four keeps the square's symmetries, which make the operator several times cheaper.
    views = int(np.clip(4 * round(wanted / 4), draw.FEWEST_VIEWS, limits.VIEWS))
    arc = 2 * math.pi
    if not full_turn:
        least = math.pi + 2 * np.abs(geometry.fan_angles).max()
        arc = draw.LIMITED_ANGLE(rng) * math.pi or draw.SHORT_SCAN(rng) * least or geometry.period
    steps = np.arange(views) + draw.UNEVEN_ANGLES(rng) * rng.uniform(-1, 1, views) + rng.integers(2) / 2
    return tuple((steps * arc / views + rng.integers(4) * math.pi / 2).tolist())

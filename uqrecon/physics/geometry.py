"""Where the rays of a 2D CT scan run. Lengths are in pixels."""

import math
from dataclasses import dataclass

import numpy as np

SAME_ANGLE = 1e-4


@dataclass(frozen=True)
class Geometry:
    """ASTRA's `parallel` and `fanflat` geometries, and a fan beam with a curved detector.

    With x = col − c, y = row − c and c = (size − 1)/2, a parallel beam at angle t puts a pixel at x·cos t − y·sin t.
    A fan beam has a `source` distance from the axis, and its detector lies `detector` beyond the axis.
    """

    size: int
    angles: tuple[float, ...]
    detectors: int
    spacing: float = 1.0
    offset: float = 0.0
    source: float | None = None
    detector: float = 0.0
    curved: bool = False

    @classmethod
    def equiangular(cls, size: int, views: int, fan: bool = False) -> "Geometry":
        """Views over 360°, on a detector that takes in the image's corners. The fan has a clinical scanner's shape."""
        angles = tuple(2 * math.pi * view / views for view in range(views))
        radius = size / math.sqrt(2) + 1
        if not fan:
            return cls(size, angles, size + 2 * math.ceil(radius - size / 2))
        source = 1.6 * size
        reach = source * math.tan(math.asin(radius / source))
        return cls(size, angles, 2 * math.ceil(reach), spacing=2.0, source=source, detector=source)

    def on_grid(self, size: int) -> "Geometry":
        """The same rays and field of view, with `size` pixels across."""
        ratio = size / self.size
        lengths = (
            ratio * self.spacing,
            ratio * self.offset,
            self.source and ratio * self.source,
            ratio * self.detector,
        )
        return Geometry(size, self.angles, self.detectors, *lengths, self.curved)

    @property
    def positions(self) -> np.ndarray:
        """Each cell's place along the detector."""
        return (np.arange(self.detectors) - (self.detectors - 1) / 2) * self.spacing + self.offset

    @property
    def fan_angles(self) -> np.ndarray:
        """Each cell's angle from the central ray; zero in a parallel beam."""
        if self.source is None:
            return np.zeros(self.detectors)
        ratio = self.positions / (self.source + self.detector)
        return ratio if self.curved else np.arctan(ratio)

    @property
    def distances(self) -> np.ndarray:
        """Each cell's ray's signed distance from the axis."""
        return self.positions if self.source is None else self.source * np.sin(self.fan_angles)

    @property
    def pitch(self) -> float:
        """The distance between neighbouring rays at the axis."""
        return self.spacing if self.source is None else self.spacing * self.source / (self.source + self.detector)

    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """(θ, p) of each line x·cos θ − y·sin θ = p, flattened from (views, detectors)."""
        theta = np.array(self.angles)[:, None] - self.fan_angles
        return theta.ravel(), np.broadcast_to(self.distances, theta.shape).ravel()

    @property
    def period(self) -> float:
        """The turn after which views repeat."""
        return math.pi if self.source is None else 2 * math.pi

    def gaps(self) -> tuple[np.ndarray, np.ndarray]:
        """The gap after each distinct direction, and each view's direction."""
        angles = (np.array(self.angles) + SAME_ANGLE) % self.period
        order = np.argsort(angles)
        new = np.diff(angles[order], prepend=-1.0) > SAME_ANGLE
        distinct = angles[order][new]
        direction = np.empty(len(angles), dtype=int)
        direction[order] = np.cumsum(new) - 1
        return np.diff(distinct, append=distinct[0] + self.period), direction

    @property
    def directions(self) -> int:
        """How many views are distinct: opposite views of a parallel beam coincide."""
        return len(self.gaps()[0])

    def view_weights(self) -> np.ndarray:
        """Each view's share of the turn, in radians. A missing wedge isn't given to the views at its edges."""
        gaps, direction = self.gaps()
        gaps = np.minimum(gaps, 4 * gaps.mean())
        share = (gaps + np.roll(gaps, 1)) / 2 / np.bincount(direction)
        return np.asarray(share[direction])

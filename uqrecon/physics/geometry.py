"""Where the rays of a 2D CT scan run. Lengths are in pixels."""

import math
from dataclasses import dataclass, replace

import numpy as np

SAME_ANGLE = 1e-4


def even_angles(views: int, fan: bool) -> tuple[float, ...]:
    """Over 360°, except that an even number of parallel views spans 180°: opposite ones would coincide."""
    arc = 2 * math.pi if fan or views % 2 else math.pi
    return tuple(arc * view / views for view in range(views))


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
    def equiangular(cls, size: int, views: int, fan: bool = False) -> Geometry:
        """`even_angles`, on a detector that takes in the image's corners. The fan has a clinical scanner's shape."""
        angles = even_angles(views, fan)
        radius = size / math.sqrt(2) + 1
        if not fan:
            return cls(size, angles, size + 2 * math.ceil(radius - size / 2))
        source = 1.6 * size
        reach = source * math.tan(math.asin(radius / source))
        return cls(size, angles, 2 * math.ceil(reach), spacing=2.0, source=source, detector=source)

    def scaled(self, ratio: float, size: int) -> Geometry:
        """The same rays with every length times `ratio`, around an image of `size` pixels."""
        source = self.source and ratio * self.source
        lengths = ratio * self.spacing, ratio * self.offset, source, ratio * self.detector
        return Geometry(size, self.angles, self.detectors, *lengths, self.curved)

    def on_grid(self, size: int) -> Geometry:
        """The same rays and field of view, with `size` pixels across."""
        return self.scaled(size / self.size, size)

    def with_views(self, views: np.ndarray) -> Geometry:
        return replace(self, angles=tuple(self.angles[view] for view in views))

    def position_of(self, distance: float) -> float:
        """Where the ray at this distance from the axis meets the detector."""
        if self.source is None:
            return distance
        angle = math.asin(min(distance / self.source, 0.95))
        return (self.source + self.detector) * (angle if self.curved else math.tan(angle))

    def widened(self, before: int, after: int) -> Geometry:
        """With more cells at each end of the detector."""
        offset = self.offset + (after - before) * self.spacing / 2
        return replace(self, detectors=self.detectors + before + after, offset=offset)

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

    def gaps(self, period: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The gap after each distinct direction, and each view's direction."""
        period = period or self.period
        angles = (np.array(self.angles) + SAME_ANGLE) % period
        order = np.argsort(angles)
        new = np.diff(angles[order], prepend=-1.0) > SAME_ANGLE
        distinct = angles[order][new]
        direction = np.empty(len(angles), dtype=int)
        direction[order] = np.cumsum(new) - 1
        return np.diff(distinct, append=distinct[0] + period), direction

    @property
    def directions(self) -> int:
        """How many views are distinct: opposite views of a parallel beam coincide."""
        return len(self.gaps()[0])

    @property
    def density(self) -> float:
        """Distinct views for each pixel across the image."""
        return self.directions / self.size

    @property
    def full_turn(self) -> bool:
        """Whether the views go all the way round."""
        gaps = self.gaps(2 * math.pi)[0]
        return bool(gaps.max() <= min(4 * gaps.mean(), 0.75 * math.pi))

    @property
    def reach(self) -> tuple[float, float]:
        """How far from the axis the detector's shorter and longer sides see."""
        shorter, longer = sorted((-self.distances[0], self.distances[-1]))
        return float(shorter + self.pitch / 2), float(longer + self.pitch / 2)

    @property
    def half_beam(self) -> bool:
        """Whether the detector is shifted to widen the field, so that opposite views complete each other."""
        shorter, longer = self.reach
        return shorter < 0.9 * longer and self.full_turn

    @property
    def field(self) -> float:
        """The radius within which every direction is measured."""
        return self.reach[self.half_beam]

    def overlap_weights(self) -> np.ndarray:
        """Wang's weights for each cell: 1 where opposite views overlap, fading to 0 at a half beam's short end.

        A cell and its mirror image add up to 2.
        """
        if not self.half_beam:
            return np.ones(self.detectors)
        (shorter, longer), towards_long = self.reach, self.distances * np.sign(self.offset)
        width = max(min(2 * shorter, longer - shorter), self.pitch)
        own, opposite = (
            np.sin(np.pi / 2 * np.clip((shorter + p) / width, 0, 1)) ** 2 for p in (towards_long, -towards_long)
        )
        return np.asarray(2 * own / (own + opposite + 1e-12))

    def view_weights(self) -> np.ndarray:
        """Each view's share of the turn, in radians. A missing wedge isn't given to the views at its edges."""
        period = 2 * math.pi if self.half_beam else self.period  # a half beam's opposite views don't coincide
        gaps, direction = self.gaps(period)
        gaps = np.minimum(gaps, 4 * gaps.mean())
        share = (gaps + np.roll(gaps, 1)) / 2 / np.bincount(direction)
        return np.asarray(share[direction] * (self.period / period))

    def nearest_views(self, count: int) -> np.ndarray:
        """`count` distinct views: those closest to an equiangular scan's, or else spread over the arc that there is."""
        period = 2 * math.pi if self.half_beam else self.period
        wanted = np.array(even_angles(count, fan=period > math.pi))[:, None]
        apart = np.abs((np.array(self.angles) - wanted + period / 2) % period - period / 2).round(6)
        gaps, direction = self.gaps(period)
        if len(np.unique(direction[nearest := apart.argmin(1)])) == count:
            return np.sort(nearest)
        along_arc = np.roll(np.unique(direction, return_index=True)[1], -1 - gaps.argmax())
        return np.sort(along_arc[np.linspace(0, len(gaps) - 1, min(count, len(gaps))).round().astype(int)])


def crossings(theta: np.ndarray, p: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Where each ray crosses line k of pixels: at `start + slope * k`, with `length` of ray between lines.

    The lines are rows where `steep`, and columns elsewhere.
    """
    cos, sin, centre = np.cos(theta), np.sin(theta), (size - 1) / 2
    steep = np.abs(cos) >= np.abs(sin)
    across = np.where(steep, cos, -sin)
    slope = np.where(steep, sin, -cos) / across
    return centre + p / across - slope * centre, slope, 1 / np.abs(across), steep

"""A sinogram: a real CT measurement."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from uqrecon import limits
from uqrecon.data.attenuation import units_of
from uqrecon.data.keys import Arranged, as_array, number, numbers, placed_grid, refuse_unused, text
from uqrecon.data.scan import Scan, Stacks, outline
from uqrecon.errors import InputError
from uqrecon.physics.centre import find_centre
from uqrecon.physics.fbp import filtered_back_projection
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.survey import Extent, air_level, check_line_integrals, extent_of, sketch

REBIN = "Cone-beam and helical data must be rebinned to 2D slices first"
AXES = ("slice", "view", "detector")
SURVEYED = 5  # slices
SHORTEST, LONGEST = 1e-6, 100  # mm


class Sinogram(Scan):
    """Line integrals −ln(I/I₀): (slices, views, detectors), or one 2D slice, unless `axes` says otherwise.

    Angles are in radians and lengths in mm. The two distances, from the axis, make it a fan beam. What isn't given
    is worked out from a few slices, and `notes` says what was found.

    Attributes:
        geometry: In pixels of `pixel` mm.
        air: What air reads, which is taken off every ray.
        radius: How far the object reaches from the axis, in pixels, if it doesn't fit in the image; otherwise 0.
        truncated: Whether the object is wider than the detector.
    """

    modality, streams = "ct", True

    def __init__(
        self,
        array: Any,
        angles: Any = None,
        axes: str | None = None,
        *,
        detector_spacing: Any = None,
        pixel_spacing: Any = None,
        image_size: Any = None,
        mu_water: Any = None,
        detector_offset: Any = None,
        source_distance: Any = None,
        detector_distance: Any = None,
        detector_shape: Any = None,
        slice_spacing: Any = None,
        affine: Any = None,
        **unused: Any,
    ) -> None:
        array = as_array(array)
        if len(array.shape) not in (2, 3) or unused.keys() & {"pitch", "table_feed", "cone_angle"}:
            raise InputError(f"its 'sinogram' {tuple(array.shape)} isn't plain (slices, views, detectors). {REBIN}")
        refuse_unused(unused, Sinogram)
        self.sinogram = Arranged(array, axes or AXES[-len(array.shape) :], AXES)
        slices, views, detectors = self.sinogram.shape
        limits.check_range("the number of slices", slices, 1, limits.SLICES)
        limits.check_range("the number of views", views, 2, limits.VIEWS)
        limits.check_range("the number of detectors", detectors, limits.SMALLEST_SIDE, limits.DETECTORS)
        size = round(number("image_size", image_size, limits.SMALLEST_SIDE, limits.SIDE, 0))
        pixel = number("pixel_spacing", pixel_spacing, SHORTEST, LONGEST, 0)
        water = number("mu_water", mu_water, 1e-4, 10, 0)

        beam = Geometry(0, checked_angles(angles, views), detectors)
        beam = with_fan(beam, source_distance, detector_distance, detector_shape)
        usual = pixel / beam.pitch or 1.0  # cells that are a pixel wide at the axis
        beam = replace(beam, spacing=number("detector_spacing", detector_spacing, SHORTEST, LONGEST, usual))
        limits.check_range("'detector_spacing' over 'pixel_spacing'", beam.spacing / (pixel or beam.spacing), 0.02, 50)
        half = detectors * beam.spacing / 2
        beam = replace(beam, offset=number("detector_offset", detector_offset, -half, half, 0.0))

        places = np.unique(((np.arange(SURVEYED) + 0.5) * slices / SURVEYED).astype(int))
        surveyed = np.stack([checked_rays(self.sinogram[index], index) for index in places.tolist()])
        check_line_integrals(surveyed, beam)
        self.air = air_level(surveyed, beam)
        surveyed -= self.air
        if self.air:
            self.notes += (
                f"air reads {self.air:.3g}, as if the flat field had another brightness; that was taken off",
            )
        if detector_offset is None:
            beam = self.centred(surveyed, beam)

        extent = extent_of(surveyed, beam)
        size, self.pixel = image_grid(beam, extent, size, pixel)
        self.geometry = beam.scaled(1 / self.pixel, size)
        self.grid = placed_grid((size, size, slices), (self.pixel, self.pixel), slice_spacing, affine)
        self.truncated = extent.truncated
        self.radius = 0.0 if extent.fits(size * self.pixel) else extent.radius / self.pixel
        self.complete = self.fills(size)
        if self.truncated:
            self.notes += (
                "the views are truncated: the object is wider than the detector, or the flat field is missing. "
                "Values may be shifted, most of all near the rim, and there is no error bar",
            )
        known = detector_spacing is not None or pixel_spacing is not None
        if not known:
            self.notes += ("its spacing is unknown, so a detector cell was taken to be 1 mm wide",)
        self.units = units_of(sketch(surveyed, beam, extent.radius), water, known, self.truncated)
        self.notes += self.units.notes

    def fills(self, size: int) -> bool:
        """Whether the views are enough for the FBP to be the truth, in an image of `size`."""
        gaps = self.geometry.gaps()[0]
        return bool(len(gaps) >= size / 2 and gaps.sum() - gaps.max() > 3) and not self.truncated

    def centred(self, surveyed: np.ndarray, beam: Geometry) -> Geometry:
        estimate = find_centre(surveyed, beam, whole=not extent_of(surveyed, beam).truncated)
        if estimate is None or (estimate.error > 1 and not estimate.settled):
            self.notes += (
                "these views don't show the centre of rotation, so it was taken to be the detector's middle; "
                "give detector_offset if it isn't",
            )
            return beam
        offset = estimate.settled * beam.spacing
        if offset:
            self.notes += (
                f"the centre of rotation was found at cell {(beam.detectors - 1) / 2 - estimate.settled:.2f}: "
                f"detector_offset is {offset:+.4g} mm, or {estimate.settled:+.2f} cells",
            )
        return replace(beam, offset=offset)

    def seed_name(self, stacks: Stacks) -> str:
        return outline(self.read(stacks, self.slices // 2)["sinogram"])

    def describe(self) -> str:
        g, sampled = self.geometry, "fully sampled" if self.complete else "undersampled"
        beam = "parallel" if g.source is None else f"{'curved' if g.curved else 'flat'} fan"
        return (
            f"sinogram, {'truncated' if self.truncated else sampled}: {beam} beam, {len(g.angles)} views "
            f"({g.directions} distinct), {g.detectors} cells, detector_offset {g.offset * self.pixel:.4g} mm"
        )

    def load(self, truth: bool) -> Stacks:
        return {"sinogram": self.sinogram}

    def read(self, stacks: Stacks, index: int) -> dict[str, np.ndarray]:
        rays = checked_rays(stacks["sinogram"][index], index)
        return {"sinogram": rays - np.float32(self.air) if self.air else rays}

    def fbp(self, rays: Tensor, size: int) -> Tensor:
        """(batch, 1, size, size) in the scan's units, from all the views of slices that `read` gave."""
        pixel = self.pixel * self.geometry.size / size
        return self.units.of(filtered_back_projection(rays, self.geometry.on_grid(size)) / pixel)


def checked_rays(rays: np.ndarray, index: int) -> np.ndarray:
    if rays.dtype.kind not in "uif":
        raise InputError(f"its 'sinogram' holds {rays.dtype}, not real numbers")
    sinogram = np.ascontiguousarray(rays, dtype=np.float32)
    if not np.isfinite(sinogram).all():
        dead = np.argwhere(~np.isfinite(sinogram))
        raise InputError(
            f"slice {index} has {len(dead)} dead rays (infinite or NaN), the first at view {dead[0, 0]}, "
            f"detector {dead[0, 1]}. Interpolate over them, or raise zero counts to 1 before the logarithm"
        )
    if sinogram.max() > 50:
        raise InputError(
            f"its 'sinogram' reaches {sinogram.max():.4g}, but line integrals −ln(I/I₀) stay under 50. "
            "Convert counts or pixel sums first"
        )
    return sinogram


def checked_angles(given: Any, views: int) -> tuple[float, ...]:
    angles = numbers("angles", given).ravel()
    if len(angles) != views:
        raise InputError(f"has {len(angles)} angles for {views} views; 'sinogram' is (slices, views, detectors)")
    if np.ptp(angles) > 4 * math.pi + 0.01:
        raise InputError(f"its angles span {np.ptp(angles):.4g}, which looks like degrees; give radians. {REBIN}")
    if np.ptp(angles) < 1e-3:
        raise InputError("its angles are all the same; give each view's angle, in radians")
    return tuple(angles.tolist())


def with_fan(beam: Geometry, source: Any, beyond: Any, shape: Any) -> Geometry:
    form = "flat" if shape is None else text(shape).strip().lower()
    if form not in ("flat", "curved"):
        raise InputError(f"its 'detector_shape' is '{form}'; it must be flat or curved")
    if source is None and beyond is None and form == "flat":
        return beam
    source, beyond = number("source_distance", source, 1e-3, 1e7), number("detector_distance", beyond, 0, 1e7)
    return replace(beam, source=source, detector=beyond, curved=form == "curved")


def image_grid(beam: Geometry, extent: Extent, size: int, pixel: float) -> tuple[int, float]:
    """The image's size and pixel, where either is 0 because it wasn't given. The beam's lengths are in mm.

    The image spans the detector, and a pixel is as wide as a cell unless the object then doesn't fit.
    """
    widest = math.sqrt(2) * (beam.source or math.inf)
    span = min(2 * beam.field if beam.half_beam else beam.detectors * beam.pitch, 0.9 * widest)
    if not size:
        size = int(np.clip(round(span / (pixel or beam.pitch)), limits.SMALLEST_SIDE, limits.SIDE))
    if not pixel:
        spans = abs(size * beam.pitch - span) <= beam.pitch
        holds = extent.fits(size * beam.pitch) and size * beam.pitch < widest
        pixel = beam.pitch if spans or holds else span / size
    if size * pixel > widest:
        raise InputError(
            f"'source_distance' is {beam.source:g} mm, which is inside the {size * pixel:g} mm image. "
            "Give every length in mm, and the distances from the axis"
        )
    return size, pixel

"""A sinogram: a real CT measurement."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uqrecon import limits
from uqrecon.data.keys import Arranged, as_array, number, numbers, placed_grid, refuse_unused, text
from uqrecon.data.scan import Scan, Stacks, outline
from uqrecon.errors import InputError
from uqrecon.physics.fbp import filtered_back_projection
from uqrecon.physics.geometry import Geometry

MU_WATER = 0.0192  # per mm
REBIN = "Cone-beam and helical data must be rebinned to 2D slices first"


AXES = ("slice", "view", "detector")


class Sinogram(Scan):
    """Line integrals −ln(I/I₀): (slices, views, detectors), or one 2D slice, unless `axes` says otherwise.

    Angles are in radians and lengths in mm. The two distances, from the axis, make it a fan beam.
    """

    modality = "ct"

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
        detector_shape: Any = "flat",
        slice_spacing: Any = None,
        affine: Any = None,
        **unused: Any,
    ) -> None:
        array = as_array(array)
        if len(array.shape) not in (2, 3) or unused.keys() & {"pitch", "table_feed", "cone_angle"}:
            raise InputError(f"its 'sinogram' {array.shape} isn't plain (slices, views, detectors). {REBIN}")
        refuse_unused(unused, Sinogram)
        self.sinogram = Arranged(array, axes or AXES[-len(array.shape) :], AXES)
        slices, views, detectors = self.sinogram.shape
        limits.check_range("the number of views", views, 2, limits.VIEWS)
        limits.check_range("the number of detectors", detectors, limits.SMALLEST_SIDE, limits.DETECTORS)
        size = round(number("image_size", image_size, limits.SMALLEST_SIDE, limits.SIDE, min(detectors, limits.SIDE)))
        self.pixel = pixel = number("pixel_spacing", pixel_spacing, 1e-4, 100, 1.0)
        self.mu_water = number("mu_water", mu_water, 1e-4, 10, MU_WATER)
        self.grid = placed_grid((size, size, slices), (pixel, pixel), slice_spacing, affine)
        spacing = number("detector_spacing", detector_spacing, pixel / 50, pixel * 50, pixel)
        offset = number("detector_offset", detector_offset, -detectors * spacing / 2, detectors * spacing / 2, 0.0)
        self.geometry = Geometry(size, checked_angles(angles, views), detectors, spacing / pixel, offset / pixel)
        if source_distance is not None or detector_distance is not None:
            if (form := text(detector_shape).strip().lower()) not in ("flat", "curved"):
                raise InputError(f"its 'detector_shape' is '{form}'; it must be flat or curved")
            source = number("source_distance", source_distance, size * pixel / math.sqrt(2), 1e7) / pixel
            beyond = number("detector_distance", detector_distance, 0, 1e7) / pixel
            self.geometry = replace(self.geometry, source=source, detector=beyond, curved=form == "curved")
        gaps = self.geometry.gaps()[0]
        self.complete = bool(len(gaps) >= size / 2 and gaps.sum() - gaps.max() > 3)

    def seed_name(self, stacks: Stacks) -> str:
        return outline(self.read(stacks, self.slices // 2)["sinogram"])

    def describe(self) -> str:
        g, sampled = self.geometry, "fully sampled" if self.complete else "undersampled"
        beam = "parallel" if g.source is None else f"{'curved' if g.curved else 'flat'} fan"
        return f"sinogram, {sampled}: {beam} beam, {len(g.angles)} views ({g.directions} distinct), {g.detectors} cells"

    def load(self, truth: bool) -> Stacks:
        stacks = {"sinogram": self.sinogram}
        if not truth:
            return stacks
        sinogram = np.stack([self.read(stacks, index)["sinogram"] for index in range(self.slices)])
        images = [filtered_back_projection(part, self.geometry) for part in torch.from_numpy(sinogram).split(8)]
        return {
            "sinogram": sinogram,
            "image": (torch.cat(images)[:, 0].numpy() / (self.mu_water * self.pixel) - 1) * 1000,
        }

    def read(self, stacks: Stacks, index: int) -> dict[str, np.ndarray]:
        arrays = super().read(stacks, index)
        if arrays["sinogram"].dtype.kind not in "uif":
            raise InputError(f"its 'sinogram' holds {arrays['sinogram'].dtype}, not real numbers")
        sinogram = arrays["sinogram"].astype(np.float32)
        if len(dead := np.argwhere(~np.isfinite(sinogram))):
            raise InputError(
                f"slice {index} has {len(dead)} dead rays (infinite or NaN), the first at view {dead[0, 0]}, "
                f"detector {dead[0, 1]}. Interpolate over them, or raise zero counts to 1 before the logarithm"
            )
        if sinogram.max() > 50:
            raise InputError(
                f"its 'sinogram' reaches {sinogram.max():.4g}, but line integrals −ln(I/I₀) stay under 50. "
                "Convert counts or pixel sums first"
            )
        return arrays | {"sinogram": sinogram}


def checked_angles(given: Any, views: int) -> tuple[float, ...]:
    angles = numbers("angles", given).ravel()
    if len(angles) != views:
        raise InputError(f"has {len(angles)} angles for {views} views; 'sinogram' is (slices, views, detectors)")
    if np.ptp(angles) > 4 * math.pi + 0.01:
        raise InputError(f"its angles span {np.ptp(angles):.4g}, which looks like degrees; give radians. {REBIN}")
    return tuple(angles.tolist())

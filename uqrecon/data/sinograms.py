"""Sinogram files: real CT measurements."""

import math
from dataclasses import replace

import numpy as np
import torch

from uqrecon import limits
from uqrecon.data.arrays import Arrays
from uqrecon.data.scan import Scan, Stacks
from uqrecon.errors import InputError
from uqrecon.physics.fbp import filtered_back_projection
from uqrecon.physics.geometry import Geometry

MU_WATER = 0.0192  # per mm
REBIN = "Cone-beam and helical data must be rebinned to 2D slices first"


class SinogramScan(Scan):
    modality = "ct"

    def __init__(self, arrays: Arrays) -> None:
        self.path, self.arrays, shape = arrays.path, arrays, arrays.shapes["sinogram"]
        if len(shape) not in (2, 3) or any(key in arrays for key in ("pitch", "table_feed", "cone_angle")):
            raise InputError(f"its 'sinogram' {shape} isn't plain (slices, views, detectors). {REBIN}")
        slices, views, detectors = (1, *shape)[-3:]
        limits.check_range("the number of views", views, 2, limits.VIEWS)
        limits.check_range("the number of detectors", detectors, limits.SMALLEST_SIDE, limits.DETECTORS)
        size = round(arrays.number("image_size", limits.SMALLEST_SIDE, limits.SIDE))
        self.pixel = arrays.number("pixel_spacing", 1e-4, 100)
        self.mu_water = arrays.number("mu_water", 1e-4, 10, MU_WATER)
        self.grid = arrays.grid((size, size, slices), (self.pixel,) * 3)
        self.geometry = self.read_geometry(size, views, detectors)
        distinct = self.geometry.directions
        self.complete = distinct >= size / 2 and self.geometry.gaps()[0].sum() - self.geometry.gaps()[0].max() > 3

    def read_geometry(self, size: int, views: int, detectors: int) -> Geometry:
        arrays, angles = self.arrays, self.arrays.numbers("angles").ravel()
        if len(angles) != views:
            raise InputError(f"has {len(angles)} angles for {views} views; 'sinogram' is (slices, views, detectors)")
        if np.ptp(angles) > 4 * math.pi + 0.01:
            raise InputError(f"its angles span {np.ptp(angles):.4g}, which looks like degrees; give radians. {REBIN}")
        spacing = arrays.number("detector_spacing", self.pixel / 50, self.pixel * 50) / self.pixel
        half = detectors * spacing * self.pixel / 2
        offset = arrays.number("detector_offset", -half, half, 0.0) / self.pixel
        geometry = Geometry(size, tuple(angles.tolist()), detectors, spacing, offset)
        if "source_distance" not in arrays and "detector_distance" not in arrays:
            return geometry
        form = arrays.text("detector_shape", "flat").strip().lower()
        if form not in ("flat", "curved"):
            raise InputError(f"its 'detector_shape' is '{form}'; it must be flat or curved")
        source = arrays.number("source_distance", size * self.pixel / math.sqrt(2), 1e7) / self.pixel
        beyond = arrays.number("detector_distance", 0, 1e7) / self.pixel
        return replace(geometry, source=source, detector=beyond, curved=form == "curved")

    def load(self, truth: bool) -> Stacks:
        flat = len(self.arrays.shapes["sinogram"]) == 2
        stacks = {"sinogram": self.arrays.whole("sinogram")[None] if flat else self.arrays.stack("sinogram")}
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

"""What a few slices of a sinogram, (slices, views, detectors), show about its air and its object."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage
import torch

from uqrecon.errors import InputError
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.radon import Radon, Tuning

FAINT = 0.02  # of the largest line integral: anything less is taken for air
SKETCH = 80  # pixels


def outer_ends(slices: np.ndarray, geometry: Geometry) -> list[np.ndarray]:
    """The sinogram read inwards from each end of the detector that should see air."""
    if geometry.half_beam:
        return [slices[..., ::-1] if geometry.offset > 0 else slices]
    return [slices, slices[..., ::-1]]


def noise_of(views: np.ndarray) -> float:
    """The standard deviation of white noise along the last axis."""
    return float(np.median(np.abs(np.diff(views, 2))) / (0.6745 * math.sqrt(6)))


def check_line_integrals(slices: np.ndarray, geometry: Geometry) -> None:
    """Refuse data in which the object is darker than the air, or the air is far below zero."""
    profile, band = slices.mean((0, 1), dtype=float), max(2, geometry.detectors // 30)
    edges = np.stack([end[..., :band].mean((0, 2), dtype=float) for end in outer_ends(slices, geometry)])
    air, smooth = float(edges.mean()), scipy.ndimage.median_filter(profile, 5, mode="nearest")
    darker, brighter = air - smooth.min(), smooth.max() - air
    if darker > max(4 * brighter, 5 * edges.std(), 10 * noise_of(profile), 0.01):
        if air > 0.1 * darker:
            cause = "It looks like transmission I/I₀ or counts: take −ln(I/I₀)"
        else:
            cause = "Its sign looks wrong: give −ln(I/I₀), not ln(I/I₀)"
        raise InputError(
            f"its 'sinogram' is largest at the detector's edges ({air:.3g}), where line integrals are 0 in air. "
            f"{cause}, with the flat field as I₀ and the natural logarithm"
        )
    if smooth.min() < -0.7:
        raise InputError(
            f"its 'sinogram' lies around {smooth.min():.3g} in some cells, but line integrals are 0 in air and "
            "larger elsewhere. Divide by the flat field I₀ before the logarithm, and check the sign of −ln(I/I₀)"
        )


def air_level(slices: np.ndarray, geometry: Geometry) -> float:
    """What air reads, if that isn't 0: the source was brighter or dimmer in the flat field than in the scan.

    An object wider than the detector also leaves its ends above 0, but it thickens inwards or changes as it turns.
    """
    band = max(2, geometry.detectors // 20)
    ends = [end[..., : 2 * band].mean(0, dtype=float) for end in outer_ends(slices, geometry)]
    outer = np.stack([np.median(end[:, :band], 1) for end in ends])
    inner = np.stack([np.median(end[:, band:], 1) for end in ends])
    level, peak = float(np.median(outer)), peak_of(slices)
    if abs(level) < max(FAINT * (peak - level), 1e-6):
        return 0.0
    steady = outer.std() < 0.15 * level + 1.5 * noise_of(ends[0][:, : band + 1]) / math.sqrt(band)
    flat = (inner - outer).mean() < 0.04 * level
    return level if level < 0 or (steady and flat and level < 0.7 * peak) else 0.0


def cleaned(slices: np.ndarray) -> np.ndarray:
    """Without bad cells and outliers, and with at most a few hundred views."""
    return np.asarray(scipy.ndimage.median_filter(slices[:, :: stride_of(slices)], (1, 1, 3), mode="mirror"))


def stride_of(slices: np.ndarray) -> int:
    return math.ceil(slices.shape[1] / 240)


def peak_of(slices: np.ndarray) -> float:
    return float(cleaned(slices).max())


@dataclass(frozen=True)
class Extent:
    """How far an object reaches.

    Attributes:
        shadow: (θ, p) of the rays that met it.
        radius: From the axis, in the geometry's pixels. It is a guess if the object is `truncated`: wider than the
            detector.
    """

    shadow: tuple[np.ndarray, np.ndarray]
    radius: float
    truncated: bool

    def fits(self, width: float) -> bool:
        """Whether it lies within a square image, corners included."""
        theta, p = self.shadow
        outside = np.abs(p) > (width / 2 + 1) * (np.abs(np.cos(theta)) + np.abs(np.sin(theta)))
        return bool(outside.sum() <= 2 + 1e-3 * len(p)) and not (self.truncated and self.radius > width / 2)


def extent_of(slices: np.ndarray, geometry: Geometry) -> Extent:
    views = cleaned(slices)
    noise = min(noise_of(end[..., : max(4, geometry.detectors // 20)]) for end in outer_ends(slices, geometry))
    peak = float(views.max())
    faint = FAINT * peak + 5 * noise
    # A cell is in the shadow only if its neighbours are, which a stripe's aren't.
    met = scipy.ndimage.minimum_filter1d(views, 3).max(0) > max(faint, 0)
    theta, p = (part[met.ravel()] for part in replace(geometry, angles=geometry.angles[:: stride_of(slices)]).rays())
    radius = float(np.quantile(np.abs(p), 0.9999)) + 2 * geometry.pitch if len(p) else geometry.field
    edge = max(float(np.quantile(end[..., :3].min(-1), 0.97, axis=1).max()) for end in outer_ends(views, geometry))
    truncated = edge > max(faint + FAINT * peak, 0)
    if truncated:  # as if it were a uniform disc
        radius = 1.1 * geometry.reach[1] / math.sqrt(1 - min(edge / peak, 0.93) ** 2)
    return Extent((theta, p), radius, truncated)


def sketch(slices: np.ndarray, geometry: Geometry, radius: float) -> np.ndarray:
    """Small, rough images of the whole object, in attenuation for each of the geometry's pixels."""
    width = 2 * min(radius, 0.7 * (geometry.source or math.inf))
    binning = int(np.clip(width / SKETCH / geometry.pitch, 1, geometry.detectors // 8))
    bins, views = geometry.detectors // binning, geometry.nearest_views(min(geometry.directions, SKETCH))
    data = slices[:, views, : bins * binning].reshape(len(slices), len(views), bins, binning).mean(-1)
    cut = geometry.widened(0, bins * binning - geometry.detectors).with_views(views)
    coarse = replace(cut, detectors=bins, spacing=cut.spacing * binning).scaled(SKETCH / width, SKETCH)
    physics, measured = Radon(coarse, tuning=Tuning(matrix_limit=0)), torch.as_tensor(data, dtype=torch.float32)
    image = ahead = torch.zeros(len(slices), 1, SKETCH, SKETCH)
    for step in range(16):
        misfit = measured - physics.forward(ahead)
        image, previous = physics.constrain(ahead + physics.adjoint(physics.precondition(misfit))), image
        ahead = image + step / (step + 3) * (image - previous)
    return np.asarray(image[:, 0].numpy() * SKETCH / width)


def main_material(images: np.ndarray) -> float:
    """The attenuation that half of the object's mass lies below; 0 if there is no object."""
    values = np.sort(images[images > 0])
    return float(values[np.searchsorted(values.cumsum(dtype=float), values.sum() / 2)]) if values.size else 0.0


def densest(images: np.ndarray) -> float:
    return float(np.quantile(images, 0.9995))


def familiar_level(images: np.ndarray) -> float:
    """The attenuation to show a network as water: the main material's, unless the densest would outshine bone."""
    return max(main_material(images), densest(images) / 3)

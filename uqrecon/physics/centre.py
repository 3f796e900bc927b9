"""Finds the centre of rotation in a sinogram. Offsets are `Geometry.offset`, in cells."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage

from uqrecon.physics.geometry import Geometry

LEAST_OVERLAP = 0.08  # of the detector, between a view and its opposite
SMALLEST_OFFSET = 0.15
MOST_VIEWS = 96  # that are compared with their opposites


@dataclass(frozen=True)
class Estimate:
    """An offset and its standard error."""

    offset: float
    error: float

    @property
    def settled(self) -> float:
        """Exactly zero, unless the scan is clearly off centre."""
        return 0.0 if abs(self.offset) < SMALLEST_OFFSET + 2 * self.error else round(self.offset, 2)


def find_centre(slices: np.ndarray, geometry: Geometry, whole: bool) -> Estimate | None:
    """The surest of the estimates that the scan allows.

    Args:
        slices: (slices, views, detectors) with air at 0.
        whole: Whether every view sees the whole object.
    """
    # Slices turn about one axis, so their sum is a sinogram too, with less noise. The median drops bad cells.
    sinogram = scipy.ndimage.median_filter(slices.mean(0, dtype=float), (1, 3), mode="nearest")
    if np.ptp(sinogram) == 0:
        return None
    estimates = [from_opposite_rays(sinogram, geometry)]
    if geometry.source is None:
        estimates.append(from_seam(sinogram, geometry))
        estimates.append(from_centre_of_mass(sinogram, geometry) if whole else None)
    return min(filter(None, estimates), key=lambda estimate: estimate.error, default=None)


def disagreement(sinogram: np.ndarray, geometry: Geometry, mirror: int) -> tuple[float, int]:
    """How far rays differ from their opposites, if cell k faces cell `mirror` − k; and in how many views.

    An opposite ray is interpolated between the two views around it. Unrelated rays score about 1.
    """
    last = geometry.detectors - 1
    cells = np.arange(max(0, mirror - last), min(last, mirror) + 1)
    fan = replace(geometry, offset=(last - mirror) / 2 * geometry.spacing).fan_angles[cells]
    turn = np.array(geometry.angles) % (2 * np.pi)
    order = np.argsort(turn)
    ring = np.append(turn[order], turn[order[0]] + 2 * np.pi)
    gaps, views = np.diff(ring), order[:: math.ceil(len(order) / MOST_VIEWS)]
    wanted = (turn[views, None] + np.pi - 2 * fan - ring[0]) % (2 * np.pi) + ring[0]
    before = np.minimum(np.searchsorted(ring, wanted, "right") - 1, len(gaps) - 1)
    share = (wanted - ring[before]) / np.maximum(gaps[before], 1e-9)
    measured = (gaps[before] < min(4 * gaps.mean(), 0.9)) | (np.minimum(share, 1 - share) * gaps[before] < 1e-3)
    if measured.sum() < LEAST_OVERLAP * geometry.detectors:
        return np.inf, 0
    lower, upper = (sinogram[order[view % len(order)], mirror - cells] for view in (before, before + 1))
    own, opposite = sinogram[np.ix_(views, cells)][measured], (lower + share * (upper - lower))[measured]
    blank = 1e-4 * np.ptp(sinogram[views]) ** 2 * (1 - len(cells) / geometry.detectors) ** 4  # air matches any air
    score = (np.mean((own - opposite) ** 2) + blank) / (own.var() + opposite.var() + blank + 1e-30)
    return float(score), int(measured.any(1).sum())


def from_opposite_rays(sinogram: np.ndarray, geometry: Geometry) -> Estimate | None:
    """Tries every centre on a coarse detector, and then those near the best on the whole one."""
    cells, binning = geometry.detectors, math.ceil(geometry.detectors / 96)
    bins = cells // binning
    coarse = sinogram[:, : bins * binning].reshape(-1, bins, binning).mean(-1)
    binned = replace(geometry, detectors=bins, spacing=geometry.spacing * binning)
    margin = max(3, round(LEAST_OVERLAP * bins))
    scores = {mirror: disagreement(coarse, binned, mirror)[0] for mirror in range(margin, 2 * bins - 1 - margin)}
    rough = min(scores, key=scores.__getitem__)
    if scores[rough] > 0.5:
        return None
    smooth, middle = scipy.ndimage.gaussian_filter1d(sinogram, 1.0, mode="nearest"), (rough + 1) * binning - 1
    mirrors = range(middle - binning - 2, middle + binning + 3)
    fine = [disagreement(smooth, geometry, mirror) for mirror in mirrors]
    best = int(np.argmin([score for score, _ in fine[1:-1]])) + 1
    (left, _), (least, views), (right, _) = fine[best - 1 : best + 2]
    curvature = left - 2 * least + right
    if not 0 < curvature < np.inf:
        return None
    step = (left - right) / (2 * curvature)
    floor = max(least - curvature * step**2 / 2, 0)
    return Estimate((cells - 1 - mirrors[best] - step) / 2, 0.02 + 0.3 * math.sqrt(floor / curvature / views))


def from_seam(sinogram: np.ndarray, geometry: Geometry) -> Estimate | None:
    """Half a turn of parallel views: the last nearly mirrors the first, and its neighbour says how nearly."""
    gaps = geometry.gaps(2 * np.pi)[0]
    turn = np.array(geometry.angles) % (2 * np.pi)
    start = np.sort(turn)[np.diff(np.sort(turn), prepend=turn.max() - 2 * np.pi).argmax()]
    along, views = np.unique(((turn - start) % (2 * np.pi)).round(6), return_index=True)
    missing = gaps.max() - np.pi
    if len(views) < 4 or not 1e-3 < missing < min(0.2, 3 * np.median(gaps)):
        return None
    first, second, previous, last = sinogram[views[[0, 1, -2, -1]]]
    pairs = (last, first), (last, previous[::-1]), (second[::-1], first)
    found = [from_opposite_rays(np.stack(pair), replace(geometry, angles=(0.0, np.pi))) for pair in pairs]
    if found[0] is None or found[1] is None or found[2] is None:
        return None
    drifts = missing * np.array([found[1].offset / (along[-1] - along[-2]), -found[2].offset / along[1]])
    error = 0.05 + found[0].error / 2 + abs(drifts[0] - drifts[1]) / 2 + 0.1 * abs(drifts.mean())
    return Estimate(found[0].offset + float(drifts.mean()), float(error))


def from_centre_of_mass(sinogram: np.ndarray, geometry: Geometry) -> Estimate | None:
    """In a parallel beam, a whole object's centre of mass follows a sinusoid about the axis."""
    shadow = np.flatnonzero(scipy.ndimage.uniform_filter1d(sinogram, 3).max(0) > 0.03 * sinogram.max())
    if len(shadow) == 0 or geometry.directions < 4:
        return None
    # Air far from the object would add its errors with a long lever.
    cells = np.arange(max(0, int(shadow[0]) - 3), min(geometry.detectors, int(shadow[-1]) + 4))
    masses, places = sinogram[:, cells].sum(1), cells - (geometry.detectors - 1) / 2
    if masses.min() <= 0:
        return None
    angles, centres = np.array(geometry.angles), sinogram[:, cells] @ places / masses
    terms = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], 1)
    fit, inverse = np.linalg.lstsq(terms, centres)[0], np.linalg.pinv(terms.T @ terms / len(angles))
    # Hardening and uneven gains are the same from view to view, so more views don't average them away.
    scatter = (centres - terms @ fit).std() + 0.02 * len(cells) * masses.std() / masses.mean()
    profile = sinogram[:, cells].mean(0)
    gains = np.median(np.abs(np.diff(profile, 3))) / 3 * np.linalg.norm(cells - cells.mean()) / masses.mean()
    return Estimate(-float(fit[0]), float(0.02 + gains + scatter * math.sqrt(inverse[0, 0])))

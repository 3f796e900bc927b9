"""Which samples of k-space to keep. Masks are booleans, with the centre of k-space in the middle."""

import numpy as np
import scipy.ndimage

from uqrecon.errors import InputError
from uqrecon.physics.acquisition import Acquisition


def line_mask(lines: int, acquisition: Acquisition, seed: int | tuple[int, ...]) -> np.ndarray:
    """(lines,). The draw equals the fastmri package's for the same seed."""
    factor = acquisition.acceleration
    if factor == 1:
        return np.ones(lines, dtype=bool)
    centre = max(1, round(lines * acquisition.centre))
    if centre >= lines / factor:
        raise InputError(f"{centre} centre lines of {lines} use up the whole line budget of acceleration {factor:g}")
    rng = np.random.RandomState(seed)
    mask = np.zeros(lines, dtype=bool)
    if acquisition.mask == "random":
        mask = rng.uniform(size=lines) < (lines / factor - centre) / (lines - centre)
    else:
        even = acquisition.mask == "equispaced"
        step = factor if even else factor * (centre - lines) / (centre * factor - lines)
        positions = np.arange(rng.randint(0, round(step)), lines - 0.5 if even else lines - 1, step)
        mask[np.around(positions).astype(int)] = True
    return mask | middle(lines, centre)


def middle(length: int, count: int) -> np.ndarray:
    first = (length - count + 1) // 2
    return (np.arange(length) >= first) & (np.arange(length) < first + count)


def regular_lines(lines: int, step: float, centre: int, rng: np.random.Generator) -> np.ndarray:
    mask = middle(lines, centre)
    mask[np.arange(rng.integers(int(step)), lines - 0.5, step).round().astype(int)] = True
    return mask


def random_lines(lines: int, acceleration: float, centre: int, falloff: float, rng: np.random.Generator) -> np.ndarray:
    """Lines whose density falls away from the centre as a power `falloff`; at 0 it is even."""
    mask = middle(lines, centre)
    density = (1.1 - np.abs(np.linspace(-1, 1, lines))) ** falloff * ~mask
    return mask | (rng.random(lines) * density.sum() < density * (lines / acceleration - centre))


def point_mask(shape: tuple[int, int], acceleration: float, centre: int, rng: np.random.Generator) -> np.ndarray:
    """Single samples with a square centre. They are random, or keep apart as in a Poisson-disc mask."""
    radius = np.hypot(np.linspace(-1, 1, shape[0])[:, None], np.linspace(-1, 1, shape[1]))
    density = (0.25 + radius) ** -rng.uniform(0, 2) * (radius < rng.choice([1, 2]))
    order = rng.random(shape)
    if rng.random() < 0.6:
        # Without its low frequencies, noise has its lowest values evenly spread.
        order = (order - scipy.ndimage.gaussian_filter(order, 1.0)).ravel().argsort().argsort().reshape(
            shape
        ) / order.size
    return (order * density.mean() * acceleration < density) | np.outer(
        middle(shape[0], centre), middle(shape[1], centre)
    )

"""Which k-space lines to keep. The draws equal the fastmri package's for the same seed."""

import numpy as np

from uqrecon.errors import InputError
from uqrecon.physics.acquisition import Acquisition


def line_mask(lines: int, acquisition: Acquisition, seed: int | tuple[int, ...]) -> np.ndarray:
    """(lines,) of booleans, with the centre of k-space in the middle."""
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
    first = (lines - centre + 1) // 2
    mask[first : first + centre] = True
    return mask

"""Everything that the CT simulator draws: how often, and over what range."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Draw:
    """With probability `chance`, a number whose logarithm is uniform between `low` and `high`; otherwise 0."""

    chance: float
    low: float = 1.0
    high: float = 1.0

    def __call__(self, rng: np.random.Generator) -> float:
        happens, place = rng.random(2)
        return self.low * math.pow(self.high / self.low, place) if happens < self.chance else 0.0


# The scanner, in "broad" draws.
SCANNERS = 240  # for each image size; each one's operator is built once
FEWEST_VIEWS = 8
SPARSE_VIEWS = Draw(1, 0.055, 0.45)  # for each pixel across the image
DENSE_VIEWS = Draw(0.25, 0.45, 8)
FAN = Draw(0.4, 0.9, 6)  # the source's distance, in image widths
SHORT_SCAN = Draw(0.2)  # a fan beam over half a turn and the fan
LIMITED_ANGLE = Draw(0.05, 0.5, 0.9)  # of half a turn
UNEVEN_ANGLES = Draw(0.15, 0.05, 0.4)  # of the gap between views
PITCH = Draw(0.55, 0.35, 1.6)  # a cell's width in pixels, where it isn't 1
OFFSET = Draw(0.2, 0.2, 5)  # cells
HALF_BEAM = Draw(0.05, 0.1, 0.6)  # the short side's reach over the long side's

# The scene, in "broad" draws for training.
SIZES = (0.5, 0.5, 0.625, 0.625, 0.75, 1.0)  # of the image's size, or of LARGEST if that is less
LARGEST = 256
NARROW_DETECTOR = Draw(0.55)  # it takes in the image's circle, and not its corners
TRUNCATION = Draw(0.06, 0.55, 0.9)  # of that circle
OBJECT = Draw(0.45)  # a made object or a specimen, in place of the anatomy
OBJECT_BLUR = Draw(0.65, 0.25, 1.5)  # pixels
ZOOM = Draw(1, 0.45, 2)  # the anatomy's pixels, against those of a slice LARGEST across
METAL = Draw(0.08, 3, 9)  # times water

# The flaws, in "realistic" and "broad" draws. Levels are shares of the largest line integral.
FLAWLESS = Draw(0.3)  # of broad draws: a computed sinogram, with photon noise at most
OWN_PROJECTOR = Draw(0.5)  # of those that show anatomy; the others come from the finer grid
FINER = 2  # the grid that is projected, and the rays for each cell
LONGEST_PATH = Draw(1, 1, 7)  # the largest line integral, where the scene has no size in mm
PHOTONS = Draw(0.95, 4e3, 2e7)
FLAWLESS_PHOTONS = Draw(0.45, 5e3, 1e6)
QUIET_PHOTONS = Draw(1, 3e5, 1e7)  # in a realistic draw that states none
WHITE_NOISE = Draw(0.15, 0.001, 0.02)
DETECTOR_BLUR = Draw(0.5, 0.2, 0.6)  # cells
CROSSTALK = Draw(0.35, 0.4, 1.0)  # cells over which the noise is smeared
CENTRE_ERROR = Draw(0.5, 0.03, 0.3)  # cells
HARDENING = Draw(0.55, 0.02, 0.45)  # the longest path reads 1 / (1 + this) of its length
STRIPES = Draw(0.5, 3e-4, 8e-3)
BAD_CELLS = Draw(0.12, 0.01, 0.1)
OUTLIERS = Draw(0.06, 0.05, 0.6)
DRIFT = Draw(0.5, 3e-4, 6e-3)
AIR_LEVEL = Draw(0.4, 1e-3, 0.015)
CLIPPED_AIR = Draw(0.12)  # rays that missed everything were set to zero

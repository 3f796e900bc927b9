"""Whether a sinogram's image is in Hounsfield units or in attenuation."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uqrecon.errors import InputError
from uqrecon.physics.survey import densest, familiar_level, main_material

MU_WATER = 0.0192  # per mm
SOFT_TISSUE = (0.75, 1.35)  # times water: from fat to enhanced blood, with room for another tube voltage
LEAST_SOFT_TISSUE = 0.25  # of a body's mass
LIGHTEST_BODY = 0.6  # times water
REMEDY = "Give lengths in mm, and line integrals as −ln(I/I₀) with the natural logarithm and no other scale"


@dataclass(frozen=True)
class Units:
    """
    Attributes:
        water: Per mm. For an image in attenuation, it is the level that the network is shown as water.
        peak: Roughly the largest attenuation.
    """

    hounsfield: bool
    water: float
    peak: float
    notes: tuple[str, ...] = ()

    def of(self, attenuation: Tensor) -> Tensor:
        return (attenuation / self.water - 1) * 1000 if self.hounsfield else attenuation


def units_of(sketches: np.ndarray, mu_water: float, spacing_known: bool, truncated: bool) -> Units:
    """From rough images in attenuation per mm. `mu_water` is 0 if it wasn't given."""
    main, peak = main_material(sketches), densest(sketches)
    if mu_water:
        if main > 6 * mu_water or 0 < peak < 0.15 * mu_water:
            raise InputError(
                f"its object attenuates about {main:.3g} per mm, which is {main / mu_water:.3g} times its 'mu_water', "
                f"so the scale looks wrong. {REMEDY}; or leave out mu_water, for an image of attenuation"
            )
        return Units(True, mu_water, peak)
    # What lies beyond a detector's reach is spread thinly over the sketch, so less of it looks like tissue.
    least = LEAST_SOFT_TISSUE / 2 if truncated else LEAST_SOFT_TISSUE
    soft = sketches[(sketches > SOFT_TISSUE[0] * MU_WATER) & (sketches < SOFT_TISSUE[1] * MU_WATER)]
    too_light = 0 < main < LIGHTEST_BODY * MU_WATER  # at a smaller scale, bone would pass for soft tissue
    if spacing_known and soft.sum() >= least * sketches.sum() and not too_light:
        return Units(True, MU_WATER, peak)
    note = "the image is attenuation per mm, not HU"
    if spacing_known:
        note += (
            f": the object attenuates about {main:.3g} per mm, and a body about {MU_WATER}. "
            f"If it is a body, the scale is wrong. {REMEDY}; or give mu_water"
        )
    return Units(False, familiar_level(sketches) or MU_WATER, peak or MU_WATER, (note,))

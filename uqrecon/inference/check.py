"""Can any image explain a real measurement, given its noise? If not, it isn't what its file says it is."""

from dataclasses import replace

import torch

from uqrecon.devices import full_precision
from uqrecon.inference.measured import MeasuredScan
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import least_squares

SLICES, ROUNDS = 3, 4
WORSE_THAN_NOTHING = 1.2  # a blank image leaves a relative residual of 1
DIVERGED = "fits the measurement worse than a blank image does. Try another checkpoint, or set method to tv"


def least_misfit(measurement: Measurement, enough: float) -> float:
    """What least squares leaves unexplained. It stops once that is under `enough`."""
    physics, data = measurement.physics.thinned(measurement.data)
    residual = data
    for _ in range(ROUNDS):
        residual = residual - physics.forward(least_squares(replace(measurement, data=residual, physics=physics)))
        if (left := physics.misfit(residual, data)) < enough:
            break
    return left


@torch.no_grad()
def complaint(measured: MeasuredScan) -> str | None:
    """Judged on the strongest of a few slices, since a slice of air is all noise, and a slip is common to all."""
    if not measured.scan.is_measurement:
        return None
    slices, limit = measured.scan.slices, measured.modality.misfit_limit
    indices = sorted({int((place + 0.5) * slices / SLICES) for place in range(SLICES)})
    measurements = [measured.sample_of([index]).measurement for index in indices]
    with full_precision(measured.measure.device):
        left = least_misfit(max(measurements, key=lambda m: float(m.data.norm() * m.scale)), limit)
    if left < limit:
        return None
    return (
        f"no image explains this measurement: beyond its noise, {left:.1%} of it is left over, and a sound scan "
        f"leaves under {100 * limit:g}%. Likely causes: {measured.modality.slips}"
    )

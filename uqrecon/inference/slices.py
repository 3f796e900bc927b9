"""A method's images as a slice's maps, in real units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uqrecon.inference.sampling import Reconstruction
from uqrecon.modalities.base import Sample
from uqrecon.uncertainty.novelty import BRIGHTEST, EPISTEMIC, HOT_SPOT, MISFIT_SPOT, Signals, log_contrast, log_peak

UNCALIBRATED = "uncalibrated_error"


@dataclass(frozen=True)
class SliceResult:
    """
    Attributes:
        maps: By kind: `recon`, `direct`, the error bar, and any of `au`, `eu`, `truth`, `sample_000` and so on.
        predicted: The predicted error, before calibration.
        residual: ‖y − Ax̂‖ / ‖y‖.
        peak_error: A logarithm, like the signals.
    """

    index: int
    maps: dict[str, np.ndarray]
    predicted: np.ndarray
    residual: float
    signals: Signals
    peak_error: float | None


def in_real_units(
    sample: Sample, result: Reconstruction, factor: float | None, variances: bool
) -> Iterator[SliceResult]:
    """Without a calibration `factor`, the predicted error gets a name that claims no level."""
    measurement, physics = sample.measurement, sample.measurement.physics
    scale = measurement.scale.view(-1, 1, 1, 1)

    def image(values: Tensor) -> np.ndarray:
        return measurement.in_units(values)[:, 0].cpu().numpy()

    def spread(values: Tensor, power: int) -> np.ndarray:
        return (measurement.crop(values) * scale**power)[:, 0].cpu().numpy()

    misfit = measurement.data - physics.forward(result.state)
    residuals = misfit.flatten(1).norm(dim=1) / measurement.data.flatten(1).norm(dim=1).clamp(min=1)
    spots = physics.adjoint(physics.precondition(misfit)).abs()
    signals = {
        HOT_SPOT: log_contrast(result.predicted_error),
        MISFIT_SPOT: log_contrast(spots.mean(1, keepdim=True)),
        BRIGHTEST: log_peak(result.mean),
        EPISTEMIC: log_peak(result.epistemic),
        "predicted error": log_peak(result.predicted_error),
        "data residual": log_peak(spots),
    }
    predicted, maps = spread(result.predicted_error, 1), {"recon": image(result.mean)}
    if variances:
        maps |= {"au": spread(result.aleatoric, 2), "eu": spread(result.epistemic, 2)}
    maps |= {UNCALIBRATED: predicted} if factor is None else {"halfwidth": factor * predicted}
    maps |= {f"sample_{n:03}": image(result.samples[:, n : n + 1]) for n in range(result.samples.shape[1])}
    maps |= {} if sample.truth is None else {"truth": image(sample.truth)}
    maps["direct"] = image(physics.direct(measurement.data))
    errors = None if sample.truth is None else log_peak((sample.truth - result.mean).abs())
    for i, (_, index) in enumerate(measurement.keys):
        own, signalled = {k: v[i] for k, v in maps.items()}, {k: v[i] for k, v in signals.items()}
        yield SliceResult(int(index), own, predicted[i], float(residuals[i]), signalled, errors[i] if errors else None)

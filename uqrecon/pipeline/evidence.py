"""What one scan says about a method's errors."""

from dataclasses import dataclass

import numpy as np

from uqrecon.data.case import Case
from uqrecon.errors import InputError
from uqrecon.inference.evaluator import Evaluator
from uqrecon.inference.measured import MeasuredScan
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.slices import SliceResult
from uqrecon.inference.trials import region_trials
from uqrecon.physics.acquisition import Acquisition
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.calibration import ScanCondition
from uqrecon.uncertainty.conformal import sample_slices, upper_quantiles
from uqrecon.uncertainty.novelty import Signals
from uqrecon.uncertainty.regions import Trial

SLICES = 4  # of a scan, for one acquisition
SMALLEST_DRAW = 64  # pixels


@dataclass(frozen=True)
class Evidence:
    """One slice. `ratios` are quantiles of |error| / predicted error, which stand for `weight` pixels of the body."""

    patient: str
    condition: ScanCondition
    weight: float
    ratios: np.ndarray
    trials: list[Trial]
    signals: Signals
    peak_error: float


def body_ratios(measured: MeasuredScan, result: SliceResult) -> np.ndarray:
    body = measured.reference.body(result.maps["truth"])
    errors = np.abs(result.maps["recon"] - result.maps["truth"])[body]
    return errors / np.maximum(result.predicted[body], 1e-12 * measured.reference.span)


def judge(
    reconstructor: Reconstructor, measured: MeasuredScan, patient: str, weights: dict[int, float], with_regions: bool
) -> list[Evidence]:
    """Regions take a second reconstruction, so only the first slice has them."""
    evidence: list[Evidence] = []
    for result in reconstructor.slices(measured, list(weights)):
        if len(ratios := body_ratios(measured, result)):
            condition = measured.condition_of(result.index) if measured.is_broad else measured.condition
            wanted = with_regions and not evidence
            trials = region_trials(reconstructor, measured, result, condition.difficulty) if wanted else []
            about = upper_quantiles(ratios), trials, result.signals, result.peak_error or 0.0
            evidence.append(Evidence(patient, condition, weights[result.index], *about))
    return evidence


def collect(
    evaluator: Evaluator, acquisitions: list[Acquisition], draws: dict[Case, int], case: Case
) -> list[list[Evidence]]:
    """For each acquisition, a sample of the scan's slices. A broad one is drawn `draws` times, each at its own size."""
    reconstructor, volume = evaluator.reconstructor.quick(), evaluator.volume(case)
    if (whole := reconstructor.open(volume)).condition.source == "measured":
        raise InputError(f"{case.path}: isn't fully sampled, so it has no truth to calibrate against")
    reconstructor.verify(whole)
    areas = np.array([whole.reference.body(truth).sum() for truth in whole.truths()])
    rng, side, collected = numpy_rng(whole.name, "calibration"), max(whole.grid.stack_shape[1:]), []
    for acquisition in acquisitions:
        measured, evidence = whole.under(acquisition), []
        if not measured.is_broad:
            evidence = judge(reconstructor, measured, case.patient, sample_slices(areas, SLICES, rng), True)
        elif not volume.scan.is_measurement:
            for draw in range(draws[case]):
                size = side if rng.random() < 0.5 else max(side // int(rng.choice([2, 2, 4])), min(side, SMALLEST_DRAW))
                drawn = measured.redrawn(draw, size)
                weights = {index: weight / draws[case] for index, weight in sample_slices(areas, 1, rng).items()}
                evidence += judge(reconstructor, drawn, case.patient, weights, draw % 2 == 0)
        collected.append(evidence)
    return collected

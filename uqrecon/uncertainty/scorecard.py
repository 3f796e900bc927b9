"""Scores by patient, and their means with bootstrap intervals."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty import scores as score
from uqrecon.uncertainty.scores import Scores
from uqrecon.uncertainty.tally import Tally

HIGHER_IS_BETTER = ("psnr", "ssim", "coverage", "correlation", "contrast", "narrowing")


@dataclass(frozen=True)
class Scorecard:
    patients: dict[str, Scores]
    curves: dict[str, list[float]]

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each score's mean over patients, its 95% interval and the worst patient."""
        table = {}
        for name in dict.fromkeys(name for scores in self.patients.values() for name in scores):
            values = {patient: scores[name] for patient, scores in self.patients.items() if name in scores}
            pick = min if any(word in name for word in HIGHER_IS_BETTER) else max
            worst = pick(values, key=values.__getitem__)
            table[name] = mean_interval(list(values.values())) | {"worst_patient": worst, "worst": values[worst]}
        return table


def resamples(count: int, draws: int = 2000) -> Iterable[np.ndarray]:
    """The same bootstrap draws for the same count, so that two models' scores can be paired."""
    rng = numpy_rng("bootstrap")
    return (rng.integers(count, size=(min(100, draws - done), count)) for done in range(0, draws, 100))


def mean_interval(values: Sequence[float] | np.ndarray) -> dict[str, Any]:
    """One patient gives no interval."""
    array, low, high = np.asarray(values, dtype=float), None, None
    if len(array) > 1:
        means = np.concatenate([array[draws].mean(1) for draws in resamples(len(array))])
        low, high = np.quantile(means, [0.025, 0.975]).tolist()
    return {"mean": float(array.mean()), "low": low, "high": high, "patients": len(array)}


def make_scorecard(tallies: Iterable[tuple[str, Tally]], unit: float, level: float) -> Scorecard:
    """The baseline interval has one width for everyone, chosen on these very patients to cover as much as ours."""
    patients, profiles, curves = {}, {}, []
    for patient, tally in tallies:
        patients[patient] = score.summed_scores(tally, unit) | score.sampled_scores(tally, unit, level)
        curves.append(score.coverage_curves(tally))
        if (profile := score.error_profile(tally)) is not None:
            profiles[patient] = profile
    if profiles:
        coverage = np.mean([patients[patient]["coverage"] for patient in profiles])
        constant = float(np.quantile(np.concatenate(list(profiles.values())), coverage))
        for patient, profile in profiles.items():
            patients[patient]["constant_width"] = unit * 2 * constant
            patients[patient]["constant_interval_score"] = unit * score.interval_score(profile, constant, level)
    kinds = dict.fromkeys(kind for curve in curves for kind in curve)
    return Scorecard(patients, {k: np.mean([c[k] for c in curves if k in c], 0).tolist() for k in kinds})

"""Downstream scores, with bootstrap replicates that can be paired between models."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uqrecon.uncertainty.scorecard import resamples

type Score = dict[str, Any]


def interval(mean: float, replicates: np.ndarray) -> Score:
    usable = replicates[np.isfinite(replicates)]
    low, high = np.quantile(usable, [0.025, 0.975]).tolist() if len(usable) else (None, None)
    return {"mean": mean if np.isfinite(mean) else None, "low": low, "high": high}


def bootstrap(statistic: Callable[[np.ndarray], float], groups: Sequence[str]) -> Score:
    """`statistic` takes a weight for each item. Items of a group are resampled together."""
    names, member = np.unique(np.asarray(groups, dtype=str), return_inverse=True)
    draws = [draw for block in resamples(len(names), 1000) for draw in block] if len(names) > 1 else []
    replicates = np.array([statistic(np.bincount(draw, minlength=len(names))[member]) for draw in draws])
    kept = [round(value, 6) if np.isfinite(value) else None for value in replicates.tolist()]
    return interval(statistic(np.ones(len(member))), replicates) | {"replicates": kept}


def paired_difference(first: Score, second: Score) -> Score:
    """`first` − `second`, for two scores of the same patients."""
    a, b, means = (
        np.array(part, dtype=float)
        for part in (first["replicates"], second["replicates"], [first["mean"], second["mean"]])
    )
    return interval(float(means[0] - means[1]), a - b)


def mean_of(values: Sequence[float] | np.ndarray) -> Callable[[np.ndarray], float]:
    return lambda weights: float(np.average(values, weights=weights)) if len(weights) else np.nan


def area_under_roc(scores: np.ndarray, positive: np.ndarray) -> Callable[[np.ndarray], float]:
    """The chance that a positive outscores a negative, ties counting half. NaN without one of each."""
    _, rank = np.unique(scores, return_inverse=True)

    def weighted(weights: np.ndarray) -> float:
        hits, misses = np.bincount(rank, weights * positive), np.bincount(rank, weights * ~positive)
        pairs = hits.sum() * misses.sum()
        return float(hits @ (misses.cumsum() - misses / 2) / pairs) if pairs else np.nan

    return weighted


def segmentation_scores(voxels: dict[str, np.ndarray]) -> dict[str, Any]:
    """From each patient's (overlap, predicted, true) voxel counts. Lesion-free patients are scored apart."""
    dice = {patient: 2 * both / (found + true) for patient, (both, found, true) in voxels.items() if true}
    false = {patient: found for patient, (_, found, true) in voxels.items() if not true}
    return {
        "scores": {
            "dice": bootstrap(mean_of(list(dice.values())), list(dice)),
            "false_positive_patients": bootstrap(mean_of([count > 0 for count in false.values()]), list(false)),
            "false_positive_voxels": bootstrap(mean_of(list(false.values())), list(false)),
        },
        "patients": len(dice),
        "lesion_free_patients": len(false),
        "bootstrap": "by patient",
    }


def classification_scores(
    probabilities: np.ndarray, targets: np.ndarray, labels: list[str], patients: list[str]
) -> dict[str, Any]:
    """Both arrays are (slices, labels). Under five patients can't be resampled, so then slices are."""
    by_patient = len(set(patients)) >= 5
    groups = patients if by_patient else [f"{index:09}" for index in range(len(patients))]
    right = (probabilities >= 0.5) == targets
    defined = targets.any(0) & ~targets.all(0)
    areas = [area_under_roc(probabilities[:, k], targets[:, k]) for k in np.flatnonzero(defined)]

    def macro(weights: np.ndarray) -> float:
        values = [value for area in areas if np.isfinite(value := area(weights))]
        return float(np.mean(values)) if values else np.nan

    return {
        "scores": {
            "macro_auc": bootstrap(macro, groups),
            "exact_match_accuracy": bootstrap(mean_of(right.all(1)), groups),
            "per_label_accuracy": bootstrap(mean_of(right.mean(1)), groups),
        },
        "patients": len(set(patients)),
        "auc_undefined_for": [label for label, known in zip(labels, np.ravel(defined), strict=True) if not known],
        "bootstrap": "by patient" if by_patient else "by slice, which is optimistic",
    }

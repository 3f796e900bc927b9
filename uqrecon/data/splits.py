"""Seeded splits by patient."""

from dataclasses import replace

from uqrecon.data.case import Case
from uqrecon.data.datalist import Dataset
from uqrecon.seeds import seed_of

CALIBRATION_PATIENTS = 20


def patients_of(cases: list[Case]) -> set[str]:
    return {case.patient for case in cases}


def split_patients(dataset: Dataset, seed: int, needed: int, fine_tune: bool = False) -> Dataset:
    """70/10/20, unless a datalist has held patients out. Then calibration is taken from training, unless listed.

    Calibration takes at most half of the training patients, and none if that is fewer than it has `needed`.
    Fine-tuning needs few patients to learn from, so there calibration comes first, and tests get a tenth.
    """
    unsplit = not dataset.has_splits
    pool = sorted(
        patients_of(dataset.cases if unsplit else dataset.split("training")), key=lambda p: seed_of((seed, p))
    )
    counts = {"test": 0, "validation": 0}
    if unsplit:
        counts = {
            "test": max(round(0.2 * len(pool)), len(pool) > 1),
            "validation": max(round(0.1 * len(pool)), len(pool) > 2),
        }
    spare = min(max(CALIBRATION_PATIENTS, needed), (len(pool) - sum(counts.values())) // 2)
    if fine_tune and spare < needed + 3:  # at the very least number, the bars would be set by the worst pixel
        counts = {"test": round(0.1 * len(pool)) if unsplit and len(pool) > needed + 2 else 0}
        spare = min(needed + 3, len(pool) - counts["test"] - 1)
    counts["calibration"] = spare if (spare >= needed or fine_tune) and not dataset.split("calibration") else 0
    names = [name for name, count in counts.items() for _ in range(count)] + ["training"] * len(pool)
    chosen = dict(zip(pool, names, strict=False))
    return replace(
        dataset,
        listed=True,
        cases=[replace(case, split=chosen.get(case.patient, case.split)) for case in dataset.cases],
    )

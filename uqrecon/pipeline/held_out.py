"""Keeps the patients that a model has seen out of its scores and calibrations."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from uqrecon.data.case import Case
from uqrecon.data.datalist import SPLITS, Dataset
from uqrecon.errors import InputError, reading

log = logging.getLogger(__name__)


def marks_of(cases: Iterable[Case]) -> set[str]:
    marks: set[str] = set()
    for case in cases:
        with reading(case.path):
            marks |= case.marks() if case.path.exists() else set()
    return marks


def scans_of(cases: Iterable[Case]) -> list[str]:
    """Hashes of content alone, which tell nobody who the patients are."""
    return sorted({case.digest() for case in cases if case.path.exists()})


def splits_by_mark(seen: dict[str, list[str]], splits: Iterable[str] = SPLITS) -> dict[str, str]:
    return {mark: split for split in sorted(splits, key=SPLITS.index, reverse=True) for mark in seen.get(split, ())}


def split_seen(case: Case, known: dict[str, str]) -> str | None:
    """The split in which a model met this patient; training counts before the others."""
    marks = marks_of([case]) if known else set()
    return min((known[mark] for mark in marks & known.keys()), key=SPLITS.index, default=None)


def refuse_seen(cases: list[Case], seen: dict[str, list[str]], splits: Iterable[str]) -> None:
    known = splits_by_mark(seen, splits)
    for case in cases:
        if split := split_seen(case, known):
            raise InputError(
                f"{case.path}: patient {case.patient} was in the model's {split} set, so can't be a {case.split} "
                "patient. Use the split that the model was trained with, or rename a patient who is someone else"
            )


def with_model_splits(dataset: Dataset, seen: dict[str, list[str]]) -> list[Case]:
    """Where no datalist holds patients out, each is put in the split that the model used it in, or else in test."""
    if dataset.has_splits:
        return dataset.cases
    known = splits_by_mark(seen)
    used = {case.patient: split for case in dataset.cases if (split := split_seen(case, known))}
    return [replace(case, split=used.get(case.patient, "test")) for case in dataset.cases]


def held_out(dataset: Dataset, seen: dict[str, list[str]], split: str, barred: tuple[str, ...]) -> list[Case]:
    """A datalist's split; or, of a plain folder, every patient that the model hasn't used in another split."""
    if dataset.has_splits:
        if not (cases := dataset.split(split)):
            raise InputError(f"the datalist has no '{split}' list")
        refuse_seen(cases, seen, barred)
        return cases
    known = splits_by_mark(seen, (name for name in SPLITS if name != split))
    used = {case.patient for case in dataset.cases if split_seen(case, known)}
    if not (cases := [replace(case, split=split) for case in dataset.cases if case.patient not in used]):
        raise InputError("the model has already used every patient here; give it new ones")
    if used:
        log.info("Leaving out %d patients that the model has already used.", len(used))
    return cases

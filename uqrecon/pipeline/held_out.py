"""Keeps the patients that a model has seen out of its scores and calibrations."""

import logging
from collections.abc import Iterable

from uqrecon.data.case import Case
from uqrecon.errors import InputError, reading
from uqrecon.pipeline.job import Job

log = logging.getLogger(__name__)


def marks_of(cases: Iterable[Case]) -> set[str]:
    marks: set[str] = set()
    for case in cases:
        with reading(case.path):
            marks |= case.marks() if case.path.exists() else set()
    return marks


def refuse_seen(cases: list[Case], seen: dict[str, list[str]], splits: Iterable[str]) -> None:
    known = {mark: split for split in splits for mark in seen.get(split, ())}
    for case in cases if known else ():
        for mark in marks_of([case]) & known.keys():
            raise InputError(
                f"{case.path}: patient {case.patient} was in the model's {known[mark]} set, so can't be a {case.split} "
                "patient. Use the split that the model was trained with, or rename a patient who is someone else"
            )


def held_out(job: Job, split: str, barred: tuple[str, ...]) -> list[Case]:
    """A datalist's split; or, of a plain folder, every patient that the model hasn't used in another split."""
    seen, source = job.record.seen if job.record else {}, job.settings.dataset_dir
    if job.dataset.listed:
        if not (cases := job.dataset.split(split)):
            raise InputError(f"{source}: its datalist has no '{split}' list")
        refuse_seen(cases, seen, barred)
        return cases
    known = {mark for name, marks in seen.items() if name != split for mark in marks}
    used = {case.patient for case in job.dataset.cases if known and marks_of([case]) & known}
    if not (cases := [case for case in job.dataset.cases if case.patient not in used]):
        raise InputError(f"{source}: the model has already used every patient here; give it new ones")
    if used:
        log.info("Leaving out %d patients that the model has already used.", len(used))
    return cases

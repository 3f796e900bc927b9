"""Which folder of the output each case gets."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from uqrecon.data.case import Case
from uqrecon.outputs.records import CaseRecord, records_in, source_of
from uqrecon.ownership import OUR_FOLDERS, RUN_FILE
from uqrecon.pipeline.folder import TRAINING_FILES

RESERVED = {*TRAINING_FILES, *OUR_FOLDERS, RUN_FILE} - {"masks"}


def earlier_results(cases: list[Case], folder: Path) -> dict[Case, set[str]]:
    """For each case, the folders that hold a result from any of its files, whatever those held then."""
    homes = {mark: record.folder.name for record in records_in(folder) for mark in record.source()}
    return {case: {homes[mark] for mark in source_of(case) if mark in homes} if homes else set() for case in cases}


def under_earlier_names(cases: list[Case], folder: Path) -> list[Case]:
    """Format version 1 named some cases otherwise, and knew them by their content alone."""
    names, unplaced = {case.name for case in cases}, [case for case in cases if not (folder / case.name).exists()]
    records = [record for record in records_in(folder) if record.folder.name not in names and not record.source()]
    homes, renamed = {record.part("origin")["input"]: record.folder.name for record in records}, {}
    for case in unplaced if homes else ():
        with suppress(OSError):  # it is named when it is opened
            renamed[case] = replace(case, name=homes.pop(case.digest(whole=True), case.name))
    return [renamed.get(case, case) for case in cases]


def place_cases(cases: list[Case], folder: Path) -> list[Case]:
    """A case takes the place of its earlier result. One whose name is taken by something else gets a number."""
    given, cases = cases, under_earlier_names(cases, folder)
    present, earlier = {path.name.casefold(): path.name for path in folder.iterdir()}, earlier_results(cases, folder)
    wanted, taken, placed = {case.name.casefold() for case in cases}, set(RESERVED), []
    for case in cases:
        for number in count(1):
            name = case.name if number == 1 else f"{case.name}_{number}"
            key = name.casefold()
            if key in taken or (number > 1 and key in wanted):
                continue
            if key not in present or name in earlier[case]:
                break
            if present[key] == name and CaseRecord(folder / name).is_of(case):
                break
        taken.add(key)
        placed.append(replace(case, name=name))
    renamed = {old.name: new.name for old, new in zip(given, placed, strict=True)}
    return [case if case.named else replace(case, patient=renamed.get(case.patient, case.patient)) for case in placed]


def discard_superseded(finished: list[Case], folder: Path) -> bool:
    """Delete earlier results of these cases' files that lie under other names. Returns whether there were any."""
    marks, names = set[str]().union(*map(source_of, finished)), {case.name for case in finished}
    stale = [record for record in records_in(folder) if record.folder.name not in names and record.source() & marks]
    for record in stale:
        record.discard()
    return bool(stale)

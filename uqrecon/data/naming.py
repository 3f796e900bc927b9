"""Gives each case a name of its own, and a patient."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from uqrecon.data.case import Case
from uqrecon.data.readers import header_patient


def folder_name(name: str) -> str:
    """A name that is safe as a visible folder on any system."""
    name = re.sub(
        r"[\x00-\x1f/\\\ud800-\udfff]" if os.name != "nt" else r'[\x00-\x1f/\\<>:"|?*\ud800-\udfff]', "_", name
    )
    name = unicodedata.normalize("NFC", name).encode()[:180].decode(errors="ignore")
    return re.sub(r"^\.|[. ]$", "_", name) or "case"


def longer_names(case: Case) -> Iterator[str]:
    """The case's name with ever more of its folders before it."""
    yield folder_name(f"{case.path.resolve().parent.name}_{case.name}")
    folders = Path(os.path.abspath(case.path)).parent.parts[1:]  # noqa: PTH100 - links may be what tells cases apart
    for depth in range(1, len(folders) + 1):
        yield folder_name("_".join([*folders[-depth:], case.name]))


def names_by_folder(cases: list[Case]) -> list[str]:
    """Each case's name, after as many of its folders as tell it from its namesakes in other folders."""
    names = [folder_name(case.name) for case in cases]
    longer = [longer_names(case) for case in cases]
    unsettled = list(range(len(cases)))
    while unsettled:
        folders = defaultdict(set)
        for index in unsettled:
            folders[names[index].casefold()].add(cases[index].path.parent)
        clashing = [index for index in unsettled if len(folders[names[index].casefold()]) > 1]
        unsettled = []
        for index in clashing:
            if name := next(longer[index], None):
                names[index] = name
                unsettled.append(index)
    return names


def numbered(names: list[str]) -> list[str]:
    """NAME, NAME_2, NAME_3, distinct even where file names ignore case."""
    taken: set[str] = set()
    last: dict[str, int] = defaultdict(lambda: 1)
    distinct = []
    for base in names:
        name = base
        while name.casefold() in taken:
            last[base.casefold()] += 1
            name = f"{base}_{last[base.casefold()]}"
        taken.add(name.casefold())
        distinct.append(name)
    return distinct


def plain_spelling(name: str) -> str:
    """The same for names that differ only in capitals, spaces or how an accent is stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def name_cases(cases: list[Case]) -> list[Case]:
    """Make names distinct, by folder and then by number, and give each case a patient."""
    first_cases: dict[str, str] = {}
    spellings: dict[str, str] = {}
    named = []
    for case, name in zip(cases, numbered(names_by_folder(cases)), strict=True):
        if case.patient:
            patient = spellings.setdefault(plain_spelling(case.patient), case.patient)
        else:
            patient = first_cases.setdefault(header_patient(case) or f"\0{name}", name)
        named.append(replace(case, name=name, patient=patient))
    return named

"""Finds the cases in files and folder trees."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from uqrecon.data.case import Case
from uqrecon.data.formats import DICOM_SUFFIXES, NAMES, PICTURE_SUFFIXES, ReadOptions, stem_of, suffix_of
from uqrecon.data.readers import dicom
from uqrecon.errors import InputError
from uqrecon.ownership import is_output

MASK_FOLDER = re.compile(r"labels(Tr|Ts)?|masks?|seg-lungs.*|__MACOSX", re.IGNORECASE)
MASK_NAME = re.compile(r"(.+)[_.-](mask|seg|segmentation|label|labels|nodules)", re.IGNORECASE)


def walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Files in order, leaving out hidden ones, folders of masks, and our own outputs."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif not (path.resolve() in seen or MASK_FOLDER.fullmatch(path.name) or is_output(path)):
            yield from walk(path, seen)


def cases_at(path: Path, options: ReadOptions) -> list[Case]:
    return [replace(case, options=options) for case in find_cases(path)]


def find_cases(path: Path) -> list[Case]:
    """The cases of one file or folder tree. Pictures count only where there is nothing else."""
    if not path.is_dir():
        return dicom.cases_of(path) if suffix_of(path) in ("", *DICOM_SUFFIXES) else [Case(stem_of(path), path)]
    files = list(walk(path, set()))
    loose = [file for file in files if suffix_of(file) in ("", *DICOM_SUFFIXES)]
    cases = [Case(stem_of(file), file) for file in sorted(set(files) - set(loose))]
    cases += dicom.find_cases(loose)
    cases = [case for case in cases if suffix_of(case.path) not in PICTURE_SUFFIXES] or cases
    if not cases:
        raise InputError(f"{path}: holds no scans ({NAMES})")
    return attach_masks(cases)


def attach_masks(cases: list[Case]) -> list[Case]:
    """NAME_mask beside NAME is its label, not a scan."""
    places = {(case.path.parent, case.name) for case in cases}
    masks = {
        (case.path.parent, match[1]): case.path
        for case in cases
        if (match := MASK_NAME.fullmatch(case.name)) and (case.path.parent, match[1]) in places
    }
    used = set(masks.values())
    return [replace(case, label=masks.get((case.path.parent, case.name))) for case in cases if case.path not in used]

"""Finds the cases in files and folder trees."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from uqrecon.data.case import Case, partner_of
from uqrecon.data.formats import DICOM_SUFFIXES, NAMES, PICTURE_SUFFIXES, ReadOptions, stem_of, suffix_of
from uqrecon.data.readers import dicom, projections, vendors
from uqrecon.errors import InputError
from uqrecon.ownership import is_output

MASK_FOLDER = re.compile(r"labels(Tr|Ts)?|masks?|seg-lungs.*|__MACOSX", re.IGNORECASE)
MASK_NAME = re.compile(r"(.+)[_.-](mask|seg|segmentation|label|labels|nodules)", re.IGNORECASE)
MAYBE_DICOM = ("", *DICOM_SUFFIXES, ".img", ".dat")

log = logging.getLogger(__name__)


def walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Files in order, leaving out hidden ones, folders of masks, and our own outputs."""
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or is_output(path):
            continue
        if not path.is_dir():
            yield path
        elif not (path.resolve() in seen or MASK_FOLDER.fullmatch(path.name)):
            yield from walk(path, seen)


def cases_at(path: Path, options: ReadOptions) -> list[Case]:
    """The cases of one file or folder tree."""
    if path.is_dir():
        cases = attach_masks(folder_cases(path, options))
    elif suffix_of(path) in MAYBE_DICOM and (found := dicom.cases_of(path)) and found[0].series:
        cases = found
    else:
        cases = [file_case(path, options)]
    return [part for case in cases for part in parts_of(replace(case, options=options))]


def file_case(path: Path, options: ReadOptions) -> Case:
    """A pair is one case, whichever of its files is named."""
    partner = partner_of(path)
    if partner and (suffix_of(path) == ".img" or suffix_of(partner) == ".cfl"):
        path = partner
    return Case(stem_of(path), path, options=options)


def parts_of(case: Case) -> list[Case]:
    parts = case.ask_reader("parts", [])
    return [replace(case, name=f"{case.name}_{part}", part=part) for part in parts] if len(parts) > 1 else [case]


def folder_cases(folder: Path, options: ReadOptions) -> list[Case]:
    """Pictures, and files that are plainly no scans, count only where there is nothing else."""
    files = list(walk(folder, set()))
    series = dicom.find_cases([file for file in files if suffix_of(file) in MAYBE_DICOM])
    taken = {file for case in series for file in case.series}
    stacks = [Case(place.resolve().name, place, options=options) for place in projections.find(folder, files, options)]
    rest = [file for file in files if file not in taken and suffix_of(file) not in ("", *DICOM_SUFFIXES)]
    singles = list(dict.fromkeys(file_case(file, options) for file in without_parts_of(stacks, rest)))
    alone = set(without_parts_of(singles, [case.path for case in singles]))
    cases = [case for case in singles if case.path in alone] + stacks + series
    cases += [Case(file.name, file) for file in files if not suffix_of(file) and vendors.refusal_of(file)]
    if not cases:
        raise InputError(f"{folder}: holds no scans ({NAMES})")
    strays = {case for case in cases if is_stray(case)}
    scans = [case for case in cases if case not in strays]
    if scans and strays:
        names = sorted(case.path.name for case in strays)[:8] + ["others"] * (len(strays) > 8)
        log.warning("Passed over %s. To see why, give one to `uqrecon info`", ", ".join(names))
    return [case for case in scans if suffix_of(case.path) not in PICTURE_SUFFIXES] or scans or cases


def without_parts_of(cases: list[Case], files: list[Path]) -> list[Path]:
    """Leave out the files that belong to another's scan, such as flat fields and linked files."""
    owned = {os.path.abspath(file) for case in cases for file in case.files() if file != case.path}  # noqa: PTH100
    return [file for file in files if os.path.abspath(file) not in owned]  # noqa: PTH100 (resolving is slow)


def is_stray(case: Case) -> bool:
    half_a_pair = suffix_of(case.path) in (".hdr", ".img") and partner_of(case.path) is None
    return not case.series and (half_a_pair or case.ask_reader("is_stray", False))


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

"""Finds the cases in files and folder trees, and gives each a name of its own."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from uqrecon.data import dicom
from uqrecon.data.case import DICOM_SUFFIXES, PICTURE_SUFFIXES, Case, stem_of, suffix_of
from uqrecon.data.readers import header_patient
from uqrecon.errors import InputError

RUN_FILE, CASE_FILE = "uqrecon.json", ".record.npz"  # these mark our own outputs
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
        elif not (
            path.resolve() in seen
            or MASK_FOLDER.fullmatch(path.name)
            or any((path / mark).exists() for mark in (RUN_FILE, CASE_FILE))
        ):
            yield from walk(path, seen)


def cases_at(path: Path) -> list[Case]:
    """The cases of one file or folder tree. Pictures count only where there is nothing else."""
    if not path.is_dir():
        single = path.is_file() and suffix_of(path) in ("", *DICOM_SUFFIXES) and dicom.is_dicom(path)
        return [Case(stem_of(path), path, series=(path,) if single else ())]
    files = list(walk(path, set()))
    loose = [file for file in files if suffix_of(file) in ("", *DICOM_SUFFIXES)]
    cases = [Case(stem_of(file), file) for file in sorted(set(files) - set(loose))]
    for series in dicom.find_series(file for file in loose if file.is_file() and dicom.is_dicom(file)):
        home = Path(os.path.commonpath(series))
        cases.append(Case(stem_of(home.resolve() if home.name in ("", "..") else home), home, series))
    cases = [case for case in cases if suffix_of(case.path) not in PICTURE_SUFFIXES] or cases
    if not cases:
        raise InputError(f"{path}: holds no scans (DICOM, NIfTI, MetaImage, NRRD, PNG, JPEG, .npz or .h5)")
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


def folder_name(name: str) -> str:
    """A name that is safe as a visible folder on any system."""
    name = re.sub(r"[\x00-\x1f/\\\ud800-\udfff]" if os.name != "nt" else r'[\x00-\x1f/\\<>:"|?*]', "_", name)
    name = unicodedata.normalize("NFC", name).encode()[:180].decode(errors="ignore")
    return re.sub(r"^\.|[. ]$", "_", name) or "case"


def name_cases(cases: list[Case]) -> list[Case]:
    """Make names distinct, by folder and then by number, and give each case a patient."""
    counts = Counter(folder_name(case.name).casefold() for case in cases)
    siblings = Counter((folder_name(case.name).casefold(), case.path.parent) for case in cases)
    taken: set[str] = set()
    first_cases: dict[str, str] = {}
    named = []
    for case in cases:
        key = folder_name(case.name).casefold()
        elsewhere = counts[key] > siblings[key, case.path.parent]
        base = name = folder_name(f"{case.path.resolve().parent.name}_{case.name}" if elsewhere else case.name)
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name.casefold())
        patient = case.patient or first_cases.setdefault(header_patient(case) or f"\0{name}", name)
        named.append(replace(case, name=name, patient=patient))
    return named

"""LUNA16's and fastMRI+'s annotation tables."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from uqrecon.data.case import Case
from uqrecon.data.formats import stem_of
from uqrecon.data.readers.dicom_frames import read_header
from uqrecon.data.tables import find_header, read_lines, read_table, tidy
from uqrecon.errors import InputError

LUNA_COLUMNS = ("seriesuid", "coordX", "coordY", "coordZ", "diameter_mm")
PLUS_COLUMNS = ("file", "slice", "study_level", "label")
STUDY_LEVEL = {"yes": True, "true": True, "y": True, "1": True, "no": False, "false": False, "n": False, "0": False}


def read_luna(path: Path) -> dict[str, list[tuple[float, ...]]]:
    """Each series' nodules as (x, y, z, diameter), in LPS millimetres."""
    nodules = defaultdict(list)
    for row in read_table(path, LUNA_COLUMNS):
        sphere = tuple(row.number(column) for column in LUNA_COLUMNS[1:])
        if sphere[3] <= 0 or not row["seriesuid"]:
            raise InputError(f"{row.place}: a nodule needs a seriesuid and a positive diameter_mm")
        nodules[scan_key(row["seriesuid"])].append(sphere)
    return dict(nodules)


def read_fastmri_plus(path: Path) -> dict[str, set[tuple[int, str]]]:
    """Each reviewed file's (slice, label) pairs, with labels in lower case.

    A file in the `_file_list.csv` beside the table, but without rows, had no finding. Study-level rows name no slice
    and are left out. So is a file with no box but a study-level finding, whose slices are doubtful negatives.
    """
    listing = path.with_name(f"{path.stem}_file_list.csv")
    lines = read_lines(listing) if listing.exists() else []
    reviewed = [tidy(re.split("[,;\t]", line)[0].replace('"', "")) for line in lines]
    findings: dict[str, set[tuple[int, str]]] = {scan_key(name): set() for name in reviewed if name and " " not in name}
    diffuse = set()
    for row in read_table(path, PLUS_COLUMNS):
        label, whole_study = re.sub(r" ?[-–—] ?", "-", row["label"].lower()), row["study_level"].lower()
        if whole_study not in STUDY_LEVEL or not label or not row["file"]:
            raise InputError(f"{row.place}: a row needs a file, a label, and Yes or No as its study_level")
        pairs = findings.setdefault(scan_key(row["file"]), set())
        if not STUDY_LEVEL[whole_study]:
            if not row.number("slice").is_integer() or row.number("slice") < 0:
                raise InputError(f"{row.place}: slice is '{row['slice']}'; it must be a whole number from 0")
            pairs.add((int(row.number("slice")), label))
        elif label != "normal for age":
            diffuse.add(scan_key(row["file"]))
    return {name: pairs for name, pairs in findings.items() if pairs or name not in diffuse}


def annotate(cases: list[Case], path: Path) -> list[Case]:
    """Attach a table's labels, by file name. LUNA16 lists every nodule, so a scan without a row has none."""
    if find_header(read_lines(path), PLUS_COLUMNS):
        findings, names = read_fastmri_plus(path), [scan_key(case.path.name) for case in cases]
        refuse_unmatched(path, findings, names)
        return [
            replace(case, classes=(), slice_classes=tuple(sorted(findings[name]))) if name in findings else case
            for case, name in zip(cases, names, strict=True)
        ]
    nodules, names = read_luna(path), [series_name(case) for case in cases]
    refuse_unmatched(path, nodules, names)
    return [replace(case, spheres=tuple(nodules.get(name, ()))) for case, name in zip(cases, names, strict=True)]


def refuse_unmatched(path: Path, listed: Collection[str], names: list[str]) -> None:
    if not any(name in listed for name in names):
        raise InputError(
            f"{path}: labels none of the {len(names)} scans. It has names such as '{next(iter(listed), '')}'; they "
            "must be the scans' file names, or for DICOM their SeriesInstanceUID"
        )


def scan_key(name: str) -> str:
    """A table may give a scan's name with its folder or extension, or in other capitals."""
    return unicodedata.normalize("NFC", stem_of(Path(name.replace("\\", "/")))).casefold()


def series_name(case: Case) -> str:
    if not case.series:
        return scan_key(case.path.name)
    return str(read_header(case.series[0]).get("SeriesInstanceUID"))

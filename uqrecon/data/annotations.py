"""LUNA16's and fastMRI+'s annotation tables."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from uqrecon.data.case import Case
from uqrecon.data.formats import stem_of
from uqrecon.data.readers.dicom import read_header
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
        nodules[row["seriesuid"]].append(sphere)
    return dict(nodules)


def read_fastmri_plus(path: Path) -> dict[str, set[tuple[int, str]]]:
    """Each reviewed file's (slice, label) pairs, with labels in lower case.

    A file in the `_file_list.csv` beside the table, but without rows, had no finding. Study-level rows name no slice
    and are left out. So is a file with no box but a study-level finding, whose slices are doubtful negatives.
    """
    listing = path.with_name(f"{path.stem}_file_list.csv")
    reviewed = [tidy(line).strip('",;') for line in read_lines(listing)] if listing.exists() else []
    findings: dict[str, set[tuple[int, str]]] = {name: set() for name in reviewed if name and " " not in name}
    diffuse = set()
    for row in read_table(path, PLUS_COLUMNS):
        label, whole_study = re.sub(r" ?[-–—] ?", "-", row["label"].lower()), row["study_level"].lower()
        if whole_study not in STUDY_LEVEL or not label or not row["file"]:
            raise InputError(f"{row.place}: a row needs a file, a label, and Yes or No as its study_level")
        pairs = findings.setdefault(row["file"], set())
        if not STUDY_LEVEL[whole_study]:
            if not row.number("slice").is_integer() or row.number("slice") < 0:
                raise InputError(f"{row.place}: slice is '{row['slice']}'; it must be a whole number from 0")
            pairs.add((int(row.number("slice")), label))
        elif label != "normal for age":
            diffuse.add(row["file"])
    return {name: pairs for name, pairs in findings.items() if pairs or name not in diffuse}


def annotate(cases: list[Case], path: Path) -> list[Case]:
    """Attach a table's labels, by file name. LUNA16 lists every nodule, so a scan without a row has none."""
    if find_header(read_lines(path), PLUS_COLUMNS):
        findings = read_fastmri_plus(path)
        return [
            replace(case, classes=(), slice_classes=tuple(sorted(findings[stem_of(case.path)])))
            if stem_of(case.path) in findings
            else case
            for case in cases
        ]
    nodules = read_luna(path)
    return [replace(case, spheres=tuple(nodules.get(series_name(case), ()))) for case in cases]


def series_name(case: Case) -> str:
    return str(read_header(case.series[0]).get("SeriesInstanceUID")) if case.series else stem_of(case.path)

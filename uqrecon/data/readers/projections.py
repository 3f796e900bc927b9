"""A folder of numbered TIFF projections. Flats, darks and a file of angles lie in it, or in the folder above."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.formats import TIFF_SUFFIXES, ReadOptions, suffix_of
from uqrecon.data.memo import remembered
from uqrecon.data.readers.bare import PROJECTIONS, axes_text, merged, sinogram_from
from uqrecon.data.sidecar import given_keys, sidecar_of
from uqrecon.data.sinogram import REBIN, Sinogram
from uqrecon.errors import InputError, naming, reading

FEWEST = 8
ROLES = {
    "flats": re.compile(r"(?<![a-z])(flat(s|field|fields)?|whites?|brights?|refs?|ff|ob|io|openbeam)(?![a-z])"),
    "darks": re.compile(r"(?<![a-z])(dark(s|field|fields)?|df|dc|di)(?![a-z])"),
}
QUALIFIERS = re.compile(r"([^a-z]|before|after|pre|post|start|end|fields?|images?|frames?)*")
ANGLE_FILE = re.compile(r".*(angle|theta).*\.(txt|csv)|.*\.(raw)?tlt")
CONE_BEAM_SUFFIXES = (".xtekct", ".pca")


def role_of(path: Path) -> str | None:
    """A folder's name must say nothing else: one beside a scan may hold the scan of another sample."""
    name = path.name.lower()
    role = next((role for role, words in ROLES.items() if words.search(name)), None)
    return None if role and path.is_dir() and not QUALIFIERS.fullmatch(ROLES[role].sub("", name)) else role


@remembered(64)
def listing(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, so that 2 comes before 10."""
    shown = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return sorted(shown, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(12), path.name.lower()))


def tiffs_in(folder: Path) -> list[Path]:
    return [path for path in listing(folder) if path.name.lower().endswith(TIFF_SUFFIXES)]


def all_series_in(folder: Path) -> list[list[Path]]:
    """The sets of TIFF files whose names differ only in their numbers, and that could be scans."""
    groups = defaultdict(list)
    for path in tiffs_in(folder):
        groups[re.sub(r"\d+", "#", path.name.lower())].append(path)
    series = [files for files in groups.values() if len(files) >= FEWEST and not sidecar_of(files[0])]
    plain = [files for files in series if not role_of(files[0])]
    return plain or sorted((files for files in series if len(files) > 100), key=len)[-1:]  # of a "white" sample


def series_in(folder: Path) -> list[Path]:
    return [file for series in all_series_in(folder) for file in series]


def home_of(folder: Path) -> Path | None:
    """Where a scan's projections are: in its folder, or in just one folder of that."""
    if series_in(folder):
        return folder
    homes = [path for path in listing(folder) if path.is_dir() and not role_of(path) and series_in(path)]
    return homes[0] if len(homes) == 1 else None


def extras_in(folder: Path, projections: list[Path]) -> dict[str, list[Path]]:
    """Files of flats, darks and angles."""
    extras, taken = defaultdict(list), {*projections, projections[0].parent}
    for path in listing(folder):
        if path in taken:
            continue
        if ANGLE_FILE.fullmatch(path.name.lower()):
            extras["angles_degrees"].append(path)
        elif (role := role_of(path)) and (path.is_dir() or suffix_of(path) in TIFF_SUFFIXES):
            extras[role] += tiffs_in(path) if path.is_dir() else [path]
    return {role: files for role, files in extras.items() if files}


def layout_of(folder: Path) -> tuple[list[Path], dict[str, list[Path]]]:
    if (home := home_of(folder)) is None:
        raise InputError(f"holds no series of {FEWEST} or more numbered TIFF projections")
    projections = series_in(home)
    above = extras_in(folder if home != folder else folder.resolve().parent, projections)
    return projections, above | extras_in(home, projections)


def find(top: Path, files: list[Path], options: ReadOptions) -> list[Path]:
    """The folders in a tree that are scans. One that only holds another's projections gives way to that one."""
    if options.axes and "slice" not in options.axes.lower():  # each file is a sinogram
        return []
    scans = []
    for folder in dict.fromkeys(file.parent for file in files if suffix_of(file) in TIFF_SUFFIXES):
        if (folder == top or not role_of(folder)) and (series := series_in(folder)):
            above = folder.parent
            described = folder != top and (extras_in(above, series) or sidecar_of(above)) and not sidecar_of(folder)
            scans.append(above if described and home_of(above) == folder else folder)
    return scans


def accepts(path: Path) -> bool:
    return path.is_dir()


def files(case: Case) -> list[Path]:
    projections, extras = layout_of(case.path)
    return projections + [file for role in sorted(extras) for file in extras[role]]


def is_stray(case: Case) -> bool:
    return not ("angles_degrees" in layout_of(case.path)[1] or sidecar_of(case.path) or case.options.angles)


def read(case: Case) -> Sinogram:
    from uqrecon.data.readers import tiff  # only now: every folder is searched with this module

    (projections, extras), given = layout_of(case.path), given_keys(case.path, case.options)
    if any(path.suffix.lower() in CONE_BEAM_SUFFIXES for path in listing(case.path)):
        raise InputError(f"is a cone-beam scan. {REBIN}")

    def opened(path: Path) -> tiff.Pages:
        with naming(case.path), reading(path):
            return tiff.array_in(path)

    numbers, first = numbers_of(projections), opened(projections[0])
    pages: list[tiff.Page] = []
    for path in projections:
        one = opened(path)
        if (one.shape, one.dtype) != (first.plane, first.dtype):
            raise InputError(f"its {path.name} isn't one page of {first.plane} {first.dtype}, like the first")
        pages += one.pages
    stored: dict[str, Any] = {role: [opened(path) for path in extras[role]] for role in ROLES.keys() & extras.keys()}
    if len(extras.get("angles_degrees", ())) == 1:
        stored["angles_degrees"] = extras["angles_degrees"][0]
    stored["axes"] = "slice,view,detector" if "sino" in projections[0].name.lower() else PROJECTIONS
    keys = merged(stored, given)
    if isinstance(keys.get("angles_degrees"), str) and axes_text(keys["axes"]).startswith("view"):
        check_none_missing(projections, numbers)
    return sinogram_from(tiff.Pages(tuple(pages), first.plane, first.dtype), keys, from_detector=True)


def numbers_of(projections: list[Path]) -> list[int]:
    """The number in each name that counts the projections."""
    if len(all_series_in(projections[0].parent)) == 1:
        for numbers in zip(*(re.findall(r"\d+", path.name) for path in projections), strict=True):
            if len(set(numbers)) == len(numbers):
                return [int(number) for number in numbers]
    raise InputError("holds more than one series of numbered TIFF files; give each scan a folder of its own")


def check_none_missing(projections: list[Path], numbers: list[int]) -> None:
    """Evenly spread angles would all be wrong if a projection were missing."""
    steps = np.diff(numbers)
    if (gaps := np.flatnonzero(steps > 1.5 * np.median(steps))).size:
        name = projections[gaps[0] + 1].name
        raise InputError(f"a projection is missing before {name}; restore it, or list the angles in a file")

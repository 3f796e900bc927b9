"""What the user says of a measurement: in `NAME.json` beside it, and in the read options, which come first."""

import json
from pathlib import Path
from typing import Any

from uqrecon.data.formats import ANGLE_RANGE, ARRAY_SUFFIXES, SUFFIXES, ReadOptions, format_of, stem_of, suffix_of
from uqrecon.errors import InputError

FILE_KEYS = ("angles", "angles_degrees", "flats", "darks", "mask", "sensitivities", "reference")
OUR_KEYS = {*FILE_KEYS, *ReadOptions.model_fields, "detector_spacing", "detector_offset", "source_distance", "mu_water"}


def sidecar_of(path: Path) -> Path | None:
    """An .npz or .h5 file needs none, so a JSON file beside it that has none of our keys is another program's."""
    path = path.absolute()
    sidecar = path.with_name(f"{path.name if path.is_dir() else stem_of(path)}.json")
    if not sidecar.is_file() or sidecar.name in ("datalist.json", "split.json", "uqrecon.json"):
        return None
    if suffix_of(path) in ARRAY_SUFFIXES and format_of(path).module in ("arrays", "fastmri"):
        content = sidecar.read_bytes()
        return sidecar if any(f'"{key}"'.encode() in content for key in OUR_KEYS) else None
    return sidecar


def is_sidecar(path: Path) -> bool:
    """Whether a JSON file describes the measurement beside it, and so isn't a datalist."""
    scans = [path.with_name(path.stem + suffix) for suffix in SUFFIXES if suffix not in ARRAY_SUFFIXES]
    named = path.suffix == ".json" and path.is_file() and b'"image"' not in path.read_bytes()
    return named and any(scan.is_file() and format_of(scan).measured for scan in scans)


def given_keys(path: Path, options: ReadOptions) -> dict[str, Any]:
    """The keys, with each file's name as a `Path`. Angles in degrees are under `angles_degrees`."""
    keys = {} if (sidecar := sidecar_of(path)) is None else read_sidecar(sidecar)
    flags = options.given()
    if "angles" in flags:
        flags["angles_degrees"] = flags.pop("angles")
        keys.pop("angles", None)
    return keys | flags


def read_sidecar(sidecar: Path) -> dict[str, Any]:
    try:
        content = json.loads(sidecar.read_bytes())
    except ValueError as error:
        raise InputError(f"its sidecar {sidecar.name} isn't valid JSON ({error})") from error
    if not isinstance(content, dict):
        raise InputError(f"its sidecar {sidecar.name} must hold one object, of keys and their values")
    keys = {key: value for key, value in content.items() if value is not None}
    if isinstance(keys.get("angles"), str) or {"angles", "angles_degrees"} <= keys.keys():
        raise InputError(
            f"its sidecar {sidecar.name} takes either 'angles', a list in radians, "
            "or 'angles_degrees', a list or a text file's name"
        )
    for key in FILE_KEYS:
        if isinstance(keys.get(key), str) and not ANGLE_RANGE.fullmatch(keys[key]):
            keys[key] = sidecar.parent / keys[key].replace("\\", "/")
    return keys


def side_files(path: Path, options: ReadOptions) -> list[Path]:
    """The sidecar, and every file that it or the options name."""
    files = [] if (sidecar := sidecar_of(path)) is None else [sidecar]
    for named in given_keys(path, options).values():
        if isinstance(named, Path):
            files += sorted(named.iterdir()) if named.is_dir() else [named]
    return files

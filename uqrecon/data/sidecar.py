"""What the user says of a measurement: in `NAME.json` beside it, and in the read options, which come first."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from uqrecon.data.formats import ANGLE_RANGE, ARRAY_SUFFIXES, SUFFIXES, ReadOptions, format_of, stem_of, suffix_of
from uqrecon.errors import InputError, reading
from uqrecon.ownership import RUN_FILE

FILE_KEYS = ("angles", "angles_degrees", "flats", "darks", "mask", "sensitivities", "reference")
SPACING_KEYS = {"pixel_spacing", "slice_spacing", "detector_spacing", "detector_offset", "recon_size", "image_size"}
DATALIST_KEY = re.compile(rb'"(train|val|calibration|test)[a-z]*"\s*:', re.IGNORECASE)


def sidecar_of(path: Path) -> Path | None:
    path = path.absolute()
    sidecar = path.with_name(f"{path.name if path.is_dir() else stem_of(path)}.json")
    if not sidecar.is_file() or sidecar.name == RUN_FILE or DATALIST_KEY.search(content := sidecar.read_bytes()):
        return None
    if suffix_of(path) in ARRAY_SUFFIXES and format_of(path).module in ("arrays", "fastmri"):
        # These files hold their own keys, so JSON beside one is another program's unless it is plainly ours.
        keys = {key.decode() for key in re.findall(rb'"(\w+)"\s*:', content)}
        return sidecar if keys & {"axes", "variable"} or (keys and keys <= {*FILE_KEYS, *SPACING_KEYS}) else None
    return sidecar


def is_sidecar(path: Path) -> bool:
    """Whether a JSON file describes the measurement beside it, and so isn't a datalist."""
    scans = [scan for suffix in ("", *SUFFIXES) if (scan := path.with_name(path.stem + suffix)).exists()]
    with suppress(InputError), reading(path):
        return path.suffix == ".json" and any(format_of(scan).measured and sidecar_of(scan) for scan in scans)
    return False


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

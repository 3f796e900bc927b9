"""The views' angles, from a range, a list or a text file."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon.data.formats import ANGLE_RANGE
from uqrecon.data.keys import numbers
from uqrecon.errors import InputError


def radians_of(degrees: Any, views: int) -> np.ndarray:
    if isinstance(degrees, str) and (ends := ANGLE_RANGE.fullmatch(degrees)):
        return np.deg2rad(np.linspace(float(ends[1]), float(ends[2]), views, endpoint=False))
    angles = listed_in(degrees) if isinstance(degrees, Path) else numbers("angles_degrees", degrees).ravel()
    return np.deg2rad(without_pauses(angles, views))


def listed_in(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"its angles, '{path}', are neither START:STOP in degrees nor a text file")
    content = path.read_bytes()
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    rows = [row for line in text.splitlines() if (row := re.findall(r"[^\s,;\[\]]+", line.partition("#")[0]))]
    if rows and rows[0][0][0].isalpha():  # a column's title
        rows = rows[1:]
    try:
        table = np.array(rows, dtype=float)
    except ValueError:
        table = np.empty((0, 0))
    if table.ndim != 2 or 1 not in table.shape:
        raise InputError(f"its angle file {path.name} must hold one row or column of numbers, in degrees")
    return table.ravel()


def without_pauses(degrees: np.ndarray, views: int) -> np.ndarray:
    """A stage's log also lists the flats and darks that were taken while it stood at either end."""
    moves = np.flatnonzero(np.abs(np.diff(degrees)) > 0.1 * np.ptp(degrees) / views)
    if len(degrees) > views and len(moves) and moves[-1] + 2 - moves[0] == views:
        return degrees[moves[0] : moves[-1] + 2]
    return degrees


def stored_radians(values: np.ndarray, units: str) -> np.ndarray:
    """Angles from a file that may not give their units. A span that small can only be in radians."""
    is_radians = units.lower().startswith("rad") if units else np.ptp(values) <= 2 * np.pi + 0.1
    return np.asarray(values if is_radians else np.deg2rad(values), dtype=float)

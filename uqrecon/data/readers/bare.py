"""An array and its keys as a value. A complex array is k-space, and a real one is a sinogram.

A reader of bare arrays also has `array_in(path)`, so that flats, darks, masks and coil maps can be files of its format.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.formats import format_of, suffix_of
from uqrecon.data.keys import text
from uqrecon.data.kspace import KSpace
from uqrecon.data.readers.angles import radians_of
from uqrecon.data.readers.counts import LineIntegrals, holds_counts
from uqrecon.data.readers.rows import Rows
from uqrecon.data.scan import Scan
from uqrecon.data.sidecar import sidecar_of
from uqrecon.data.sinogram import AXES, REBIN, Sinogram
from uqrecon.errors import InputError, reading

PROJECTIONS = "view,slice,detector"


def merged(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A file's own keys, overridden by the user's."""
    if "affine" in stored and "affine" not in given and given.keys() & {"pixel_spacing", "slice_spacing"}:
        raise InputError("has an 'affine', which a given spacing would contradict; give a new 'affine' as well")
    replaced = {"angles", "angles_degrees"} if given.keys() & {"angles", "angles_degrees"} else set()
    return {key: value for key, value in stored.items() if key not in replaced} | given


def scan_of(array: Any, keys: dict[str, Any]) -> Scan:
    if array.dtype.kind not in "cuif":
        raise InputError(f"holds {array.dtype} values; k-space is complex, and a sinogram is real")
    return kspace_from(array, keys) if array.dtype.kind == "c" else sinogram_from(array, keys)


def kspace_from(array: Any, keys: dict[str, Any]) -> KSpace:
    keys = {"angles" if key == "angles_degrees" else key: value for key, value in keys.items()}
    for key in keys.keys() & {"mask", "sensitivities", "reference"}:
        if isinstance(keys[key], Path):
            keys[key] = array_at(keys[key])
        if key == "mask" and hasattr(keys[key], "shape"):
            limits.check_range("the size of 'mask'", math.prod(keys[key].shape), 1, limits.VOXELS)
            keys[key] = np.asarray(keys[key][()]) != 0
    if "axes" in keys:
        keys["axes"] = axes_text(keys["axes"])
    return KSpace(array, **keys)


def sinogram_from(
    array: Any, keys: dict[str, Any], from_detector: bool = False, views: np.ndarray | None = None
) -> Sinogram:
    """A format that comes `from_detector` may hold counts even without flats. `views` picks some of its frames."""
    if not keys.keys() & {"angles", "angles_degrees"}:
        raise InputError(
            "has no 'angles'. For a sinogram, give --angles START:STOP in degrees, or a sidecar NAME.json. "
            "K-space must be complex, and an image must be NIfTI, DICOM or another image format"
        )
    if len(array.shape) not in (2, 3):
        raise InputError(f"its 'sinogram' {tuple(array.shape)} isn't plain (slices, views, detectors). {REBIN}")
    keys = dict(keys)
    flats, darks = frames_of(keys.pop("flats", [])), frames_of(keys.pop("darks", []))
    are_projections = bool(flats) and flats[0].shape != array.shape and flats[0].shape[-2:] == array.shape[1:]
    usual = PROJECTIONS if are_projections and len(array.shape) == 3 else ",".join(AXES[-len(array.shape) :])
    rows = Rows(array, axes_text(keys.pop("axes", usual)), views)
    if "angles_degrees" in keys:
        keys["angles"] = radians_of(keys.pop("angles_degrees"), rows.shape[1])
    if (from_detector or flats) and rows.axes[0] == "view" and rows.shape[0] > 1 and "source_distance" in keys:
        raise InputError(f"has several detector rows and a point source, and so is a cone-beam scan. {REBIN}")
    if not (flats or darks or (from_detector and holds_counts(rows))):
        return Sinogram(rows, **keys)
    integrals = LineIntegrals(rows, flats, darks)
    scan = Sinogram(integrals, **keys)
    scan.notes = (*scan.notes, *integrals.notes)
    return scan


def axes_text(axes: Any) -> str:
    return ",".join(map(str, axes)) if isinstance(axes, list) else text(axes)


def frames_of(given: Any) -> list[Any]:
    """Flats or darks as a list of arrays."""
    if isinstance(given, Path):
        files = sorted(file for file in given.iterdir() if file.name[0] != ".") if given.is_dir() else []
        return [array_at(file) for file in files if suffix_of(file)] or [array_at(given)]
    if isinstance(given, list) and all(hasattr(array, "shape") for array in given):
        return given
    return [given if hasattr(given, "shape") else np.asarray(given, dtype=float)]


def array_at(path: Path) -> Any:
    with reading(path):
        if not path.is_file():
            raise InputError("holds no arrays" if path.exists() else "no such file")
        if not hasattr(reader := format_of(path).reader, "array_in"):
            raise InputError("isn't a bare array; use .npy, .mat, .cfl or TIFF")
        return reader.array_in(path)


def is_undescribed(case: Case, array: Any) -> bool:
    """Whether an array can't be a scan: it is too small, or it is real and nothing gives it angles."""
    if sidecar_of(case.path):
        return False
    is_real = array.dtype.kind != "c"
    return sum(side >= 16 for side in array.shape) < 2 - is_real or (is_real and case.options.angles is None)

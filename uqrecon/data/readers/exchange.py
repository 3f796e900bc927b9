"""Data Exchange, as the APS and TomoPy write it: counts, flats and darks in the group `exchange`."""

from pathlib import Path
from typing import Any

import h5py

from uqrecon.data.case import Case
from uqrecon.data.keys import text
from uqrecon.data.readers.bare import PROJECTIONS, merged, sinogram_from
from uqrecon.data.readers.hdf5 import StoredStack, holds
from uqrecon.data.readers.nexus import angles_in, complete, linked_files, millimetres_in
from uqrecon.data.sidecar import given_keys
from uqrecon.data.sinogram import Sinogram
from uqrecon.errors import InputError

AXIS_NAMES = {"theta": "view", "y": "slice", "x": "detector"}
PIXEL_SIZES = ("objective/resolution", "detection_system/objective/resolution", "detector/actual_pixel_size_x")


def accepts(path: Path) -> bool:
    return holds(path, "exchange") and not holds(path, "sinogram", "kspace")


def files(case: Case) -> list[Path]:
    return linked_files(case.path)


def read(case: Case) -> Sinogram:
    stored: dict[str, Any] = {}
    with h5py.File(case.path, "r") as file:
        if (data := complete(file, "exchange/data")) is None:
            raise InputError("has no 'exchange/data'")
        counts = StoredStack.of(case.path, "exchange/data", data)
        names = text(data.attrs.get("axes", "")).split(":")
        usual = PROJECTIONS if data.ndim == 3 else "view,detector"
        stored["axes"] = ",".join(AXIS_NAMES[name] for name in names) if set(names) <= set(AXIS_NAMES) else usual
        for key, name in (("flats", "exchange/data_white"), ("darks", "exchange/data_dark")):
            if (frames := complete(file, name)) is not None and frames.size:
                stored[key] = StoredStack.of(case.path, name, frames)
        if (theta := complete(file, "exchange/theta")) is not None:
            stored["angles"] = angles_in(theta)
        sizes = [millimetres_in(file.get(f"measurement/instrument/{name}")) for name in PIXEL_SIZES]
        if size := next(filter(None, sizes), None):
            stored["pixel_spacing"] = size
    return sinogram_from(counts, merged(stored, given_keys(case.path, case.options)), from_detector=True)

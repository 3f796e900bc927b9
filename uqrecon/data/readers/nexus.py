"""What the synchrotrons' HDF5 formats share: links to other files, and numbers with units."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uqrecon import limits
from uqrecon.data.keys import numbers
from uqrecon.data.memo import remembered
from uqrecon.data.readers.angles import stored_radians
from uqrecon.data.readers.hdf5 import links_of
from uqrecon.errors import InputError

MILLIMETRES = {"m": 1e3, "cm": 10, "mm": 1, "um": 1e-3, "µm": 1e-3, "μm": 1e-3, "micron": 1e-3, "nm": 1e-6}


def beside(file: h5py.File, name: str) -> Path:
    """Where HDF5 looks for a linked file. One that was moved with its master is found by its bare name."""
    folder = Path(file.filename).parent
    return folder / name if (folder / name).exists() else folder / Path(name).name


def sources_of(data: Any) -> list[Path]:
    if not (isinstance(data, h5py.Dataset) and data.is_virtual):
        return []
    names = dict.fromkeys(source.file_name for source in data.virtual_sources())
    return [beside(data.file, name) for name in names if name != "."]


@remembered(64)
def linked_files(path: Path) -> list[Path]:
    found = []
    with h5py.File(path, "r") as file:
        for name, link in links_of(file).items():
            if isinstance(link, h5py.ExternalLink):
                found.append(beside(file, link.filename))
            found += sources_of(file.get(name))
    return list(dict.fromkeys(found))


def complete(file: h5py.File, name: str) -> h5py.Dataset | None:
    """A data set, if it is there. HDF5 would give zeros for the part of one whose file is missing."""
    data = file.get(name)
    if data is None and isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
        raise InputError(f"its '{name}' is in {link.filename}, which is missing; copy that file too")
    if missing := [source for source in sources_of(data) if not source.exists()]:
        raise InputError(f"its '{name}' is in {missing[0].name}, which is missing; copy that file too")
    if isinstance(data, h5py.Dataset) and data.external:
        raise InputError(f"its '{name}' is stored outside HDF5; store the array itself")
    return data if isinstance(data, h5py.Dataset) else None


def units_of(data: h5py.Dataset) -> str:
    units = np.ravel(data.attrs.get("units", data.attrs.get("unit", "")))[0]
    return (units.decode(errors="replace") if isinstance(units, bytes) else str(units)).strip().lower()


def per_frame(data: h5py.Dataset) -> np.ndarray:
    limits.check_range(f"the size of '{data.name}'", data.size, 1, 2**24)
    return numbers(data.name, data[()]).ravel()


def angles_in(data: h5py.Dataset) -> np.ndarray:
    return stored_radians(per_frame(data), units_of(data))


def millimetres_in(data: Any) -> float | None:
    """A length, if it is there and has units."""
    if not isinstance(data, h5py.Dataset) or data.dtype.kind not in "uif" or not 0 < data.size <= 2**24:
        return None
    length = abs(float(np.ravel(data[()])[0])) * MILLIMETRES.get(units_of(data).removesuffix("s"), 0)
    return length if 0 < length < np.inf else None

"""What the readers of HDF5 files share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from uqrecon.errors import InputError


@dataclass(frozen=True)
class StoredStack:
    """A data set that is opened for each read, so that any number can wait and be sent to workers.

    MATLAB stores an array with its axes reversed; `reverse` gives them back as MATLAB shows them.
    """

    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    reverse: bool = False
    compressed: bool = False

    @classmethod
    def of(cls, path: Path, key: str, data: h5py.Dataset, reverse: bool = False) -> Self:
        shape = data.shape or ()
        dtype = np.dtype(np.complex64) if is_pair(data.dtype) else data.dtype
        return cls(
            path, key, shape[::-1] if reverse else shape, dtype, reverse, data.id.get_create_plist().get_nfilters() > 0
        )

    def __getitem__(self, index: Any) -> np.ndarray:
        if self.reverse:
            index = index if isinstance(index, tuple) else (index,)
            index = (*index, *[slice(None)] * (len(self.shape) - len(index)))[::-1]
        with h5py.File(self.path, "r", rdcc_nbytes=0) as file:  # a cache would read whole chunks for one row
            values = np.asarray(file[self.key][index])
        if is_pair(values.dtype):
            real, imaginary = sorted(values.dtype.names or (), key=str.lower, reverse=True)
            values = (values[real] + 1j * values[imaginary]).astype(np.complex64)
        return values.T if self.reverse else values


def is_pair(dtype: np.dtype) -> bool:
    """Whether it is a complex number as MATLAB, Octave or ISMRMRD write it."""
    return sorted(name.lower() for name in dtype.names or ()) in (["imag", "real"], ["im", "re"], ["i", "r"])


def links_of(file: h5py.Group) -> dict[str, Any]:
    """Every link in the file by its path, without following any out of the file."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    return links


def own_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every data set by its path. A file that leads to other files is refused, since it may be a stranger's."""
    found = {}
    for name, link in links_of(file).items():
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_data = isinstance(item, h5py.Dataset)
        if isinstance(link, h5py.ExternalLink) or (item is not None and is_data and (item.external or item.is_virtual)):
            raise InputError(f"its '{name}' is a link to other data; store the array itself")
        if is_data:
            found[name] = item
    return found


def holds(path: Path, *names: str) -> bool:
    """Whether the top of the file has one of these names."""
    with h5py.File(path, "r") as file:
        return bool(set(names) & set(file))

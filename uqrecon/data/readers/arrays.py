"""A sinogram or k-space, and its keys, in an .npz or HDF5 file.

Shapes are known before anything is read, and nothing is unpickled.
"""

import math
import zipfile
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.formats import suffix_of
from uqrecon.data.keys import text
from uqrecon.data.kspace import KSpace
from uqrecon.data.scan import Scan
from uqrecon.data.sinogram import Sinogram
from uqrecon.errors import InputError
from uqrecon.files import atomic


@dataclass(frozen=True)
class StoredStack:
    """An HDF5 data set that is opened for each read, so that any number can wait and be sent to workers."""

    path: Path
    key: str
    shape: tuple[int, ...]

    def __getitem__(self, index: Any) -> np.ndarray:
        with h5py.File(self.path, "r") as file:
            return np.asarray(file[self.key][index])


class Arrays:
    def __init__(self, path: Path) -> None:
        self.path, self.streams = path, suffix_of(path) != ".npz"
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.attributes: dict[str, Any] = {}
        if self.streams:
            with h5py.File(path, "r") as file:
                self.attributes = dict(file.attrs)
                for key in file:
                    item = file[key] if isinstance(file.get(key, getlink=True), h5py.HardLink) else None
                    if item is None or (isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)):
                        raise InputError(f"its '{key}' is a link to other data; store the array itself")
                    if isinstance(item, h5py.Dataset):
                        self.shapes[key] = item.shape
            return
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member:
                    old = np.lib.format.read_magic(member) == (1, 0)
                    read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                    self.shapes[name.removesuffix(".npy")] = read(member)[0]

    def __contains__(self, key: str) -> bool:
        return key in self.shapes or key in self.attributes

    def stack(self, key: str) -> Any:
        """A large array, indexed by slice."""
        return StoredStack(self.path, key, self.shapes[key]) if self.streams else self.whole(key)

    def whole(self, key: str, most: int = limits.VOXELS) -> np.ndarray:
        if key not in self:
            raise InputError(f"has no '{key}'; it holds {', '.join(self.shapes) or 'nothing'}")
        if key not in self.shapes:
            return np.asarray(self.attributes[key])
        limits.check_range(f"the size of '{key}'", math.prod(self.shapes[key]), 1, most)
        if self.streams:
            return StoredStack(self.path, key, self.shapes[key])[()]
        with np.load(self.path, allow_pickle=False) as archive:
            return np.asarray(archive[key])


def patient(case: Case) -> str:
    arrays = Arrays(case.path)
    return text(arrays.whole("patient_id", 1)) if "patient_id" in arrays else ""


def read(case: Case) -> Scan:
    arrays = Arrays(case.path)
    for name, value in (("sinogram", Sinogram), ("kspace", KSpace)):
        if name in arrays:
            others = [key for key in arrays.shapes if key not in (name, "patient_id")]
            keys: dict[str, Any] = {
                key: arrays.stack(key) if key == "sensitivities" else arrays.whole(key, 2**24) for key in others
            }
            known = {key: given for key, given in arrays.attributes.items() if key in signature(value).parameters}
            return value(arrays.stack(name), **known | keys)
    raise InputError(f"has neither 'sinogram' nor 'kspace'; it holds {', '.join(arrays.shapes) or 'no arrays'}")


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb+") as file:
        if suffix_of(path) == ".npz":
            np.savez(file, **arrays)
        else:
            with h5py.File(file, "w") as store:
                store.update(arrays)

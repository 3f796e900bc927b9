"""A sinogram or k-space, and its keys, in an .npz or HDF5 file.

Shapes are known before anything is read, and nothing is unpickled.
"""

import math
import struct
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.formats import suffix_of
from uqrecon.data.keys import text
from uqrecon.data.memo import remembered
from uqrecon.data.readers.bare import kspace_from, merged, scan_of, sinogram_from
from uqrecon.data.readers.hdf5 import StoredStack, own_datasets
from uqrecon.data.readers.npy import described_by
from uqrecon.data.readers.variables import (
    KSPACE_KEYS,
    SINOGRAM_KEYS,
    beside,
    chosen_name,
    is_large,
    own_keys,
    refuse_lookalikes,
    value_of,
)
from uqrecon.data.scan import Scan
from uqrecon.data.sidecar import given_keys
from uqrecon.errors import InputError
from uqrecon.files import atomic


@dataclass(frozen=True)
class Member:
    """A compressed array in an .npz file, which can only be read whole."""

    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        limits.check_range(f"the size of '{self.key}'", math.prod(self.shape), 1, limits.VOXELS)
        return np.asarray(member_of(self.path, self.key)[index])


@remembered(3)  # k-space, its coil maps and its reference lines
def member_of(path: Path, key: str) -> np.ndarray:
    with np.load(path, allow_pickle=False) as archive:
        return np.asarray(archive[key])


class Arrays:
    """`variables` are read when they are indexed. A group's are called GROUP.NAME."""

    def __init__(self, path: Path) -> None:
        self.variables: dict[str, Any] = {}
        self.attributes: dict[str, np.ndarray] = {}
        if suffix_of(path) != ".npz":
            with h5py.File(path, "r") as file:
                self.attributes = {key: np.asarray(value) for key, value in file.attrs.items()}
                for key, data in own_datasets(file).items():
                    self.variables[key.replace("/", ".")] = StoredStack.of(path, key, data)
            return
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                key = entry.filename.removesuffix(".npy")
                with archive.open(entry) as member:
                    array = described_by(member, path)
                if entry.compress_type == zipfile.ZIP_STORED:
                    file.seek(entry.header_offset + 26)  # the lengths of the name and extra field before the data
                    start = entry.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
                    self.variables[key] = replace(array, offset=start + array.offset)
                else:
                    self.variables[key] = Member(path, key, array.shape, array.dtype)

    def __contains__(self, key: str) -> bool:
        return key in self.variables or key in self.attributes

    def value(self, key: str) -> Any:
        return value_of(key, (self.attributes | self.variables)[key])


def check_sums(path: Path) -> None:
    """Uncompressed arrays are read straight from the archive, past the checksums that would show damage."""
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as member:
                while entry.compress_type == zipfile.ZIP_STORED and member.read(2**20):
                    pass


def array_in(path: Path) -> Any:
    variables = Arrays(path).variables
    return variables[next(iter(variables)) if len(variables) == 1 else chosen_name(variables)]


def patient(case: Case) -> str:
    arrays = Arrays(case.path)
    return text(arrays.value("patient_id")) if "patient_id" in arrays else ""


def read(case: Case) -> Scan:
    arrays, given = Arrays(case.path), given_keys(case.path, case.options)
    if suffix_of(case.path) == ".npz":
        check_sums(case.path)
    variables, asked = arrays.variables, given.pop("variable", None)
    name: str | None = next((name for name in ("sinogram", "kspace") if name in variables), None)
    if asked is None and name is not None:
        known = KSPACE_KEYS if name == "kspace" else SINOGRAM_KEYS
        refuse_lookalikes(arrays.attributes, known)
        stored = {key: array for key, array in arrays.attributes.items() if key in known} | beside(variables, name)
        stored.pop("patient_id", None)
        keys = merged({key: value_of(key, array) if key in known else array for key, array in stored.items()}, given)
        return (kspace_from if name == "kspace" else sinogram_from)(variables[name], keys)
    is_kspace = suffix_of(case.path) != ".npz" and any(is_large(v) and v.dtype.kind == "c" for v in variables.values())
    if asked is None and not is_kspace:
        raise InputError(
            f"has neither 'sinogram' nor 'kspace'; it holds {', '.join(list(variables)[:12]) or 'no arrays'}. "
            "If one of those is the measurement, name it with --variable"
        )
    name = chosen_name(variables, asked)
    return scan_of(variables[name], merged(own_keys(variables, name, asked is not None), given))


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb+") as file:
        if suffix_of(path) == ".npz":
            np.savez(file, **arrays)
        else:
            with h5py.File(file, "w") as store:
                store.update(arrays)

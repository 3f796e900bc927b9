"""MATLAB's .mat, versions 5 to 7.3. Axes are in the order that MATLAB shows, and a struct's field is STRUCT.FIELD."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.memo import remembered
from uqrecon.data.readers.bare import is_undescribed, merged, scan_of
from uqrecon.data.readers.hdf5 import StoredStack, own_datasets
from uqrecon.data.readers.variables import chosen_name, is_large, own_keys, value_of
from uqrecon.data.scan import Scan
from uqrecon.data.sidecar import given_keys, sidecar_of
from uqrecon.data.sinogram import REBIN
from uqrecon.errors import InputError


@dataclass(frozen=True)
class Variable:
    """An array in a version 5 file, which can only be read whole."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: Any) -> np.ndarray:
        return np.asarray(loaded(self.path)[self.name][index])


@remembered(2)
def loaded(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        size = sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(file))
        limits.check_range("the number of values", size, 0, limits.VOXELS)
        content = scipy.io.loadmat(file)
    return dict(leaf for name, value in content.items() if name[:2] != "__" for leaf in leaves(name, value))


def leaves(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays within structs and cells. Several of a kind are numbered from 1."""
    if not isinstance(value, np.ndarray):
        return
    if not value.dtype.hasobject:
        yield name, value
    elif value.size != 1:
        for index in range(min(value.size, 1000)):
            yield from leaves(f"{name}.{index + 1}", value.ravel("F")[index : index + 1])
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from leaves(f"{name}.{field}", value[field].item())
    else:
        yield from leaves(name, value.item())


def variables_in(path: Path) -> dict[str, Any]:
    if not h5py.is_hdf5(path):
        return {name: Variable(path, name, array.shape, array.dtype) for name, array in loaded(path).items()}
    variables: dict[str, Any] = {}
    with h5py.File(path, "r") as file:
        for key, data in own_datasets(file).items():
            if key.startswith("#") or "MATLAB_empty" in data.attrs:
                continue
            is_text = data.attrs.get("MATLAB_class") in (b"char", "char")
            if not is_text:
                variables[key.replace("/", ".")] = StoredStack.of(path, key, data, reverse=True)
            elif data.size < 1000:
                variables[key.replace("/", ".")] = np.array("".join(map(chr, data[()].ravel())))
    return variables


def array_in(path: Path) -> Any:
    variables = variables_in(path)
    return variables[next(iter(variables)) if len(variables) == 1 else chosen_name(variables)]


def heltomo_keys(variables: dict[str, Any], name: str) -> dict[str, Any]:
    """The fan beam in the `parameters` of a sinogram from HelTomo, the Helsinki toolbox; nothing for any other."""
    prefix = name.removesuffix("sinogram") + "parameters."
    fields = {key.removeprefix(prefix): array for key, array in variables.items() if key.startswith(prefix)}
    if not fields.keys() >= {"distanceSourceOrigin", "distanceSourceDetector", "angles", "pixelSizePost"}:
        return {}
    if len(variables[name].shape) > 2:
        raise InputError(f"is a cone-beam scan. {REBIN}")
    source, whole, cell = (
        float(value_of(key, fields[key]).item())
        for key in ("distanceSourceOrigin", "distanceSourceDetector", "pixelSizePost")
    )
    return {
        "angles_degrees": value_of("angles", fields["angles"]),
        "source_distance": source,
        "detector_distance": whole - source,
        "detector_spacing": cell,
        "pixel_spacing": cell * source / whole,
    }


def is_stray(case: Case) -> bool:
    with case.path.open("rb") as file:
        if file.read(6) != b"MATLAB" and not h5py.is_hdf5(case.path):  # FSL and ANTs keep transforms in .mat files
            return not sidecar_of(case.path)
    variables = variables_in(case.path)
    named = any(name.rpartition(".")[2] in ("kspace", "sinogram", "angles", "angles_degrees") for name in variables)
    large = [array for array in variables.values() if is_large(array)]
    return not (sidecar_of(case.path) or (named and large)) and all(is_undescribed(case, array) for array in large)


def read(case: Case) -> Scan:
    variables, given = variables_in(case.path), given_keys(case.path, case.options)
    asked = given.pop("variable", None)
    name = chosen_name(variables, asked)
    stored = heltomo_keys(variables, name) | own_keys(variables, name, asked is not None)
    return scan_of(variables[name], merged(stored, given))

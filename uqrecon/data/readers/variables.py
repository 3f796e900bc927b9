"""Finds the measurement, and its keys, among the named arrays of a MATLAB, HDF5 or .npz file."""

import difflib
import math
import re
from inspect import signature
from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.keys import text
from uqrecon.data.kspace import KSpace
from uqrecon.data.sinogram import Sinogram
from uqrecon.errors import InputError

KSPACE_KEYS = set(list(signature(KSpace).parameters)[1:-1])
SINOGRAM_KEYS = {*list(signature(Sinogram).parameters)[1:-1], "angles_degrees", "flats", "darks"}
LARGE_KEYS = ("sensitivities", "reference", "flats", "darks")
GEOMETRY_WORDS = re.compile(r"offset|source|origin|^det|spacing|angle|theta|pitch|distance|cent(er|re)", re.IGNORECASE)


def keys_for(array: Any) -> set[str]:
    return KSPACE_KEYS if array.dtype.kind == "c" else SINOGRAM_KEYS


def chosen_name(variables: dict[str, Any], asked: Any = None) -> str:
    """The one that was asked for; else the one called kspace or sinogram; else the only large one."""
    large = [name for name, array in variables.items() if is_large(array)]
    listing = ", ".join(f"{name} {tuple(variables[name].shape)}" for name in large[:8]) or "no large array"
    if asked is not None:
        if (name := str(asked).strip("/").replace("/", ".")) not in variables:
            raise InputError(f"has no variable '{asked}'; it holds {listing}")
        return name
    named = [name for name in variables if name.rpartition(".")[2] in ("kspace", "sinogram")]
    others = [name for name in large if name.rpartition(".")[2] not in KSPACE_KEYS | SINOGRAM_KEYS]
    if len(candidates := named or others) != 1:
        raise InputError(f"holds {listing}; name the k-space or sinogram with --variable")
    return candidates[0]


def is_large(array: Any) -> bool:
    sides = sorted(array.shape)
    return array.dtype.kind in "cuif" and len(sides) > 1 and sides[-2] > 4 and sides[-1] >= limits.SMALLEST_SIDE


def beside(variables: dict[str, Any], name: str) -> dict[str, Any]:
    """The other variables of the same struct or group, by their own names."""
    group = name.rpartition(".")[0]
    return {
        key.rpartition(".")[2]: array
        for key, array in variables.items()
        if key != name and key.rpartition(".")[0] == group
    }


def value_of(key: str, array: Any) -> Any:
    """A key's value. Those that may be as large as the measurement stay in the file."""
    if key in LARGE_KEYS:
        return array
    limits.check_range(f"the size of '{key}'", math.prod(array.shape), 1, 2**24)
    values = np.asarray(array[()])
    return text(values) if values.dtype.kind in "SUO" and values.size == 1 else values


def refuse_lookalikes(others: dict[str, Any], known: set[str]) -> None:
    """A workspace may hold anything, but to pass over a misnamed key would give a wrong image."""
    for name, array in others.items():
        close = difflib.get_close_matches(name.lower(), known, 1, 0.8)
        geometric = known is SINOGRAM_KEYS and GEOMETRY_WORDS.search(name)
        if name not in known and array.dtype.kind in "bcuif" and (close or geometric):
            advice = f"did you mean '{close[0]}'?" if close else f"the keys are {', '.join(sorted(known))}."
            raise InputError(f"has no use for its '{name}'; {advice} To pass over it, name the array with --variable")


def own_keys(variables: dict[str, Any], name: str, asked: bool) -> dict[str, Any]:
    others, known = beside(variables, name), keys_for(variables[name])
    if not asked:
        refuse_lookalikes(others, known)
    return {key: value_of(key, array) for key, array in others.items() if key in known and math.prod(array.shape)}

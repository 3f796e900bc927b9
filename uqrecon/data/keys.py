"""Checks the arrays and keywords that a `Sinogram` or `KSpace` is given, by a user or by a reader."""

import difflib
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from uqrecon import limits
from uqrecon.data.grid import Grid, centred_affine
from uqrecon.errors import InputError


def as_array(values: Any) -> Any:
    """A NumPy array; or, as it is, a reader's array that has a `shape` and reads when it is indexed."""
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return values if hasattr(values, "shape") else np.asarray(values)


class Arranged:
    """An array whose `axes` have names, read a slice at a time in the `order` that we use.

    The first of `order` is the slice. An axis that the array lacks has length 1; the last two must be there.
    """

    def __init__(self, array: Any, axes: str | Sequence[str], order: Sequence[str]) -> None:
        self.array, self.order = as_array(array), order
        self.axes = [name.strip().lower() for name in (axes.split(",") if isinstance(axes, str) else axes)]
        given = ",".join(self.axes)
        if len(set(self.axes)) < len(self.axes) or not set(order[-2:]) <= set(self.axes) <= set(order):
            raise InputError(f"axes is '{given}'; it takes {', '.join(order)} once each, and needs the last two")
        if len(self.axes) != len(self.array.shape):
            raise InputError(f"axes is '{given}', but the array has shape {tuple(self.array.shape)}")
        lengths = dict(zip(self.axes, self.array.shape, strict=True))
        self.shape = tuple(int(lengths.get(name, 1)) for name in order)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int) -> np.ndarray:
        if index >= len(self):
            raise IndexError(index)
        through = self.order[0]
        place = tuple(index if name == through else slice(None) for name in self.axes)
        values = np.asarray(self.array[index if self.axes[0] == through else place])
        rest = [name for name in self.axes if name != through]
        return values.transpose([rest.index(name) for name in self.order if name in rest]).reshape(self.shape[1:])


def refuse_unused(unused: Iterable[str], value: type) -> None:
    if names := list(unused):
        known = list(inspect.signature(value).parameters)[1:-1]
        close = difflib.get_close_matches(names[0], known, 1)
        advice = f"did you mean '{close[0]}'?" if close else f"it takes {', '.join(known)}"
        raise InputError(f"a {value.__name__} has no use for {', '.join(map(repr, names))}; {advice}")


def numbers(name: str, given: Any) -> np.ndarray:
    if given is None:
        raise InputError(f"has no '{name}'")
    values = np.asarray(as_array(given))
    if values.dtype.kind not in "buif" or not values.size or not np.isfinite(values).all():
        raise InputError(f"its '{name}' must hold finite real numbers")
    return values.astype(float)


def number(name: str, given: Any, low: float, high: float, default: float | None = None) -> float:
    if given is None and default is not None:
        return default
    values = np.unique(numbers(name, given))
    if len(values) != 1:
        raise InputError(f"its '{name}' must be one number, not {values[:4].tolist()}")
    limits.check_range(f"'{name}'", values[0], low, high)
    return float(values[0])


def text(given: Any) -> str:
    value = np.asarray(given).item()
    return value.decode() if isinstance(value, bytes) else str(value)


def placed_grid(shape: tuple[int, int, int], spacing: tuple[float, float], slice_spacing: Any, affine: Any) -> Grid:
    """Axes (column, row, slice), placed by the `affine` or else by the spacings."""
    gap = number("slice_spacing", slice_spacing, 1e-4, 1e3, spacing[1])
    return Grid(shape, centred_affine(shape, (*spacing, gap)) if affine is None else numbers("affine", affine))

"""BART's .cfl, with its .hdr. Its dimensions have fixed meanings, unless `axes` names those longer than 1."""

import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case, partner_of
from uqrecon.data.readers.bare import axes_text, kspace_from, sinogram_from
from uqrecon.data.readers.npy import Mapped
from uqrecon.data.readers.sorting import transformed
from uqrecon.data.scan import Scan
from uqrecon.data.sidecar import given_keys
from uqrecon.errors import InputError

COIL, SLICE = 3, 13


@dataclass(frozen=True)
class Frame:
    """The `kept` dimensions of a file, at one place along all the others. BART stores real arrays as complex too."""

    whole: Mapped
    kept: tuple[int, ...]
    place: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.whole.shape[axis] for axis in self.kept)

    def __getitem__(self, index: Any) -> np.ndarray:
        index = index if isinstance(index, tuple) else (index,)
        chosen = dict.fromkeys(self.kept, slice(None)) | dict(zip(self.kept, index, strict=False))
        values = self.whole[tuple(chosen.get(axis, start) for axis, start in enumerate(self.place))]
        return values if self.dtype.kind == "c" else values.real


@dataclass(frozen=True, eq=False)
class Slab:
    """3D k-space (readout, phase, partition, [coil]) as (slices, coils, rows, phase), cut along dimension 0 or 2."""

    frame: Frame
    through: int

    @property
    def shape(self) -> tuple[int, ...]:
        sides = (*self.frame.shape, 1)
        return sides[self.through], sides[COIL], sides[2 - self.through], sides[1]

    def __getitem__(self, index: int) -> np.ndarray:
        return slices_of(self)[index]


@lru_cache(1)
def slices_of(slab: Slab) -> np.ndarray:
    kspace = slab.frame[()].reshape(*slab.frame.shape[:3], -1).transpose(slab.through, COIL, 2 - slab.through, 1)
    return transformed(kspace, len(kspace), range(len(kspace)))


def slab_of(frame: Frame) -> Slab:
    limits.check_range("the number of samples in its k-space", math.prod(frame.shape), 1, limits.VOXELS)
    power = np.abs(frame[:, :, :, 0] if len(frame.shape) > 3 else frame[()]) ** 2
    planes = power.sum((0, 1))
    if planes[len(planes) // 2] < 2 * planes[0]:
        raise InputError(
            f"is {frame.shape}, but its third dimension isn't centred k-space. If it counts slices or coils, "
            "say so with --axes, such as readout,phase,slice,coil"
        )
    lines = power.any(0)
    return Slab(frame, 2 if (lines == lines[:, :1]).all() else 0)


def whole_of(path: Path) -> Mapped:
    if (header := partner_of(path)) is None:
        raise InputError("has no .hdr beside it")
    if not (found := re.search(rb"# Dimensions\s+(\d[\d \t]*)", header.read_bytes())):
        raise InputError("its .hdr has no line of dimensions")
    sides = [int(side) for side in found[1].split()]
    return Mapped(path, 0, (*sides, *[1] * (16 - len(sides))), np.dtype("<c8"), "F")


def array_in(path: Path) -> Frame:
    whole = whole_of(path)
    kept = tuple(axis for axis, side in enumerate(whole.shape) if side > 1)
    return Frame(whole, kept, (0,) * len(whole.shape), whole.dtype)


def frames_shape(whole: Mapped) -> tuple[int, ...]:
    """The dimensions that count echoes, times and the like."""
    return tuple(1 if axis <= COIL or axis == SLICE else side for axis, side in enumerate(whole.shape))


def parts(case: Case) -> list[str]:
    count = math.prod(frames_shape(whole_of(case.path)))
    limits.check_range("the number of frames", count, 1, limits.PARTS)
    return [] if "axes" in given_keys(case.path, case.options) else [f"frame{k + 1}" for k in range(count)]


def read(case: Case) -> Scan:
    frame, keys = array_in(case.path), given_keys(case.path, case.options)
    if keys.keys() & {"angles", "angles_degrees"}:
        return sinogram_from(replace(frame, dtype=np.dtype("f4")), keys)
    if "axes" in keys:
        named = len(axes_text(keys["axes"]).split(","))
        every = tuple(range(named))
        return kspace_from(replace(frame, kept=every) if set(frame.kept) < set(every) else frame, keys)
    number = parts(case).index(case.part) if case.part else 0
    place = tuple(int(index) for index in np.unravel_index(number, frames_shape(frame.whole), order="F"))
    frame = replace(frame, kept=tuple(axis for axis in frame.kept if axis <= COIL or axis == SLICE), place=place)
    spatial = [axis for axis in frame.kept if axis < COIL]
    if len(spatial) == 3 and SLICE not in frame.kept:
        return kspace_from(slab_of(frame), keys | {"axes": "slice,coil,readout,phase"})
    if len(spatial) != 2:
        raise InputError(f"is {frame.whole.shape[:4]}, which isn't Cartesian k-space of slices or of one slab")
    names = {spatial[0]: "readout", spatial[1]: "phase", COIL: "coil", SLICE: "slice"}
    return kspace_from(frame, keys | {"axes": ",".join(names[axis] for axis in frame.kept)})

"""NXtomo, and NeXus files like it: a detector whose `image_key` tells projections from flats and darks."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.formats import HDF5_SUFFIXES, suffix_of
from uqrecon.data.memo import remembered
from uqrecon.data.readers.bare import PROJECTIONS, merged, sinogram_from
from uqrecon.data.readers.hdf5 import StoredStack, holds, links_of
from uqrecon.data.readers.nexus import angles_in, complete, linked_files, millimetres_in, per_frame
from uqrecon.data.sidecar import given_keys
from uqrecon.data.sinogram import REBIN, Sinogram
from uqrecon.errors import InputError

PROJECTION, FLAT, DARK = 0, 1, 2
ANGLE_NAME = re.compile(r"theta|rot|angle", re.IGNORECASE)
WIDEST_BEAM = 0.01  # in radians; over 1,000 cells, rays this far from parallel stray by two cells at most


@dataclass(frozen=True)
class Frames:
    """Some of a data set's frames."""

    stack: StoredStack
    numbers: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), *self.stack.shape[1:]

    def __getitem__(self, index: tuple[Any, ...]) -> np.ndarray:
        return self.stack[int(self.numbers[index[0]]), *index[1:]]


@remembered(64)
def detectors_in(path: Path) -> dict[str, list[str]]:
    """The groups with an `image_key`, by their entry. Those of an NXtomo definition come first."""
    entries: dict[str, list[str]] = {}
    with h5py.File(path, "r") as file:
        groups = [name.removesuffix("/image_key") for name in links_of(file) if name.endswith("/image_key")]
        for group in sorted(groups, key=lambda group: not group.endswith("instrument/detector")):
            entries.setdefault(group.partition("/")[0], []).append(group)
    return entries


def accepts(path: Path) -> bool:
    return suffix_of(path) not in HDF5_SUFFIXES or (not holds(path, "sinogram", "kspace") and bool(detectors_in(path)))


def parts(case: Case) -> list[str]:
    return list(detectors_in(case.path))


def files(case: Case) -> list[Path]:
    return linked_files(case.path)


def is_stray(case: Case) -> bool:
    return not detectors_in(case.path)


def read(case: Case) -> Sinogram:
    if not (entries := detectors_in(case.path)):
        raise InputError("has no detector with an 'image_key', so it isn't NXtomo")
    groups = entries[case.part or next(iter(entries))]
    with h5py.File(case.path, "r") as file:
        cameras = [group for group in groups if getattr(file.get(f"{group}/data"), "ndim", 0) == 3]
        for group in cameras[:1] or groups:
            data = complete(file, f"{group}/data")
        if not cameras or data is None:
            raise InputError("has no detector with frames of (rows, columns)")
        detector = file[cameras[0]]
        frames = StoredStack.of(case.path, f"{cameras[0]}/data", data)
        kinds = per_frame(detector.get("image_key_control", detector["image_key"]))  # the first marks alignment frames
        if len(kinds) != len(data):
            raise InputError(f"has {len(data)} frames, but {len(kinds)} in its 'image_key'; it may be unfinished")
        views = np.flatnonzero(kinds == PROJECTION)
        stored: dict[str, Any] = {"axes": PROJECTIONS}
        for key, kind in (("flats", FLAT), ("darks", DARK)):
            stored[key] = [Frames(frames, np.flatnonzero(kinds == kind))] if (kinds == kind).any() else []
        if (angles := rotation_of(file, cameras[0], data)) is not None:
            stored["angles"] = angles_in(angles)[views]
        if size := millimetres_in(detector.get("x_pixel_size")):
            height = millimetres_in(detector.get("y_pixel_size")) or size
            stored |= {"pixel_spacing": size} | ({} if height == size else {"slice_spacing": height})
            source = millimetres_in(detector.parent.get("source/distance"))
            if source and size * max(data.shape[1:]) / source > WIDEST_BEAM:
                raise InputError(f"is a cone-beam scan, with its source {source:g} mm away. {REBIN}")
    return sinogram_from(frames, merged(stored, given_keys(case.path, case.options)), from_detector=True, views=views)


def rotation_of(file: h5py.File, detector: str, data: h5py.Dataset) -> h5py.Dataset | None:
    """The standard's `rotation_angle`; or else the stage's axis, in the NXdata group named after the detector."""
    entry, camera = re.split(r"/instrument/|/(?=[^/]*$)", detector, maxsplit=1)
    names = [f"{entry}/sample/rotation_angle", f"{detector}/rotation_angle", f"{entry}/data/rotation_angle"]
    names += [f"{entry}/{camera}/{name}" for name in file.get(f"{entry}/{camera}", ()) if ANGLE_NAME.search(name)]
    found = [name for name in names if getattr(file.get(name), "shape", None) == (len(data),)]
    return complete(file, found[0]) if found else None

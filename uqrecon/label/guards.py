"""What a request may read and write."""

import mmap
import re
from pathlib import Path

import h5py

from uqrecon.data.formats import suffix_of
from uqrecon.data.readers.hdf5 import own_datasets
from uqrecon.errors import InputError, reading

IMAGES = (".nii", ".nii.gz", ".nrrd", ".mha", ".png", ".jpg", ".jpeg", ".dcm")
MAYBE_HDF5 = (".h5", ".hdf5", ".hdf", ".mrd", ".nxs", ".nx", ".mat")
ONE_FILE = (*IMAGES, *MAYBE_HDF5, ".npz", ".npy", ".dat")  # a TIFF needs angles, and a .cfl its header
DATASTORE = "datastore_v2"  # MONAI Label's index would pass for the sidecar of an upload with this name
DETACHED = re.compile(rb"data ?file\s*[:=](?![ \t]*LOCAL[ \t]*\r?\n)", re.IGNORECASE)


def self_contained(path: Path) -> Path:
    """An upload, unless its header would make the reader open some other file."""
    if suffix_of(path) not in ONE_FILE:
        raise InputError(f"an upload must be one of {', '.join(ONE_FILE)}")
    if suffix_of(path) in (".nrrd", ".mha") and path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if DETACHED.search(content):
                raise InputError("an upload must hold its own voxels, but this header names another file")
    if suffix_of(path) in MAYBE_HDF5 and h5py.is_hdf5(path):
        with reading(Path(path.name)), h5py.File(path, "r") as store:
            own_datasets(store)
    return path


def plain_name(name: str) -> str:
    """A study's id or a label's tag, which become file names."""
    if not name or name.startswith(".") or name.lower() == DATASTORE or re.search(r"[/\\\0]", name):
        raise InputError(f"'{name}' can't be used as a name")
    return name

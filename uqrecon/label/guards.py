"""What a request may read and write."""

import mmap
import re
from pathlib import Path

from uqrecon.data.formats import suffix_of
from uqrecon.errors import InputError

ONE_FILE = (".nii", ".nii.gz", ".nrrd", ".mha", ".npz", ".h5", ".hdf5", ".png", ".jpg", ".jpeg", ".dcm")
DETACHED = re.compile(rb"data ?file\s*[:=](?![ \t]*LOCAL[ \t]*\r?\n)", re.IGNORECASE)


def self_contained(path: Path) -> Path:
    """An upload, unless its header would make the reader open some other file."""
    if suffix_of(path) not in ONE_FILE:
        raise InputError(f"an upload must be one of {', '.join(ONE_FILE)}")
    if suffix_of(path) in (".nrrd", ".mha") and path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if DETACHED.search(content):
                raise InputError("an upload must hold its own voxels, but this header names another file")
    return path


def plain_name(name: str) -> str:
    """A study's id or a label's tag, which become file names."""
    if not name or name.startswith(".") or re.search(r"[/\\\0]", name):
        raise InputError(f"'{name}' can't be used as a name")
    return name

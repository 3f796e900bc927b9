"""fastMRI's HDF5 files."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.keys import text
from uqrecon.data.kspace import KSpace
from uqrecon.data.readers.arrays import Arrays, patient
from uqrecon.data.readers.encoding import Padded, axes_of, pad
from uqrecon.data.readers.hdf5 import holds
from uqrecon.data.sidecar import given_keys
from uqrecon.errors import InputError

__all__ = ["accepts", "patient", "read"]


def accepts(path: Path) -> bool:
    return holds(path, "kspace") and "ismrmrd_header" in Arrays(path)


def read(case: Case) -> KSpace:
    arrays, given = Arrays(case.path), given_keys(case.path, case.options)
    if unused := [key for key in given if key not in ("pixel_spacing", "slice_spacing", "affine")]:
        raise InputError(f"is a fastMRI file, which has no use for '{unused[0].removesuffix('_degrees')}'")
    encoding = ElementTree.fromstring(text(arrays.value("ismrmrd_header"))).find("{*}encoding")
    if encoding is None:
        raise InputError("its ISMRMRD header has no encoding")
    readout, phase, partition = axes_of(encoding)
    kspace = arrays.variables["kspace"]
    height, width = kspace.shape[-2:]
    keys: dict[str, Any] = {"mask": arrays.value("mask")} if "mask" in arrays else {}
    if phase.centre is not None and phase.last is not None:
        left = phase.size // 2 - phase.centre
        keys["acquired"] = (np.arange(width) >= left) & (np.arange(width) <= left + phase.last)

    rows, columns = readout.frame(height), phase.frame(width)
    targets = [
        arrays.variables[key].shape[-2:] for key in ("reconstruction_esc", "reconstruction_rss") if key in arrays
    ]
    size = targets[0] if targets else (readout.recon_size or height, phase.recon_size or width)
    if (size[0] > height or size[1] > width) and (rows.samples, columns.samples) != (height, width):
        kspace, size = Padded(kspace, (rows.samples, columns.samples)), (rows.pixels, columns.pixels)
        acquired = np.broadcast_to(keys.get("acquired", True), (height, width))
        keys["acquired"] = pad(acquired, kspace.plane)
        if "mask" in keys:
            keys["mask"] = pad(np.broadcast_to(keys["mask"] != 0, (height, width)), kspace.plane)
    elif size[1] > width:
        size = width, width  # as the fastmri package crops its narrow brains
    shape = kspace.shape[-2:]
    spacing = readout.field / shape[0] or rows.spacing, phase.field / shape[1] or columns.spacing
    keys |= {"pixel_spacing": spacing} if all(spacing) else {}
    keys |= {"slice_spacing": partition.recon_field} if partition.recon_field else {}
    axes = "slice,coil,readout,phase" if len(kspace.shape) == 4 else "slice,readout,phase"
    scan = KSpace(kspace, axes, recon_size=np.minimum(size, shape), **keys | given)
    scan.fastmri = True
    return scan

"""fastMRI's HDF5 files."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.keys import text
from uqrecon.data.kspace import KSpace
from uqrecon.data.readers.arrays import Arrays, patient
from uqrecon.errors import InputError

__all__ = ["accepts", "patient", "read"]


def accepts(path: Path) -> bool:
    arrays = Arrays(path)
    return "ismrmrd_header" in arrays and "kspace" in arrays


def read(case: Case) -> KSpace:
    arrays = Arrays(case.path)
    root, phase = ElementTree.fromstring(text(arrays.whole("ismrmrd_header", 1))), arrays.shapes["kspace"][-1]

    def number(path: str) -> float:
        found = root.findtext("/".join(f"{{*}}{part}" for part in f"encoding/{path}".split("/")))
        if found is None:
            raise InputError(f"its ISMRMRD header has no encoding/{path}")
        return float(found)

    left = int(number("encodedSpace/matrixSize/y")) // 2 - int(number("encodingLimits/kspace_encoding_step_1/center"))
    right = left + int(number("encodingLimits/kspace_encoding_step_1/maximum")) + 1
    acquired = (np.arange(phase) >= left) & (np.arange(phase) < right)
    matrix = [int(number(f"reconSpace/matrixSize/{axis}")) for axis in "xy"]
    view = [number(f"reconSpace/fieldOfView_mm/{axis}") for axis in "xyz"]
    targets = [arrays.shapes[key][-2:] for key in ("reconstruction_esc", "reconstruction_rss") if key in arrays]
    scan = KSpace(
        arrays.stack("kspace"),
        pixel_spacing=(view[0] / matrix[0], view[1] / matrix[1]),
        slice_spacing=view[2],
        recon_size=targets[0] if targets else (phase, phase) if phase < matrix[1] else matrix,
        acquired=acquired,
        mask=arrays.whole("mask") if "mask" in arrays else acquired,
    )
    scan.fastmri = True
    return scan

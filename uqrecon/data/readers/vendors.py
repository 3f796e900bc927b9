"""Raw formats that can't be read, so that each is refused by name."""

import re
from pathlib import Path
from typing import NoReturn

from uqrecon.data.case import Case
from uqrecon.errors import InputError

REFUSALS = {
    r"P\d+\.7|ScanArchive.*\.h5": "is GE raw data; convert it to ISMRMRD with ge_to_ismrmrd",
    r"fid|ser|rawdata\.job\d+": "is Bruker raw data; convert it to ISMRMRD with bruker_to_ismrmrd",
    r".*\.(lab|sin|list)": "is Philips raw data; convert it to ISMRMRD with philips_to_ismrmrd",
    r".*\.(txrm|xtekct)": "is a cone-beam scan; rebin it to 2D slices, and save their sinograms",
}


def refusal_of(path: Path) -> str | None:
    return next((refusal for name, refusal in REFUSALS.items() if re.fullmatch(name, path.name)), None)


def accepts(path: Path) -> bool:
    if refusal_of(path) and path.suffix == ".h5":
        import h5py

        with h5py.File(path, "r") as file:
            return not {"dataset", "kspace"} & set(file)  # a converted file may keep its name
    return refusal_of(path) is not None


def is_stray(case: Case) -> bool:
    return True


def read(case: Case) -> NoReturn:
    raise InputError(str(refusal_of(case.path)))

"""NumPy's .npy."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.readers.bare import is_undescribed, scan_of
from uqrecon.data.scan import Scan
from uqrecon.data.sidecar import given_keys
from uqrecon.errors import InputError


@dataclass(frozen=True)
class Mapped:
    """An array that lies plainly in a file, which is mapped only for the length of each read."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]

    def __getitem__(self, index: Any) -> np.ndarray:
        if self.dtype.hasobject:
            raise InputError("holds pickled objects, which are never loaded; save a plain array")
        if (claimed := self.offset + math.prod(self.shape) * self.dtype.itemsize) > self.path.stat().st_size:
            raise InputError(f"is truncated: its header claims {claimed:,} bytes")
        flat = np.memmap(self.path, self.dtype, "r", self.offset, math.prod(self.shape))
        return np.array(flat.reshape(self.shape, order=self.order)[index], dtype=self.dtype.newbyteorder("="))


def described_by(header: IO[bytes], path: Path) -> Mapped:
    old = np.lib.format.read_magic(header) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read_header(header)
    return Mapped(path, header.tell(), shape, dtype, "F" if fortran else "C")


def array_in(path: Path) -> Mapped:
    with path.open("rb") as file:
        return described_by(file, path)


def is_stray(case: Case) -> bool:
    with case.path.open("rb") as file:
        is_npy = file.read(6) == np.lib.format.MAGIC_PREFIX
    return not is_npy or is_undescribed(case, array_in(case.path))


def read(case: Case) -> Scan:
    return scan_of(array_in(case.path), given_keys(case.path, case.options))

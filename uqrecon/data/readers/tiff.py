"""TIFF: one sinogram, or a page for each sinogram or projection."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.readers.bare import sinogram_from
from uqrecon.data.sidecar import given_keys, sidecar_of
from uqrecon.data.sinogram import Sinogram
from uqrecon.errors import InputError, reading


class Page(NamedTuple):
    """`offset` is where its pixels start, if they lie plainly in the file."""

    path: Path
    number: int
    offset: int | None


@dataclass(frozen=True)
class Pages:
    """(pages, rows, columns), or one page's (rows, columns). Only the rows asked for are read, if they lie plainly."""

    pages: tuple[Page, ...]
    plane: tuple[int, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.plane if len(self.pages) == 1 else (len(self.pages), *self.plane)

    @property
    def compressed(self) -> bool:
        return self.pages[0].offset is None

    def __getitem__(self, index: Any) -> np.ndarray:
        index = index if isinstance(index, tuple) else (index,)
        index = (0, *index) if len(self.pages) == 1 else index
        which, rows, columns = (*index, *[slice(None)] * 3)[:3]
        pages = self.pages[which] if isinstance(which, slice) else (self.pages[which],)
        start, stop, _ = (rows if isinstance(rows, slice) else slice(rows, rows + 1)).indices(self.plane[0])
        values = np.empty((len(pages), stop - start, self.plane[1]), self.dtype)
        for page, target in zip(pages, values, strict=True):
            self.fill(target, page, start)
        return values[*(slice(None) if isinstance(part, slice) else 0 for part in (which, rows)), columns]

    def fill(self, target: np.ndarray, page: Page, start: int) -> None:
        if page.offset is None:
            with reading(page.path):
                target[:] = decoded(page)[start : start + len(target)]
            return
        with open(page.path, "rb", buffering=0) as file:  # noqa: PTH123 (thousands of calls a slice)
            file.seek(page.offset + start * target.strides[0])
            if file.readinto(target.view(np.uint8).data) < target.nbytes:
                raise InputError(f"{page.path.name} is truncated")


def opened(path: Path) -> tifffile.TiffFile:
    """As plain pages: OME's and others' metadata may name more files."""
    return tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False, is_lsm=False)


def decoded(page: Page) -> np.ndarray:
    with opened(page.path) as file:
        stored = file.pages[page.number]
        if stored.compression != tifffile.COMPRESSION.LZW:
            return np.asarray(stored.asarray())
    import PIL.Image  # tifffile needs a large extra package for LZW

    with PIL.Image.open(page.path) as picture:
        picture.seek(page.number)
        return np.asarray(picture)


def frames_claimed(file: tifffile.TiffFile) -> int:
    """ImageJ, and tifffile if asked, describe only the first page of a long stack."""
    if file.is_imagej:
        return int((file.imagej_metadata or {}).get("images", 1))
    return math.prod(file.series[0].shape[:-2]) if "truncated" in file.pages.first.description else 1


def array_in(path: Path) -> Pages:
    with opened(path) as file:
        first, count = file.pages.first, len(file.pages)
        if first.dtype is None or first.photometric == tifffile.PHOTOMETRIC.RGB or len(first.shape) != 2:
            raise InputError("is a colour picture, not a sinogram or projection")
        limits.check_range("the longer side of a page", max(first.shape), 1, limits.SLICES)
        limits.check_range("the number of pages", count, 1, limits.SLICES)
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if any(file.filehandle.read(file.tiff.offsetsize)):  # tifffile would just give the pages before the break
            raise InputError(f"is truncated after page {count}")
        dtype = first.dtype.newbyteorder(file.byteorder)
        if count == 1 and first.is_final and (claimed := frames_claimed(file)) > 1:
            limits.check_range("the number of pages", claimed, 1, limits.SLICES)
            if first.dataoffsets[0] + claimed * first.nbytes > file.filehandle.size:
                raise InputError(f"is truncated: its header claims {claimed} pages")
            pages = [Page(path, 0, first.dataoffsets[0] + index * first.nbytes) for index in range(claimed)]
            return Pages(tuple(pages), first.shape, dtype)
        pages = []
        for number, page in enumerate(file.pages):
            if (page.shape, page.dtype) != (first.shape, first.dtype):
                raise InputError(f"its page {number + 1} differs from the first in size or type")
            pages.append(Page(path, number, page.dataoffsets[0] if page.is_final else None))
        return Pages(tuple(pages), first.shape, dtype)


def is_stray(case: Case) -> bool:
    return not sidecar_of(case.path) and case.options.angles is None


def read(case: Case) -> Sinogram:
    return sinogram_from(array_in(case.path), given_keys(case.path, case.options), from_detector=True)

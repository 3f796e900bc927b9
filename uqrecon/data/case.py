"""A case: one scan of one patient, with whatever labels it has."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uqrecon.data.formats import DICOM, Format, ReadOptions, format_of, stem_of, suffix_of
from uqrecon.data.sidecar import side_files
from uqrecon.errors import InputError, reading

PARTNERS = {".hdr": (".cfl", ".img"), ".img": (".hdr",), ".cfl": (".hdr",)}


def partner_of(path: Path) -> Path | None:
    """The other file of a BART or NIfTI pair."""
    others = [suffix for other in PARTNERS.get(suffix_of(path), ()) for suffix in (other, other.upper())]
    return next((file for suffix in others if (file := path.with_name(stem_of(path) + suffix)).is_file()), None)


def voxel_file(path: Path) -> Path | None:
    """The one file that a detached MetaImage or NRRD header names."""
    if suffix_of(path) not in (".mhd", ".nhdr") or not path.is_file():
        return None
    with path.open("rb") as header:
        named = re.search(rb"^(?:ElementDataFile *=|data ?file:) *(.*?)\s*$", header.read(2**16), re.MULTILINE)
    return None if not named or re.match(rb"LOCAL$|LIST\b|.*%\d*d", named[1]) else path.parent / os.fsdecode(named[1])


@dataclass(frozen=True)
class Case:
    """
    Attributes:
        series: The files of a DICOM series.
        patient: A datalist's name for the patient (then `named`), or else the name of the patient's first case.
            Identifiers in headers only group cases and go no further.
        spheres: Nodules as (x, y, z, diameter), in LPS millimetres.
        classes: Labels that hold for every slice; None when the case was never reviewed.
        slice_classes: (slice, label) pairs.
        part: Which of a file's scans this is, such as a contrast or an echo, if it holds several.
    """

    name: str
    path: Path
    series: tuple[Path, ...] = ()
    patient: str = ""
    named: bool = False
    split: str = "test"
    label: Path | None = None
    spheres: tuple[tuple[float, ...], ...] | None = None
    classes: tuple[str, ...] | None = None
    slice_classes: tuple[tuple[int, str], ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    part: str = ""

    @property
    def format(self) -> Format:
        if not self.path.exists():
            raise InputError("no such file")
        return DICOM if self.series else format_of(self.path)

    def ask_reader(self, question: str, default: Any) -> Any:
        """What one of a reader's optional functions says. A damaged file is named later, when it is opened."""
        with suppress(InputError), reading(self.path):
            if function := getattr(self.format.reader, question, None):
                return function(self)
        return default

    def files(self) -> list[Path]:
        """Every file that holds part of the scan, or says how to read it."""
        if self.series:
            return list(self.series)
        others = [voxel_file(self.path), partner_of(self.path), *self.ask_reader("files", [])]
        with suppress(InputError), reading(self.path):
            others += side_files(self.path, self.options) if self.format.measured else []
        own = [] if self.path.is_dir() else [self.path]
        return list(dict.fromkeys([*own, *(file for file in others if file and file.is_file())]))

    def choices(self) -> bytes:
        """The part and the options, which choose what is read from the files; empty if there are none."""
        given = {name: isinstance(value, Path) or value for name, value in self.options.given().items()}
        return repr((self.part, given)).encode() if self.part or given else b""

    def stamp(self) -> str:
        """Changes whenever a file is touched or moved."""
        stats = [(str(file.absolute()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in self.files()]
        return hashlib.sha256(repr(stats).encode() + self.choices()).hexdigest()[:24]

    def digest(self, whole: bool = False) -> str:
        """Identifies the content under any name. Unless `whole`, about a megabyte from across the files is read."""
        return digest_of(self.files(), whole, self.choices())

    def marks(self) -> set[str]:
        """What a checkpoint keeps to know this patient again, from any part of the file and with any options."""
        name = {hashlib.sha256(self.patient.encode()).hexdigest()[:24]} if self.named else set()
        first_file = {digest_of(self.files()[:1])} if self.choices() else set()
        return {self.digest()} | first_file | name


def digest_of(files: list[Path], whole: bool = False, choices: bytes = b"") -> str:
    digest = hashlib.sha256(choices)
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, 2**16 if whole else max(2**16, size * len(files) // 16)):
                file.seek(start)
                digest.update(file.read(2**16))
        digest.update(str(size).encode())
    return digest.hexdigest()[:24]

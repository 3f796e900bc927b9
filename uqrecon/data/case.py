"""A case: one scan of one patient, with whatever labels it has."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from uqrecon.data.formats import ReadOptions, suffix_of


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

    def files(self) -> list[Path]:
        """Every file that holds part of the scan."""
        voxels = voxel_file(self.path)
        return list(self.series) or [self.path, *([voxels] if voxels and voxels.is_file() else [])]

    def stamp(self) -> str:
        """Changes whenever a file is touched or moved."""
        stats = [(str(file.absolute()), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in self.files()]
        return hashlib.sha256(repr(stats).encode()).hexdigest()[:24]

    def digest(self, whole: bool = False) -> str:
        """Identifies the content under any name. Unless `whole`, about a megabyte from across the files is read."""
        digest, files = hashlib.sha256(), self.files()
        for path in files:
            size = path.stat().st_size
            with path.open("rb") as file:
                for start in range(0, size, 2**16 if whole else max(2**16, size * len(files) // 16)):
                    file.seek(start)
                    digest.update(file.read(2**16))
            digest.update(str(size).encode())
        return digest.hexdigest()[:24]

    def marks(self) -> set[str]:
        """What a checkpoint keeps to know this patient again."""
        name = {hashlib.sha256(self.patient.encode()).hexdigest()[:24]} if self.named else set()
        return {self.digest()} | name

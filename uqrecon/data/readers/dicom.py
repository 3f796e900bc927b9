"""DICOM: a case for each volume. The `dicom_*` modules beside this one read frames, sort them and decode them."""

import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import MediaStorageDirectoryStorage

from uqrecon.data.case import Case
from uqrecon.data.formats import DICOM_SUFFIXES, stem_of, suffix_of
from uqrecon.data.image import Image
from uqrecon.data.readers.dicom_frames import Frame, frames_of, image_type, read_header
from uqrecon.data.readers.dicom_pixels import read_slices
from uqrecon.data.readers.dicom_stacks import grid_of, grouped, in_order, stacks_of
from uqrecon.errors import InputError, reading

MODALITIES = {"CT": "ct", "MR": "mri"}
NOT_SLICES = {"LOCALIZER", "SCOUT", "SURVIEW", "REF_SURVIEW", "SCREEN SAVE", "DOSE_INFO"}


def accepts(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    return suffix_of(path) in DICOM_SUFFIXES or start[128:] == b"DICM" or start[:3] == b"\x08\x00\x05"


def is_slice(header: pydicom.Dataset) -> bool:
    """False for a DICOMDIR, report, screenshot or scout. A header too damaged to say counts, so that it is named."""
    if NOT_SLICES & image_type(header) or header.get("SamplesPerPixel") == 3:
        return False
    kind = header.file_meta.get("MediaStorageSOPClassUID")
    if kind is None or "CT Image" in kind.name or "MR Image" in kind.name:
        return True
    return header.get("Modality") in MODALITIES and "PixelSpacing" in header and "ImagePositionPatient" in header


def series_key(path: Path, header: pydicom.Dataset, frames: list[Frame]) -> Hashable:
    """Files with equal keys may make up a volume together. One that holds a whole volume stands alone."""
    if len({frame.place for frame in frames}) > 1:
        return header.get("ConcatenationUID") or path
    return header.get("SeriesInstanceUID") or (path.parent, header.get("SeriesNumber"))


def find_cases(files: Iterable[Path]) -> list[Case]:
    """A case for each volume among the files that are DICOM."""
    series: dict[Hashable, list[Frame]] = defaultdict(list)
    studies, copies, unreadable = {}, set(), []
    for path in (file for file in files if file.is_file() and accepts(file)):
        try:
            with reading(path):
                header = read_header(path)
                if not is_slice(header):
                    continue
                frames = frames_of(path, header)
                key = series_key(path, header, frames)
                identity = header.get("SeriesInstanceUID"), header.get("SOPInstanceUID") or path, frames[0].place
                studies[path] = header.get("StudyInstanceUID") or path.parent
        except InputError:  # opening it will say why
            unreadable.append(case_of((path,)))
            continue
        if identity not in copies:
            copies.add(identity)
            series[key] += frames
    stacks = [stack for frames in series.values() for stack in stacks_of(frames)]
    with_magnitude = {studies[stack[0].path] for stack in stacks if stack[0].component == "magnitude"}
    stacks = [
        stack for stack in stacks if stack[0].component != "phase" or studies[stack[0].path] not in with_magnitude
    ]
    return cases_from(stacks) + unreadable


def cases_from(stacks: list[list[Frame]]) -> list[Case]:
    """Volumes that begin in the same file are told apart by their first frames."""
    starts = Counter(stack[0].path for stack in stacks)
    cases = []
    for stack in stacks:
        case = case_of(tuple(dict.fromkeys(frame.path for frame in stack)))
        cases.append(replace(case, part=part_name(stack[0])) if starts[stack[0].path] > 1 else case)
    return cases


def case_of(series: tuple[Path, ...]) -> Case:
    home = Path(os.path.commonpath(series))
    return Case(stem_of(home.resolve() if home.name in ("", "..") else home), home, series)


def part_name(first: Frame) -> str:
    return f"frame{first.index + 1}"


def cases_of(path: Path) -> list[Case]:
    """The cases of one file that was named by itself: its volumes, or those of the files that a DICOMDIR lists."""
    if not (path.is_file() and accepts(path)):
        return [Case(stem_of(path), path)]
    try:
        header = read_header(path)
        if header.file_meta.get("MediaStorageSOPClassUID") != MediaStorageDirectoryStorage:
            return cases_from(stacks_of(frames_of(path, header)))
    except InputError:  # opening it will say why
        return [case_of((path,))]
    with reading(path):
        if not (cases := find_cases(listed_files(path, header))):
            raise InputError("lists no CT or MR slices")
    return cases


def listed_files(path: Path, header: pydicom.Dataset) -> list[Path]:
    """A DICOMDIR's files. It names them in capitals, which a mounted disc may not show."""
    present = {file.relative_to(path.parent).as_posix().upper(): file for file in path.parent.rglob("*")}
    listed = []
    for record in header.DirectoryRecordSequence:
        if steps := record.get("ReferencedFileID"):
            name = steps if isinstance(steps, str) else "/".join(steps)
            if name.upper() not in present:
                raise InputError(f"lists {name}, which is missing; give the folder to read the files that are there")
            listed.append(present[name.upper()])
    return sorted(listed)


def patient(case: Case) -> str:
    return str(read_header((*case.series, case.path)[0]).get("PatientID") or "")


def read(case: Case) -> Image:
    frames = []
    for path in case.series or (case.path,):
        header = read_header(path)
        declared = header.get("Modality")
        if "Rows" in header and declared not in MODALITIES:
            raise InputError(f"is a DICOM {declared} image; only CT and MR can be used")
        if header.get("SamplesPerPixel") == 3:
            raise InputError("is a colour picture; give the scan's own slices")
        frames += frames_of(path, header)
    stacks = [stack for stack in stacks_of(frames) if case.part in ("", part_name(stack[0]))]
    if len(stacks) != 1:
        raise InputError(f"holds {len(stacks)} volumes, such as echoes or phases, where one is expected")
    if stacks[0][0].component == "phase":
        raise InputError("is a phase image; give the magnitude image")
    return DicomScan(case.path, stacks[0], MODALITIES[declared])


class DicomScan(Image):
    """Axes are (column, row, slice), with slices in order of position."""

    def __init__(self, path: Path, frames: list[Frame], modality: str) -> None:
        self.path, self.modality, self.frames = path, modality, in_order(frames)
        self.grid = grid_of(self.frames)

    def voxels(self) -> np.ndarray:
        stack = np.empty(self.grid.shape[::-1], dtype=np.float32)
        places = {frame: index for index, frame in enumerate(self.frames)}
        for frames in grouped(self.frames, lambda frame: frame.path):
            with reading(frames[0].path):
                for frame, image in zip(frames, read_slices(frames, self.modality), strict=True):
                    stack[places[frame]] = image
        return stack.T

"""DICOM: finding series, and placing their slices. pydicom reads headers and SimpleITK decodes pixels."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk

from uqrecon.data.case import Case
from uqrecon.data.formats import DICOM_SUFFIXES, stem_of, suffix_of
from uqrecon.data.grid import LPS, Grid
from uqrecon.data.image import Image
from uqrecon.data.readers.itk import ItkScan
from uqrecon.errors import InputError, reading

MODALITIES = {"CT": "ct", "MR": "mri"}


def accepts(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(132)
    return suffix_of(path) in DICOM_SUFFIXES or start[128:] == b"DICM" or start[:3] == b"\x08\x00\x05"


def read_header(path: Path) -> pydicom.Dataset:
    with reading(path), warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote tag values
        return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def is_slice(header: pydicom.Dataset) -> bool:
    """False for a DICOMDIR, report, screenshot or scout. A header too damaged to say counts, so that it is named."""
    kind = header.file_meta.get("MediaStorageSOPClassUID")
    other = kind is not None and "CT Image" not in kind.name and "MR Image" not in kind.name
    return not (other and header.get("Modality") not in MODALITIES) and not (
        {"LOCALIZER", "SCREEN SAVE"} & set(header.get("ImageType") or ()) or (other and "PixelSpacing" not in header)
    )


def find_series(paths: Iterable[Path]) -> list[tuple[Path, ...]]:
    """Group files into stacks: by series and orientation, and by acquisition or echo where positions repeat."""
    series: dict[object, dict[object, tuple[Path, object, object]]] = defaultdict(dict)
    for path in paths:
        try:
            header = read_header(path)
            if not is_slice(header):
                continue
            orientation = tuple(np.round(np.array(header.ImageOrientationPatient, dtype=float), 2))
            key = header.SeriesInstanceUID, orientation, header.Rows, header.Columns
            place = tuple(header.ImagePositionPatient)
            repeat = [
                str(header.get(tag)) for tag in ("AcquisitionNumber", "EchoNumbers", "TemporalPositionIdentifier")
            ]
            series[key].setdefault((header.get("SOPInstanceUID", path), place), (path, place, tuple(repeat)))
        except (AttributeError, TypeError, ValueError):  # multi-frame or damaged: opening it alone will tell
            series[path][path] = path, None, None
    stacks: dict[object, list[Path]] = defaultdict(list)
    for name, slices in series.items():
        repeats = len({place for _, place, _ in slices.values()}) < len(slices)
        for path, _, part in slices.values():
            stacks[name, part if repeats else None].append(path)
    return [tuple(stack) for stack in stacks.values()]


def find_cases(files: Iterable[Path]) -> list[Case]:
    """A case for each series among the files that are DICOM."""
    cases = []
    for series in find_series(file for file in files if file.is_file() and accepts(file)):
        home = Path(os.path.commonpath(series))
        cases.append(Case(stem_of(home.resolve() if home.name in ("", "..") else home), home, series))
    return cases


def cases_of(path: Path) -> list[Case]:
    """The cases of one file that was named by itself."""
    return [Case(stem_of(path), path, series=(path,) if path.is_file() and accepts(path) else ())]


def patient(case: Case) -> str:
    return str(read_header((*case.series, case.path)[0]).get("PatientID") or "")


def read(case: Case) -> Image:
    path, files = case.path, case.series or (case.path,)
    headers = [read_header(file) for file in files]
    declared = headers[0].get("Modality")
    if "Rows" not in headers[0]:
        raise InputError("holds no DICOM image; it may be truncated")
    if declared not in MODALITIES:
        raise InputError(f"is a DICOM {declared} image; only CT and MR can be used")
    if int(headers[0].get("NumberOfFrames") or 1) > 1 or "PerFrameFunctionalGroupsSequence" in headers[0]:
        return ItkScan(files[0], MODALITIES[declared])
    return DicomScan(path, files, headers)


class DicomScan(Image):
    """Axes are (column, row, slice), with slices in order of position. A gantry tilt becomes the affine's shear."""

    def __init__(self, path: Path, files: tuple[Path, ...], headers: list[pydicom.Dataset]) -> None:
        first = headers[0]
        self.path, self.modality = path, MODALITIES[first.Modality]
        for tag in ("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing"):
            if not first.get(tag):
                raise InputError(f"has no {tag}, so its slices can't be placed")
        if any(not np.allclose(header.PixelSpacing, first.PixelSpacing, rtol=1e-3) for header in headers):
            raise InputError("its slices differ in PixelSpacing, so they aren't one volume")
        across, down = np.array(first.ImageOrientationPatient, dtype=float).reshape(2, 3)
        normal = np.cross(across, down)
        positions = np.array([header.ImagePositionPatient for header in headers], dtype=float)
        order = np.argsort(positions @ normal)
        self.files, positions = [files[index] for index in order], positions[order]
        step = normal * (float(first.get("SliceThickness") or 0) or 1)
        if len(files) > 1:
            step = (positions[-1] - positions[0]) / (len(files) - 1)
            self.check_gaps(positions, step)
        affine = np.eye(4)
        row_spacing, column_spacing = map(float, first.PixelSpacing)
        affine[:3] = np.stack([across * column_spacing, down * row_spacing, step, positions[0]], 1)
        self.grid = Grid.of((int(first.Columns), int(first.Rows), len(files)), LPS @ affine)

    def check_gaps(self, positions: np.ndarray, step: np.ndarray) -> None:
        gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
        drift = positions - positions[0] - np.arange(len(positions))[:, None] * step
        if gaps.min() < 1e-3 or np.abs(drift).max() > 0.05 * np.linalg.norm(step) + 0.01:
            worst = int(gaps.argmin() if gaps.min() < 1e-3 else np.abs(gaps - np.median(gaps)).argmax())
            raise InputError(
                f"has uneven slice gaps: {gaps[worst]:.3g} mm between {self.files[worst].name} and "
                f"{self.files[worst + 1].name}, where the usual gap is {np.median(gaps):.3g} mm. "
                "Add the missing slices, or give each even run its own folder"
            )

    def voxels(self) -> np.ndarray:
        stack = np.empty(self.grid.shape[::-1], dtype=np.float32)
        for index, file in enumerate(self.files):
            with reading(file):
                check_length(file)
                stack[index] = sitk.GetArrayFromImage(sitk.ReadImage(str(file), imageIO="GDCMImageIO"))[0]
        return stack.T


def check_length(path: Path) -> None:
    """GDCM fills the missing end of a truncated file with zeros."""
    with warnings.catch_warnings(action="ignore"):
        dataset = pydicom.dcmread(path, force=True, specific_tags=["PixelData"])
    pixels = dataset.get_item("PixelData") if "PixelData" in dataset else None
    length = getattr(pixels, "length", 0)
    if pixels is None or (length != 0xFFFFFFFF and len(pixels.value or b"") < length):
        raise InputError("is truncated: its pixel data end early")

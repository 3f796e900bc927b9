"""What a DICOM header says of each slice, whether its file holds one, many (multi-frame), or tiles (a mosaic)."""

import math
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from uqrecon import limits
from uqrecon.errors import InputError, reading

GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "MREchoSequence",
    "MRImageFrameTypeSequence",
    "MRDiffusionSequence",
    "CardiacSynchronizationSequence",
)
# Values that the slices of one volume share, and that may tell it from another volume in the same place.
LABELS = (
    "EchoNumbers",
    "EchoTime",
    "EffectiveEchoTime",
    "StackID",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "AcquisitionNumber",
    "DiffusionBValue",
    "ImageType",
    "FrameType",
    "ConvolutionKernel",
)
# Values that put the images of one place in order.
TIMES = ("NominalCardiacTriggerDelayTime", "TriggerTime", "InstanceNumber")
COMPONENTS = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real", "I": "imaginary", "IMAGINARY": "imaginary"}
GE_COMPONENTS = {1: "phase", 2: "real", 3: "imaginary"}


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice.

    Attributes:
        index: Its number among the file's frames or tiles.
        shape: (rows, columns), which is also the order of `spacing`.
        position: The first pixel's centre, in LPS millimetres.
        orientation: The directions along a row and down a column, as a (2, 3) array.
        component: "magnitude" (as all CT is), "phase", "real" or "imaginary".
        labels: Its values of `LABELS`.
        time: Its values of `TIMES`.
    """

    path: Path
    index: int
    shape: tuple[int, int]
    position: np.ndarray
    orientation: np.ndarray
    spacing: tuple[float, float]
    thickness: float
    slope: float
    intercept: float
    component: str
    labels: dict[str, str]
    time: tuple[float, ...]

    @property
    def normal(self) -> np.ndarray:
        return np.cross(*self.orientation)

    @property
    def place(self) -> tuple[float, ...]:
        return tuple(self.position.round(2))


class Tags:
    """A frame's attributes: its own, then those that all frames share, then the file's."""

    def __init__(self, header: pydicom.Dataset, *groups: pydicom.Dataset) -> None:
        self.sources = [item for group in groups for name in GROUPS for item in group.get(name) or ()] + [header]

    def get(self, keyword: str, default: Any = None) -> Any:
        tag = pydicom.tag.Tag(pydicom.datadict.keyword_dict[keyword])
        values = (source[tag] for source in self.sources if tag in source)
        return next((element.value for element in values if not element.is_empty), default)

    def needed(self, keyword: str) -> np.ndarray:
        if (value := self.get(keyword)) is None:
            raise InputError(f"has no {keyword}, so its slices can't be placed")
        return np.array(value, dtype=float)


def read_header(path: Path) -> pydicom.Dataset:
    with reading(path), warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote tag values
        return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def image_type(header: pydicom.Dataset) -> set[str]:
    value = header.get("ImageType") or ()
    return {value} if isinstance(value, str) else set(value)


def frames_of(path: Path, header: pydicom.Dataset) -> list[Frame]:
    with reading(path), warnings.catch_warnings(action="ignore"):
        if "Rows" not in header:
            raise InputError("holds no DICOM image; it may be truncated")
        count = int(header.get("NumberOfFrames") or 1)
        limits.check_range("the number of frames", count, 1, 10 * limits.SLICES)
        shared = header.get("SharedFunctionalGroupsSequence") or ()
        if groups := header.get("PerFrameFunctionalGroupsSequence"):
            if len(groups) != count:
                raise InputError(f"describes {len(groups)} of its {count} frames, so its slices can't be placed")
            return [read_frame(path, index, header, Tags(header, own, *shared)) for index, own in enumerate(groups)]
        tags = Tags(header, *shared)
        first = read_frame(path, 0, header, tags)
        if "MOSAIC" in image_type(header):
            return tiles_of(first, header)
        if count == 1:
            return [first]
        return in_a_row(first, count, first.normal * tags.needed("SpacingBetweenSlices"))


def read_frame(path: Path, index: int, header: pydicom.Dataset, tags: Tags) -> Frame:
    orientation = tags.needed("ImageOrientationPatient").reshape(2, 3)
    position = tags.needed("ImagePositionPatient").reshape(3)
    row_spacing, column_spacing = tags.needed("PixelSpacing")
    return Frame(
        path=path,
        index=index,
        shape=(int(header.Rows), int(header.Columns)),
        position=position,
        orientation=orientation,
        spacing=(row_spacing, column_spacing),
        thickness=float(tags.get("SliceThickness", 0)) or 1.0,
        slope=float(tags.get("RescaleSlope", 1)) or 1.0,
        intercept=float(tags.get("RescaleIntercept", 0)),
        component=component_of(header, tags),
        labels={keyword: str(tags.get(keyword)) for keyword in LABELS},
        time=tuple(float(tags.get(keyword, 0)) for keyword in TIMES),
    )


def component_of(header: pydicom.Dataset, tags: Tags) -> str:
    if header.get("Modality") != "MR":
        return "magnitude"
    if stated := tags.get("ComplexImageComponent"):
        return COMPONENTS.get(stated, "magnitude")
    if (code := private_number(header, 0x43, "GEMS_PARM_01", 0x2F)) in GE_COMPONENTS:
        return GE_COMPONENTS[code]
    return next((COMPONENTS[word] for word in sorted(image_type(header)) if word in COMPONENTS), "magnitude")


def private_number(header: pydicom.Dataset, group: int, creator: str, offset: int) -> int:
    """0 if it is absent. An archive that doesn't know a private element keeps its raw bytes."""
    try:
        value = header.get_private_item(group, offset, creator).value
    except KeyError:
        return 0
    return int.from_bytes(value[:2], "little") if isinstance(value, bytes) else int(value or 0)


def in_a_row(first: Frame, count: int, step: np.ndarray) -> list[Frame]:
    return [replace(first, index=index, position=first.position + index * step) for index in range(count)]


def tiles_of(mosaic: Frame, header: pydicom.Dataset) -> list[Frame]:
    """A Siemens mosaic is placed as if it were one large slice, with the same centre as its first tile."""
    from nibabel.nicom import csareader  # it warns on import, so only for mosaics

    csa = csareader.get_csa_header(header) or {"tags": {}}
    count = csareader.get_n_mosaic(csa) or private_number(header, 0x19, "SIEMENS MR HEADER", 0x0A)
    normal = csareader.get_slice_normal(csa)
    # Siemens counts slices towards the left, back or head. Where the standard's normal agrees, that settles it.
    if normal is None and mosaic.normal[np.abs(mosaic.normal).argmax()] > 0:
        normal = mosaic.normal
    if not count or normal is None:
        raise InputError(
            "is a Siemens mosaic without the private tags that give its slices' number and order; "
            "export it again with them, or as separate slices"
        )
    limits.check_range("the number of slices in the mosaic", count, 1, limits.SLICES)
    side = math.ceil(math.sqrt(count))
    if mosaic.shape[0] % side or mosaic.shape[1] % side:
        raise InputError(f"is a mosaic that doesn't divide into its {count} slices; it may have been cropped")
    shape = (mosaic.shape[0] // side, mosaic.shape[1] // side)
    down, across = np.subtract(mosaic.shape, shape) / 2 * mosaic.spacing
    first = replace(mosaic, shape=shape, position=mosaic.position + np.array([across, down]) @ mosaic.orientation)
    gap = float(header.get("SpacingBetweenSlices") or mosaic.thickness)
    return in_a_row(first, count, mosaic.normal * np.sign(mosaic.normal @ normal) * gap)

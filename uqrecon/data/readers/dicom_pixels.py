"""DICOM pixels in real units. pydicom unpacks plain files, and SimpleITK's GDCM decodes compressed ones."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from pydicom.uid import ImplicitVRLittleEndian, MultiFrameGrayscaleWordSecondaryCaptureImageStorage

from uqrecon.data.readers.dicom_frames import Frame
from uqrecon.data.readers.itk import read_voxels
from uqrecon.errors import InputError

PADDING_TAGS = ("PixelPaddingValue", "PixelPaddingRangeLimit")
PIXEL_TAGS = (
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PixelData",
)
AIR = -1000.0


def read_slices(frames: list[Frame], modality: str | None) -> Iterator[np.ndarray]:
    """The (rows, columns) images of some frames of one file."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote tag values
        dataset = pydicom.dcmread(frames[0].path, force=True, specific_tags=[*PADDING_TAGS, *PIXEL_TAGS])
        padding = padding_range(dataset)
        stored = untiled(stored_values(dataset), frames[0].shape)
    for frame in frames:
        values = stored[frame.index] * frame.slope + frame.intercept
        if padding:
            declared = (stored[frame.index] >= padding[0]) & (stored[frame.index] <= padding[1])
            # CT padding below air is left as it is, as in any other format: the modality clips it, and says so.
            padded = declared & (values > AIR if modality == "ct" else values != 0)
            values[reaching_the_edge(padded)] = AIR if modality == "ct" else 0
        yield values


def stored_values(dataset: pydicom.Dataset) -> np.ndarray:
    """(frames, rows, columns), before any rescaling. MONOCHROME1 only says how to show them."""
    check_length(dataset)
    dataset.PhotometricInterpretation = "MONOCHROME2"
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    stored = decompressed(dataset) if dataset.file_meta.TransferSyntaxUID.is_compressed else dataset.pixel_array
    spare = max(0, 8 * stored.itemsize - dataset.BitsStored)  # these bits may hold an overlay, or lack the sign
    return np.asarray(stored << spare >> spare).reshape(-1, dataset.Rows, dataset.Columns)


def check_length(dataset: pydicom.Dataset) -> None:
    """GDCM would fill the missing end of a truncated file with zeros."""
    pixels = dataset.get_item("PixelData") if "PixelData" in dataset else None
    length = getattr(pixels, "length", 0)
    if pixels is None or (length != 0xFFFFFFFF and len(pixels.value or b"") < length):
        raise InputError("is truncated: its pixel data end early")


def decompressed(dataset: pydicom.Dataset) -> np.ndarray:
    """GDCM gets a copy with only the pixels: given the rest, it would rescale every frame as it does the first."""
    dataset.SOPClassUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.NumberOfFrames = dataset.get("NumberOfFrames") or 1
    with tempfile.TemporaryDirectory() as folder:
        dataset.save_as(copy := Path(folder) / "pixels.dcm")
        return read_voxels(copy, "GDCMImageIO")


def untiled(stored: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A mosaic's tiles, row by row. Other frames stay as they are."""
    side = stored.shape[1] // shape[0]
    return stored.reshape(-1, side, shape[0], side, shape[1]).swapaxes(2, 3).reshape(-1, *shape)


def padding_range(dataset: pydicom.Dataset) -> tuple[int, int] | None:
    """The lowest and highest stored values that pad. Scanners often write them with the wrong signedness."""
    ends = [dataset.get(keyword) for keyword in PADDING_TAGS]
    words = np.array([end % 2**16 for end in ends if isinstance(end, int)], dtype=np.uint16)
    values = words.view(np.int16) if dataset.get("PixelRepresentation") else words
    return (int(values.min()), int(values.max())) if len(values) else None


def reaching_the_edge(mask: np.ndarray) -> np.ndarray:
    """Padding surrounds the image. Some files declare a value that tissue has too, such as 0."""
    if not mask.any():
        return mask
    from scipy import ndimage

    return np.asarray(ndimage.binary_propagation(np.zeros_like(mask), mask=mask, border_value=1))

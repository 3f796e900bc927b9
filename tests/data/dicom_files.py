"""DICOM files of the less usual kinds. Stored pixels are (slice, row, column)."""

import struct

import numpy as np
import pydicom
from pydicom import uid

from tests.support import LPS

AXIAL = (1, 0, 0, 0, 1, 0)
CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
ENHANCED = {"CT": uid.EnhancedCTImageStorage, "MR": uid.EnhancedMRImageStorage}


def noise(slices=4, seed=0, shape=(20, 24)):
    return np.random.default_rng(seed).integers(1, 2000, (slices, *shape)).astype(np.int16)


def affine_of(gap=3.0, orientation=AXIAL, step=None):
    across, down = np.reshape(orientation, (2, 3))
    step = gap * np.cross(across, down) if step is None else step
    return LPS @ np.vstack([np.column_stack([0.6 * across, 0.8 * down, step, (5, 6, 0)]), (0, 0, 0, 1)])


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def decimals(values):
    return [f"{value:.7f}" for value in values]


def image(stored, modality, **tags):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality, dataset.PatientID = CLASSES[modality], modality, "phantom"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SeriesNumber = "1.2.3", "1.2.3.4", 1
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "M" if modality == "MR" else "AXIAL"]
    dataset.set_pixel_data(np.ascontiguousarray(stored), "MONOCHROME2", 16)
    dataset.update(tags)
    return dataset


def written(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_slices(folder, stored, modality="MR", prefix="", positions=None, each=lambda k: {}, **tags):
    """One file a slice. `each(k)` gives slice k's own tags."""
    paths = []
    for k, pixels in enumerate(stored):
        place = {
            "ImagePositionPatient": decimals((5, 6, 3 * k) if positions is None else positions[k]),
            "ImageOrientationPatient": list(AXIAL),
            "PixelSpacing": [0.8, 0.6],
            "InstanceNumber": k + 1,
        }
        paths.append(written(image(pixels, modality, **place | tags | each(k)), folder / f"{prefix}{k}.dcm"))
    return paths


def write_enhanced(path, stored, heights, modality="MR", each=lambda k: {}, **tags):
    """`each(k)` gives frame k's own functional groups."""
    dataset = image(stored, modality, SOPClassUID=ENHANCED[modality], **tags)
    dataset.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=list(AXIAL)),
        PixelMeasuresSequence=item(PixelSpacing=[0.8, 0.6], SliceThickness=3),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=[5, 6, float(z)]), **each(k))[0]
        for k, z in enumerate(heights)
    ]
    return written(dataset, path)


def csa_header(**values):
    """Siemens' private header, in its SV10 layout."""
    content = b"SV10\4\3\2\1" + struct.pack("<2I", len(values), 77)
    for name, (kind, numbers) in values.items():
        content += struct.pack("<64si4s3i", name.encode(), len(numbers), kind, 0, len(numbers), 77)
        for number in numbers:
            content += struct.pack("<4i16s", 16, 16, 77, 16, str(number).encode())
    return content


def write_mosaic(path, stored, orientation, normal=None):
    """Up to nine slices, 3 mm apart, whose first is placed as `affine_of` says."""
    count, rows, columns = stored.shape
    tiles = np.concatenate([stored, np.zeros((9 - count, rows, columns), stored.dtype)])
    across, down = np.reshape(orientation, (2, 3))
    dataset = image(
        np.block([list(tiles[start : start + 3]) for start in (0, 3, 6)]),
        "MR",
        ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"],
        Manufacturer="SIEMENS",
        ImageOrientationPatient=decimals(orientation),
        ImagePositionPatient=decimals((5, 6, 0) - 0.6 * columns * across - 0.8 * rows * down),
        PixelSpacing=[0.8, 0.6],
        SpacingBetweenSlices=3,
        SliceThickness=2,
    )
    dataset.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", count)
    if normal is not None:
        csa = csa_header(NumberOfImagesInMosaic=(b"US", [count]), SliceNormalVector=(b"FD", normal))
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", csa)
    return written(dataset, path)

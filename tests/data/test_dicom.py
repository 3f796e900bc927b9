import os

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.fileset import FileSet
from pydicom.uid import RLELossless, generate_uid

from tests.support import LPS, SHARED, chest, needs_shared, stack_of, write_dicom, write_series
from uqrecon import InputError
from uqrecon.data.annotations import annotate
from uqrecon.data.datalist import find_dataset
from uqrecon.data.labels import lesion_mask
from uqrecon.data.loading import LoadSliced
from uqrecon.data.readers import open_scan

TILT = np.radians(18.5)


def assert_placed(case):
    """Each file's corners, by the standard's own equation, are where the affine puts the same values."""
    scan = open_scan(case)
    volume, inverse = scan.grid.to_file(stack_of(case)), np.linalg.inv(LPS @ scan.grid.affine)
    for file in case.series:
        header = pydicom.dcmread(file)
        across, down = np.array(header.ImageOrientationPatient, dtype=float).reshape(2, 3)
        for row, column in ((0, 0), (header.Rows - 1, header.Columns // 2), (header.Rows // 2, header.Columns // 3)):
            steps = column * header.PixelSpacing[1] * across + row * header.PixelSpacing[0] * down
            index = nib.affines.apply_affine(inverse, np.array(header.ImagePositionPatient, dtype=float) + steps)
            np.testing.assert_allclose(index, index.round(), atol=0.01)
            expected = header.pixel_array[row, column] * header.RescaleSlope + header.RescaleIntercept
            assert volume[tuple(index.round().astype(int))] == expected


@pytest.mark.parametrize(
    "orientation",
    [(1, 0, 0, 0, 1, 0), (-1, 0, 0, 0, -1, 0), (0, 1, 0, -1, 0, 0), (1, 0, 0, 0, np.cos(TILT), -np.sin(TILT))],
    ids=["supine", "prone", "on the side", "tilted"],
)
def test_shuffled_compressed_series_without_extensions_is_placed_by_position(tmp_path, orientation):
    volume, series = chest(32, 5), generate_uid()
    for name, index in enumerate([3, 0, 4, 1, 2]):
        path = write_dicom(
            tmp_path / f"I{name}",
            volume[:, :24, index].T,
            (5, 6, -2.5 * index),
            series,
            orientation,
            InstanceNumber=name,
        )
        dataset = pydicom.dcmread(path)
        dataset.compress(RLELossless)
        dataset.save_as(path)
    (tmp_path / "notes.txt").write_text("stray")
    write_dicom(tmp_path / "scout", volume[..., 0], (0, 0, 0), series, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    FileSet().write(tmp_path)
    (case,) = find_dataset([tmp_path]).cases
    assert (case.name, open_scan(case).grid.shape) == (tmp_path.name, (32, 24, 5))
    assert_placed(case)


def test_two_series_in_one_folder_are_two_cases_of_one_patient(tmp_path):
    write_series(tmp_path / "study", chest())
    write_series(tmp_path / "study", chest(seed=1))
    cases = find_dataset([tmp_path]).cases
    assert [(case.name, case.patient, len(case.series)) for case in cases] == [
        ("study", "study", 3),
        ("study_2", "study", 3),
    ]


def test_uneven_gap_is_named(tmp_path):
    write_series(tmp_path, chest(32, 4), heights=[0, 2.5, 5, 10])
    with pytest.raises(InputError, match=r"uneven slice gaps: 5 mm between .*_2.dcm and .*_3.dcm"):
        open_scan(find_dataset([tmp_path]).cases[0])


@pytest.mark.parametrize("length", [2000, 500, 140])
def test_truncated_slice_is_named(tmp_path, length):
    last = write_series(tmp_path, chest())[-1]
    os.truncate(last, length)
    with pytest.raises(InputError, match=last.name):
        [LoadSliced().volume(case) for case in find_dataset([tmp_path]).cases]


@needs_shared
@pytest.mark.parametrize(
    ("folder", "slices"), [("lidc", [10]), ("two_series", [3, 3]), ("single", [1, 1, 1]), ("tilted", [4])]
)
def test_real_series_are_read_in_the_right_place(folder, slices):
    cases = find_dataset([SHARED / "formats" / f"dicom_{folder}"]).cases
    assert [open_scan(case).slices for case in cases] == slices
    for case in cases:
        assert_placed(case)


@needs_shared
def test_real_luna16_annotation_lands_on_the_real_nodule():
    cases = find_dataset([SHARED / "formats" / "dicom_lidc"]).cases
    (case,) = annotate(cases, SHARED / "formats" / "luna16" / "annotations.csv")
    scan = open_scan(case)
    mask = lesion_mask(case, scan, scan.grid) > 0
    assert np.median(stack_of(case)[mask]) > -300  # lung is near −850
    assert mask.sum() * np.abs(np.linalg.det(scan.grid.affine)) == pytest.approx(
        np.pi / 6 * case.spheres[0][3] ** 3, rel=0.1
    )

"""A map lies on its input, in nibabel and in ITK."""

import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from tests.data.dicom_files import decimals, noise, write_slices
from tests.support import LPS, SHARED, needs_shared
from uqrecon.data.case import Case
from uqrecon.data.datalist import find_dataset
from uqrecon.data.labels import lesion_mask
from uqrecon.data.map_files import MapFile, write_nifti
from uqrecon.data.readers import open_scan

VOXELS = noise(6, shape=(40, 32)).T
TURN = Rotation.from_euler("xyz", [5, -10, 20], degrees=True).as_matrix()
QFORM = nib.affines.from_matvec(TURN * [-0.7, 0.9, 3], [10, -20, 30])
SHIFTED = QFORM + 7 * np.eye(4, k=3)
SHEARED = SHIFTED + 0.05 * np.eye(4, k=1) * [0, 1, 1, 0]


def with_forms(folder, qform_code, sform, sform_code):
    image = nib.Nifti1Image(VOXELS, None)
    image.set_qform(QFORM, qform_code)
    image.set_sform(sform, sform_code)
    nib.save(image, folder / "scan.nii")
    return folder / "scan.nii"


def analyze(folder):
    image = nib.AnalyzeImage(VOXELS, None)
    image.header.set_zooms((0.7, 0.9, 3))
    nib.save(image, folder / "scan.hdr")
    return folder / "scan.hdr"


INPUTS = {
    "template sform": lambda folder: with_forms(folder, 1, SHEARED, 4),
    "aligned sform": lambda folder: with_forms(folder, 1, SHIFTED, 2),
    "scanner sform": lambda folder: with_forms(folder, 2, SHIFTED, 1),
    "qform only": lambda folder: with_forms(folder, 1, SHIFTED, 0),
    "sform only": lambda folder: with_forms(folder, 0, SHIFTED, 2),
    "no forms": lambda folder: with_forms(folder, 0, SHIFTED, 0),
    "Analyze": analyze,
}


def itk_affine(path):
    image = sitk.ReadImage(path)
    matrix = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return LPS @ nib.affines.from_matvec(matrix, image.GetOrigin())


@pytest.mark.parametrize("write", INPUTS.values(), ids=INPUTS)
@pytest.mark.parametrize(("size", "stride"), [(None, 1), (20, 1), (None, 4), (80, 2)])
def test_map_overlays_a_nifti_input(tmp_path, write, size, stride):
    source, path = write(tmp_path), tmp_path / "map.nii.gz"
    grid = open_scan(Case("scan", source)).grid.resized(size).thinned(stride)
    write_nifti(path, np.zeros(grid.stack_shape, np.float32), grid)
    zoom = 40 / (size or 40)
    to_input = nib.affines.from_matvec(np.diag([zoom, zoom, stride]), [(zoom - 1) / 2, (zoom - 1) / 2, 0])
    np.testing.assert_allclose(nib.load(path).affine, nib.load(source).affine @ to_input, atol=1e-3)
    np.testing.assert_allclose(nib.load(path).affine, grid.affine, atol=1e-3)
    np.testing.assert_allclose(itk_affine(path), itk_affine(source) @ to_input, atol=1e-3)
    assert not path.with_name("map.nrrd").exists()


@pytest.mark.parametrize("codes", list(itertools.product([0, 1, 2], [0, 1, 4])))
def test_forms_and_codes_are_kept(tmp_path, codes):
    source = with_forms(tmp_path, codes[0], SHEARED, codes[1])
    grid = open_scan(Case("scan", source)).grid
    write_nifti(tmp_path / "map.nii.gz", grid.to_stack(VOXELS), grid)
    given, written = nib.load(source).header, nib.load(tmp_path / "map.nii.gz").header
    assert (written["qform_code"], written["sform_code"]) == codes
    np.testing.assert_allclose(written.get_zooms(), given.get_zooms(), atol=1e-5)
    if codes[0]:
        np.testing.assert_allclose(written.get_qform(), QFORM, atol=1e-5)
    if codes[1]:
        np.testing.assert_allclose(written.get_sform(), SHEARED, atol=1e-5)
    assert (tmp_path / "map.nrrd").exists() == bool(codes[1] and not codes[0])


@pytest.mark.parametrize("write", INPUTS.values(), ids=INPUTS)
def test_mask_saved_by_itk_fits_its_scan(tmp_path, write):
    source = write(tmp_path)
    sitk.WriteImage(sitk.ReadImage(source) > 1000, tmp_path / "mask.nrrd")
    case = Case("scan", source, label=tmp_path / "mask.nrrd")
    scan = open_scan(case)
    np.testing.assert_array_equal(scan.grid.to_file(lesion_mask(case, scan, scan.grid)), VOXELS > 1000)


def assert_itk_puts_each_slice_where_its_file_says(folder, map_path, itk_path):
    (case,) = find_dataset([folder]).cases
    scan, file = open_scan(case), MapFile(map_path)
    file.append(scan.load()["image"])
    file.finish(scan.grid, "")
    np.testing.assert_allclose(nib.load(map_path).affine, scan.grid.affine, atol=1e-3)
    volume = sitk.ReadImage(itk_path)
    for single in map(sitk.ReadImage, case.series):
        width, height, _ = single.GetSize()
        for index in ((0, 0, 0), (width // 2, height // 2, 0), (width - 1, height - 1, 0)):
            found = volume.TransformPhysicalPointToContinuousIndex(single.TransformIndexToPhysicalPoint(index))
            np.testing.assert_allclose(found, np.round(found), atol=0.05)
            assert volume[[round(value) for value in found]] == single[index]


def test_tilted_series_gives_a_file_that_itk_places(tmp_path):
    tilted = decimals((1, 0, 0, 0, np.cos(0.26), -np.sin(0.26)))
    write_slices(tmp_path / "in", noise(), "CT", ImageOrientationPatient=tilted)
    assert_itk_puts_each_slice_where_its_file_says(tmp_path / "in", tmp_path / "map.nii.gz", tmp_path / "map.nrrd")


def test_oblique_series_with_short_cosines_needs_no_second_file(tmp_path):
    positions = np.round(np.outer(3 * np.arange(4), TURN[:, 2]), 2)
    cosines = decimals(TURN[:, :2].T.ravel().round(3))
    write_slices(tmp_path / "in", noise(), "CT", positions=positions, ImageOrientationPatient=cosines)
    assert_itk_puts_each_slice_where_its_file_says(tmp_path / "in", tmp_path / "map.nii.gz", tmp_path / "map.nii.gz")
    assert not (tmp_path / "map.nrrd").exists()


@needs_shared
def test_real_tilted_series_gives_a_file_that_itk_places(tmp_path):
    folder = SHARED / "formats" / "dicom_tilted"
    assert_itk_puts_each_slice_where_its_file_says(folder, tmp_path / "map.nii.gz", tmp_path / "map.nrrd")

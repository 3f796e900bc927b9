import gzip
import os
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from tests.support import LPS, SHARED, chest, needs_shared, save, stack_of
from uqrecon import InputError
from uqrecon.data.case import Case
from uqrecon.data.grid import Grid
from uqrecon.data.labels import lesion_mask
from uqrecon.data.loading import LoadSliced
from uqrecon.data.map_files import write_nifti
from uqrecon.data.readers import open_scan
from uqrecon.data.scan import read_batch

AFFINE = np.diag([-0.7, -0.9, 2.5, 1.0]) + np.outer([10, -20, 30, 0], [0, 0, 0, 1])
orientations = st.tuples(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3)).map(np.column_stack)


def load(path):
    return LoadSliced().volume(Case("case", path))


@given(orientations, st.sampled_from([1, 3, 40]))
def test_any_axis_order_gives_the_same_slices_and_is_restored(orientation, slices):
    volume = np.random.default_rng(0).random((20, 24, slices))
    saved = nib.Nifti1Image(volume, AFFINE).as_reoriented(orientation)
    grid = Grid.of(saved.shape, saved.affine)
    np.testing.assert_array_equal(grid.to_stack(saved.get_fdata()), volume.T)
    np.testing.assert_array_equal(grid.to_file(volume.T), saved.get_fdata())
    np.testing.assert_allclose(grid.stack_affine, AFFINE, atol=1e-5)
    np.testing.assert_allclose(grid.thinned(3).stack_affine[:, 3], AFFINE[:, 3], atol=1e-5)


def test_thick_sagittal_slices_stay_the_slices():
    assert Grid.of((30, 40, 40), np.diag([4.0, 0.5, 0.5, 1])).stack_shape == (30, 40, 40)


def test_resized_grid_keeps_the_field_of_view():
    grid = Grid.of((40, 60, 3), AFFINE).resized(30)
    assert grid.shape == (20, 30, 3)
    np.testing.assert_allclose(grid.affine @ [19.5, 29.5, 2, 1], AFFINE @ [39.5, 59.5, 2, 1])


@pytest.mark.parametrize("shear", [0, 0.8])
def test_written_map_has_its_grids_values_and_affine(tmp_path, shear):
    affine = AFFINE.copy()
    affine[1, 2] = shear
    affine[:3] = Rotation.from_euler("xyz", [80, 10, 20], degrees=True).as_matrix() @ affine[:3]
    volume, grid = np.random.default_rng(0).random((20, 24, 3), dtype=np.float32), Grid.of((20, 24, 3), affine)
    write_nifti(tmp_path / "map.nii.gz", grid.to_stack(volume), grid)
    written = nib.load(tmp_path / "map.nii.gz")
    np.testing.assert_array_equal(written.get_fdata(), volume)
    np.testing.assert_allclose(written.affine, affine, atol=1e-5)
    assert bool(written.header["qform_code"]) == (shear == 0)


def with_slope(path, volume):
    image = nib.Nifti1Image(((volume + 1024) * 2).astype(np.uint16), AFFINE)
    image.header.set_slope_inter(0.5, -1024)
    nib.save(image, path)


def qform_only(path, volume):
    image = nib.Nifti1Image(volume, None)
    image.set_qform(AFFINE, 1)
    nib.save(image, path)


def through_itk(path, volume):
    sitk.WriteImage(sitk.ReadImage(save(path.with_name("source.nii"), volume, AFFINE)), path, useCompression=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("slope.nii.gz", with_slope),
        ("qform.nii", qform_only),
        ("trailing.nii", lambda path, volume: save(path, volume[..., None], AFFINE)),
        ("CAPITALS.NII.GZ", lambda path, volume: save(path.with_name("a.nii.gz"), volume, AFFINE).rename(path)),
        ("unpacked.nii.gz", lambda path, volume: save(path.with_name("a.nii"), volume, AFFINE).rename(path)),
        ("two.nii", lambda path, volume: nib.save(nib.Nifti2Image(volume, AFFINE), path)),
        (
            "big.nii",
            lambda path, volume: nib.save(nib.Nifti1Image(volume, AFFINE, nib.Nifti1Header(endianness=">")), path),
        ),
        ("a.1.2.mhd", through_itk),
        ("é b.mha", through_itk),
        ("c.nrrd", through_itk),
        ("pair.hdr", lambda path, volume: nib.save(nib.Nifti1Pair(volume, AFFINE), path)),
        ("PAIR.IMG", lambda path, volume: nib.save(nib.Nifti2Pair(volume, AFFINE), path)),
    ],
)
def test_however_it_was_saved_it_reads_as_the_plain_file(tmp_path, name, write):
    volume = np.maximum(chest(), -1024)
    write(tmp_path / name, volume)
    batch = read_batch([(load(tmp_path / name), index) for index in range(3)])
    np.testing.assert_array_equal(batch["image"][:, 0], volume.T)
    np.testing.assert_allclose(batch["scan"].grid.affine, AFFINE, atol=1e-5)


def test_pictures_are_read_upright_at_full_depth(tmp_path):
    values = np.arange(20 * 24, dtype=np.uint16).reshape(20, 24) * 100
    Image.fromarray(values).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(stack_of(tmp_path / "deep.png")[0], values)
    grey, exif = (values // 256).astype(np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).convert("RGB").save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(stack_of(tmp_path / "turned.png")[0], grey)


def test_luna16_annotation_lands_on_its_voxel_under_a_flipped_direction(tmp_path):
    image = sitk.GetImageFromArray(np.zeros((5, 24, 20), dtype=np.int16))
    image.SetOrigin((100, 150, -300))
    image.SetSpacing((0.7, 0.9, 2.5))
    image.SetDirection(np.diag([-1.0, -1, 1]).ravel())
    sitk.WriteImage(image, tmp_path / "scan.mhd")
    case = Case("scan", tmp_path / "scan.mhd", spheres=((*image.TransformIndexToPhysicalPoint((4, 17, 3)), 1.0),))
    scan = open_scan(case)
    assert np.argwhere(scan.grid.to_file(lesion_mask(case, scan, scan.grid))).tolist() == [[4, 17, 3]]


def test_mask_in_another_axis_order_fits_and_one_elsewhere_is_refused(tmp_path):
    mask = (chest() > 200).astype(np.uint8)
    scan = open_scan(Case("scan", save(tmp_path / "scan.nii", chest(), AFFINE)))
    nib.save(nib.as_closest_canonical(nib.Nifti1Image(mask, AFFINE)), tmp_path / "ras.nii")
    np.testing.assert_array_equal(
        lesion_mask(Case("scan", scan.path, label=tmp_path / "ras.nii"), scan, scan.grid), mask.T
    )
    with pytest.raises(InputError, match="same grid"):
        lesion_mask(Case("scan", scan.path, label=save(tmp_path / "far.nii", mask, LPS)), scan, scan.grid)


def damaged(tmp_path):
    whole = save(tmp_path / "whole.nii.gz", chest(64, 8))
    os.truncate(shutil.copy(whole, tmp_path / "cut.nii.gz"), whole.stat().st_size // 2)
    content = bytearray(whole.read_bytes())
    content[-6] ^= 1
    (tmp_path / "flipped.nii.gz").write_bytes(content)
    save(tmp_path / "nan.nii", np.where(chest() > 500, np.nan, chest()))
    save(tmp_path / "series.nii", np.zeros((20, 20, 3, 2), dtype=np.float32))
    through_itk(tmp_path / "lonely.mhd", chest())
    (tmp_path / "lonely.zraw").unlink()
    (tmp_path / "empty.nii").touch()
    for name in ("half", "short"):
        nib.save(nib.Nifti1Pair(chest(), AFFINE), tmp_path / f"{name}.hdr")
    (tmp_path / "half.img").unlink()
    os.truncate(tmp_path / "short.img", 100)
    for name, shape in (("absurd", (30_000, 30_000, 30_000)), ("boastful", (2000, 2000, 500))):
        header = nib.Nifti1Header()
        header.set_data_shape(shape)
        (tmp_path / f"{name}.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cut.nii.gz", "truncated"),
        ("flipped.nii.gz", "damaged"),
        ("nan.nii", "NaN"),
        ("series.nii", "one 2D image or 3D volume"),
        ("lonely.mhd", "lonely.zraw is missing"),
        ("half.hdr", "half.img is missing"),
        ("short.hdr", "truncated"),
        ("empty.nii", "can't be read"),
        ("absurd.nii.gz", "must be from"),
        ("boastful.nii.gz", "header claims"),
    ],
)
def test_bad_file_is_named_with_its_cause(tmp_path, name, cause):
    damaged(tmp_path)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        load(tmp_path / name)


@needs_shared
def test_real_luna16_headers():
    (mask,), (lonely,) = (
        (SHARED / "formats" / "luna16" / part).glob("*.mhd") for part in ("seg-lungs", "header_without_raw")
    )
    assert stack_of(mask).shape == (121, 512, 512)
    with pytest.raises(InputError, match="missing"):
        load(lonely)

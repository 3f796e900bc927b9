import json
import os
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.fileset import FileSet

from tests.data.dicom_files import (
    AXIAL,
    affine_of,
    decimals,
    image,
    item,
    noise,
    write_enhanced,
    write_mosaic,
    write_slices,
    written,
)
from tests.support import SHARED, needs_shared
from uqrecon import InputError
from uqrecon.data.datalist import as_datalist, find_dataset
from uqrecon.data.readers import open_scan

SAGITTAL = (0, 1, 0, 0, 0, -1)
PHASE = ["ORIGINAL", "PRIMARY", "P", "ND"]


def scans_at(path):
    return [open_scan(case) for case in find_dataset([path]).cases]


def assert_holds(path, volumes, affine=None):
    scans = scans_at(path)
    assert len(scans) == len(volumes)
    for scan, volume in zip(scans, volumes, strict=True):
        np.testing.assert_array_equal(scan.voxels().T, volume)
        np.testing.assert_allclose(scan.grid.affine, affine_of() if affine is None else affine, atol=1e-4)


def assert_as_dcm2niix(folder, scratch):
    """The same values in the same places, whichever way it orders the axes."""
    program = pytest.importorskip("dcm2niix").bin
    scratch.mkdir()
    subprocess.run([program, "-f", "%s_%j", "-b", "n", "-o", scratch, folder], check=True, capture_output=True)
    theirs = [nib.as_closest_canonical(nib.load(path)) for path in scratch.glob("*.nii")]
    ours = [nib.as_closest_canonical(nib.Nifti1Image(scan.voxels(), scan.grid.affine)) for scan in scans_at(folder)]
    assert len(ours) == len(theirs)
    for one, other in zip(
        *(sorted(side, key=lambda one: one.get_fdata().sum()) for side in (ours, theirs)), strict=True
    ):
        np.testing.assert_array_equal(one.get_fdata(), other.get_fdata())
        np.testing.assert_allclose(one.affine, other.affine, atol=0.01)


def resave(path, syntax):
    dataset = pydicom.dcmread(path)
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path)


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless], ids=lambda s: s.name
)
def test_enhanced_frames_are_sorted_and_each_has_its_own_slope(tmp_path, syntax):
    stored, order, slopes = noise(), [2, 0, 3, 1], np.array([1, 0.5, 2, 0.25])

    def rescale(k):
        return {"PixelValueTransformationSequence": item(RescaleSlope=slopes[order[k]], RescaleIntercept=-1024)}

    path = write_enhanced(tmp_path / "in" / "scan.dcm", stored[order], 3 * np.array(order), "CT", rescale)
    resave(path, syntax)
    assert_holds(path, [stored * slopes[:, None, None] - 1024])


def test_enhanced_echoes_are_cases_that_a_datalist_finds_again(tmp_path):
    echoes = [noise(seed=seed) for seed in range(3)]

    def groups(k):
        return {
            "MREchoSequence": item(EffectiveEchoTime=[5.0, 10.0, 5.0][k % 3]),
            "MRImageFrameTypeSequence": item(ComplexImageComponent="PHASE" if k % 3 == 2 else "MAGNITUDE"),
        }

    frames = np.stack(echoes, 1).reshape(12, 20, 24)
    path = write_enhanced(tmp_path / "in" / "scan.dcm", frames, np.repeat([0, 3, 6, 9], 3), each=groups)
    (tmp_path / "split.json").write_text(json.dumps(as_datalist(find_dataset([path]), "mri", None)))
    for source in (path, path.parent, tmp_path / "split.json"):
        assert_holds(source, echoes[:2])


def test_enhanced_files_of_one_place_each_make_up_volumes(tmp_path):
    times = [noise(seed=seed) for seed in range(2)]
    for k in range(4):
        write_enhanced(tmp_path / f"{k}.dcm", np.stack(times)[:, k], [3 * k] * 2)
    assert_holds(tmp_path, times)


def test_enhanced_gap_is_named(tmp_path):
    with pytest.raises(InputError, match="uneven slice gaps: 10 mm between frames 3 and 4"):
        scans_at(write_enhanced(tmp_path / "scan.dcm", noise(), [0, 3, 6, 16]))


def test_frames_without_groups_need_a_place_and_a_gap(tmp_path):
    tags = {"ImagePositionPatient": [5, 6, 0], "ImageOrientationPatient": list(AXIAL), "PixelSpacing": [0.8, 0.6]}
    tags["SpacingBetweenSlices"] = 1.2
    assert_holds(written(image(noise(), "MR", **tags), tmp_path / "a.dcm"), [noise()], affine_of(1.2))
    for keyword in tags:
        with pytest.raises(InputError, match=f"no {keyword}, so its slices can't be placed"):
            scans_at(written(image(noise(), "MR", **tags | {keyword: None}), tmp_path / "a.dcm"))


@pytest.mark.parametrize(
    ("orientation", "stated", "normal"),
    [(AXIAL, False, (0, 0, 1)), (AXIAL, True, (0, 0, -1)), (SAGITTAL, True, (1, 0, 0))],
)
def test_mosaic_is_cut_into_its_slices(tmp_path, orientation, stated, normal):
    stored = noise(7)
    (scan,) = scans_at(write_mosaic(tmp_path / "a.dcm", stored, orientation, normal if stated else None))
    right = nib.Nifti1Image(stored.T, affine_of(orientation=orientation, step=3 * np.array(normal)))
    found, right = map(nib.as_closest_canonical, (nib.Nifti1Image(scan.voxels(), scan.grid.affine), right))
    np.testing.assert_array_equal(found.dataobj, right.dataobj)
    np.testing.assert_allclose(found.affine, right.affine, atol=1e-4)


def test_mosaic_whose_order_is_unknown_is_refused(tmp_path):
    with pytest.raises(InputError, match="mosaic"):
        scans_at(write_mosaic(tmp_path / "a.dcm", noise(7), SAGITTAL))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless], ids=lambda s: s.name)
def test_monochrome1_is_not_inverted(tmp_path, syntax):
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    for path in write_slices(tmp_path, noise().astype(np.uint16), "CT", RescaleIntercept=-1024, **tags):
        resave(path, syntax)
    assert_holds(tmp_path, [noise() - 1024])


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.uint16])
def test_lossless_compression_changes_nothing(tmp_path, compressor, kind):
    stored = (noise(1) - 1000).astype(kind)
    (path,) = write_slices(tmp_path, noise(1), "CT", RescaleSlope=2, RescaleIntercept=-1024, SliceThickness=3)
    sitk.WriteImage(sitk.GetImageFromArray(stored), tmp_path / "coded.dcm", True, compressor=compressor)
    dataset, coded = pydicom.dcmread(path), pydicom.dcmread(tmp_path / "coded.dcm")
    for keyword in ("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"):
        dataset[keyword] = coded[keyword]
    dataset.file_meta.TransferSyntaxUID = coded.file_meta.TransferSyntaxUID
    assert dataset.file_meta.TransferSyntaxUID.is_compressed
    assert_holds(written(dataset, path), [2.0 * stored - 1024])


def test_only_the_height_need_be_rounded(tmp_path):
    write_slices(tmp_path, noise(9), positions=[(-179.688, 6, round(0.625 * k, 1)) for k in range(9)])
    assert scans_at(tmp_path)[0].grid.affine[2, 2] == pytest.approx(0.625)


def test_spare_bits_are_not_part_of_a_value(tmp_path):
    values = noise() - 1000
    write_slices(tmp_path, values & 0x0FFF | 0x4000, "CT", BitsStored=12, HighBit=11)
    assert_holds(tmp_path, [values])


@pytest.mark.parametrize(
    ("modality", "kind", "pad", "declared", "right"),
    [
        ("CT", np.uint16, 63536, [("US", 63536)], -1000),
        ("CT", np.uint16, 63536, [("SS", -2000)], -1000),
        ("CT", np.int16, 30005, [("SS", 30010), ("SS", 30000)], -1000),
        ("CT", np.int16, 0, [("SS", 0)], -1000),
        ("CT", np.int16, -2000, [("US", 63536)], -2000),
        ("MR", np.int16, -32768, [("SS", -32768)], 0),
    ],
)
def test_declared_padding_is_empty_space_and_tissue_of_its_value_stays(tmp_path, modality, kind, pad, declared, right):
    stored = noise().astype(kind)
    stored[:, :3, :5] = stored[:, 10, 10] = pad
    for path in write_slices(tmp_path, stored, modality):
        dataset = pydicom.dcmread(path)
        for tag, (representation, value) in zip((0x00280120, 0x00280121), declared, strict=False):
            dataset.add_new(tag, representation, value)
        dataset.save_as(path)
    expected = stored.astype(float)
    expected[:, :3, :5] = right
    assert_holds(tmp_path, [expected])


@pytest.mark.parametrize(
    "tags",
    [
        lambda volume, k: {"EchoTime": 5 + volume},
        lambda volume, k: {"EchoNumbers": volume + 1, "AcquisitionNumber": k},
        lambda volume, k: {"TriggerTime": 40 * volume + k, "InstanceNumber": 9 - volume},
        lambda volume, k: {"TemporalPositionIdentifier": volume},
        lambda volume, k: {"ImageType": ["DERIVED", "PRIMARY", ["WATER", "FAT", "IN_PHASE"][volume]]},
        lambda volume, k: {"InstanceNumber": 3 * k + volume, "AcquisitionNumber": 4 * volume + k},
    ],
    ids=["echo time", "echo number", "heartbeat", "time", "Dixon", "instance alone"],
)
def test_volumes_in_one_place_are_separate_cases(tmp_path, tags):
    volumes = [noise(seed=seed) for seed in range(3)]
    for number, volume in enumerate(volumes):
        write_slices(tmp_path, volume, prefix=f"{number}_", each=lambda k, number=number: tags(number, k))
    assert_holds(tmp_path, volumes)


def test_repeats_that_nothing_tells_apart_are_named(tmp_path):
    write_slices(tmp_path, noise(), prefix="a")
    write_slices(tmp_path, noise(1, seed=1), prefix="b")
    with pytest.raises(InputError, match="a0.dcm and b0.dcm lie in the same place"):
        scans_at(tmp_path)


def test_copies_of_a_slice_count_once(tmp_path):
    shutil.copy(write_slices(tmp_path, noise())[1], tmp_path / "copy.dcm")
    assert_holds(tmp_path, [noise()])


@pytest.mark.parametrize("series", ["1.2.3.4", "1.2.3.5"])
def test_phase_is_refused_alone_and_passed_over_beside_a_magnitude(tmp_path, series):
    write_slices(tmp_path, noise(seed=1), prefix="a", ImageType=PHASE, SeriesInstanceUID=series)
    with pytest.raises(InputError, match="give the magnitude image"):
        scans_at(tmp_path)
    write_slices(tmp_path, noise())
    assert_holds(tmp_path, [noise()])


def test_ge_marks_its_phase_images_in_a_private_tag(tmp_path):
    for code in range(4):
        for path in write_slices(tmp_path, noise(seed=code), prefix=str(9 - code), ImageType=["ORIGINAL", "PRIMARY"]):
            dataset = pydicom.dcmread(path)
            dataset.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", code)
            dataset.save_as(path)
    assert_holds(tmp_path, [noise()])


def test_captures_of_the_scout_are_passed_over(tmp_path):
    capture = {"SOPClassUID": uid.SecondaryCaptureImageStorage, "SeriesInstanceUID": "1.2.3.5"}
    write_slices(tmp_path, noise(2), "CT", "s", ImageType=["DERIVED", "SECONDARY", "REF_SURVIEW"], **capture)
    written(image(noise()[0], "CT", PixelSpacing=[1, 1], **capture), tmp_path / "summary.dcm")
    write_slices(tmp_path, noise(), "CT")
    assert_holds(tmp_path, [noise()])


def test_cosines_that_differ_in_the_last_digit_are_one_series(tmp_path):
    orientation = np.array([1, 0, 0, 0, np.sqrt(1 - 0.105**2), 0.105])
    positions = np.array([5, 6, 0]) + np.outer(3 * np.arange(4), np.cross(orientation[:3], orientation[3:]))

    def jitter(k):
        return {"ImageOrientationPatient": decimals(orientation + (-1) ** k * 5e-7)}

    write_slices(tmp_path, noise(), positions=positions, each=jitter)
    assert_holds(tmp_path, [noise()], affine_of(orientation=orientation))


@settings(max_examples=15)
@given(st.sampled_from([0.4, 0.625, 1.25, 3]), st.floats(0, 0.7), st.integers(1, 6))
def test_rounded_positions_are_an_even_upright_volume_unless_a_slice_is_missing(tmp_path_factory, gap, angle, missing):
    folder, orientation = tmp_path_factory.mktemp("series"), (1, 0, 0, 0, np.cos(angle), np.sin(angle))
    normal = np.cross(orientation[:3], orientation[3:])
    positions = np.round(np.array([5, 6, 0]) + np.outer(gap * np.arange(8), normal), 1)
    paths = write_slices(folder, noise(8), positions=positions, ImageOrientationPatient=decimals(orientation))
    (scan,) = scans_at(folder)
    np.testing.assert_allclose(scan.grid.affine, affine_of(gap, orientation), atol=0.011)
    assert scan.grid.affine[:3, 1] @ scan.grid.affine[:3, 2] == pytest.approx(0, abs=1e-6)
    paths[missing].unlink()
    with pytest.raises(InputError, match="uneven slice gaps"):
        scans_at(folder)


def test_dicomdir_gives_the_series_that_it_lists(tmp_path):
    listing = FileSet()
    needed = {"StudyDate": "20200101", "StudyTime": "1200", "StudyID": "1"}
    for path in write_slices(tmp_path / "source", noise(), **needed):
        listing.add(path)
    listing.write(tmp_path / "disc")
    write_slices(tmp_path / "disc" / "unlisted", noise(seed=1), SeriesInstanceUID="1.2.9")
    (tmp_path / "disc" / "PT000000").rename(tmp_path / "disc" / "pt000000")
    assert_holds(tmp_path / "disc" / "DICOMDIR", [noise()])
    next(tmp_path.rglob("IM000001")).unlink()
    with pytest.raises(InputError, match="IM000001, which is missing"):
        scans_at(tmp_path / "disc" / "DICOMDIR")


def test_file_without_a_preamble_is_read(tmp_path):
    for path in write_slices(tmp_path, noise(), SpecificCharacterSet="ISO_IR 100"):
        dataset = pydicom.dcmread(path)
        dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
        dataset.save_as(path.with_suffix(""), implicit_vr=True, little_endian=True)
        path.unlink()
    assert_holds(tmp_path, [noise()])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless], ids=lambda s: s.name)
def test_truncated_frames_are_refused(tmp_path, syntax):
    resave(path := write_enhanced(tmp_path / "scan.dcm", noise(), [0, 3, 6, 9]), syntax)
    os.truncate(path, path.stat().st_size - 300)
    with pytest.raises(InputError, match="truncated"):
        scans_at(path)[0].voxels()


def two_echoes(folder):
    for echo in (1, 2):
        write_slices(folder, noise(seed=echo), prefix=f"{echo}_", EchoNumbers=echo, EchoTime=5 * echo)


@pytest.mark.parametrize(
    "write",
    [
        two_echoes,
        lambda folder: write_mosaic(folder / "a.dcm", noise(7), AXIAL, (0, 0, 1)),
        lambda folder: write_mosaic(folder / "a.dcm", noise(7), SAGITTAL, (1, 0, 0)),
        lambda folder: write_enhanced(folder / "a.dcm", noise(), [0, 3, 6, 9]),
    ],
    ids=["echoes", "axial mosaic", "sagittal mosaic", "enhanced"],
)
def test_dcm2niix_agrees(tmp_path, write):
    write(tmp_path / "in")
    assert_as_dcm2niix(tmp_path / "in", tmp_path / "out")


@needs_shared
@pytest.mark.parametrize("folder", ["lidc", "two_series"])
def test_dcm2niix_agrees_on_real_series(tmp_path, folder):
    assert_as_dcm2niix(SHARED / "formats" / f"dicom_{folder}", tmp_path / "out")

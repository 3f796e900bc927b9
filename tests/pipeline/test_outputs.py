import csv
import gzip
import os
import resource
import sys

import nibabel as nib
import numpy as np
import pytest
import scipy.ndimage
import SimpleITK as sitk
import torch
from monai.data import MetaTensor, load_decathlon_datalist
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import uqrecon
from tests.support import LPS, ROOT, TINY, brain, chest, read_json, run, save, voxels_of, write_series
from uqrecon import InputError

KINDS = ("recon", "au", "eu", "halfwidth")


def test_files_have_real_units_and_the_metrics_are_those_of_the_files(ct_model, tmp_path):
    truth = np.maximum(chest(seed=5), -1024).astype(float)
    (result,) = ct_model.reconstruct_all(
        save(tmp_path / "scan.nii", truth), tmp_path / "out", save_samples=32, sample_kind="model"
    )
    metrics, (x, y) = result.summary["metrics"], ((image + 1024) / 4096 for image in (truth, result.recon))
    assert metrics["psnr"] == pytest.approx(peak_signal_noise_ratio(x, y, data_range=1), abs=1e-3)
    assert metrics["ssim"] == pytest.approx(structural_similarity(x, y, data_range=1, channel_axis=2), abs=1e-4)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean((truth - result.recon) ** 2)), rel=1e-4)
    assert (metrics["au"], metrics["eu"]) == pytest.approx(
        (result.au.mean() / 4096**2, result.eu.mean() / 4096**2), rel=1e-4
    )
    body = np.stack([scipy.ndimage.binary_fill_holes(image > -500) for image in truth.T]).T
    assert metrics["coverage"] == pytest.approx(
        (np.abs(truth - result.recon) <= result.halfwidth)[body].mean(), abs=1e-3
    )
    samples = np.stack([voxels_of(path) for path in result.folder.glob("*_sample_*")]).astype(float)
    assert samples.var(0).mean() == pytest.approx((result.au + result.eu).mean(), rel=0.01)
    for kind in KINDS:
        header = result.image(kind).header
        assert header.get_data_dtype() == np.float32
        assert b"simulated from your image; not an enhancement" in header["descrip"].item()
    (entry,) = load_decathlon_datalist(tmp_path / "out" / "datalist.json", data_list_key="test")
    assert entry["image"] == str(result.folder / "scan_recon.nii.gz")


def test_error_bars_hold_under_the_paper_preset_and_follow_the_level(ct_model):
    fast, paper, half = (
        ct_model.reconstruct(chest(seed=5), **extra) for extra in ({}, {"preset": "paper"}, {"level": 0.5})
    )
    assert (paper.summary["settings"]["weight_sets"], paper.summary["settings"]["trajectories"]) == (10, 100)
    assert paper.summary["metrics"]["coverage"] == pytest.approx(fast.summary["metrics"]["coverage"], abs=0.01)
    assert half.summary["metrics"]["coverage"] == pytest.approx(0.55, abs=0.1)


@pytest.mark.parametrize(
    ("image", "settings"),
    [
        (chest(48), {}),
        (chest(), {"views": 21}),
        (chest(), {"photons": 1e4}),
        (chest(), {"geometry": "fan"}),
        (chest(), {"level": 0.99}),
    ],
)
def test_outside_its_calibration_no_file_claims_a_level(image, settings):
    result = uqrecon.load(ROOT / "tests/released/ct.pt").reconstruct(image, **settings)  # it has no broad calibration
    assert result.halfwidth is None
    assert result.summary["calibration"] is None
    assert "uncalibrated_error" in result.kinds
    assert "no half-width map" in result.summary["warnings"][-1]


def test_metal_is_flagged_in_its_own_slice_and_clipping_is_reported(ct_model):
    image = chest(32, 4, seed=5)
    image[8:11, 14:17, 1], image[0, 0] = 9000, -3024
    result = ct_model.reconstruct(image[..., ::-1], np.diag([-1.0, -1, -1, 1]))
    assert max(result.summary["flags"], key=lambda flag: max(flag["deviations"].values()))["slice"] == 2
    assert [word in " ".join(result.summary["warnings"]) for word in ("-3024", "9 voxels, up to 9000")] == [True, True]
    assert -1300 < result.recon.min() < result.recon.max() < 4500


def test_a_scan_gives_the_same_maps_in_any_axis_order_and_they_overlay_it(ct_model, tmp_path):
    affine = np.diag([-0.7, -0.9, 2.5, 1])
    affine[:3] = Rotation.from_euler("z", 20, degrees=True).as_matrix() @ affine[:3]
    turn = np.array([[2, -1], [0, 1], [1, -1]])
    turned = nib.Nifti1Image(chest(), affine).as_reoriented(turn)
    nib.save(turned, tmp_path / "turned.nii")
    plain, result = (
        ct_model.reconstruct(MetaTensor(torch.tensor(chest()[None].copy()), affine)),
        ct_model.reconstruct(tmp_path / "turned.nii"),
    )
    np.testing.assert_allclose(result.affine, turned.affine, atol=1e-5)
    for kind in KINDS:
        np.testing.assert_array_equal(getattr(result, kind), nib.apply_orientation(getattr(plain, kind), turn))


@pytest.mark.parametrize("size", [None, 24])
def test_bright_voxel_of_an_mhd_keeps_its_world_position(ct_model, tmp_path, size):
    values = np.full((3, 48, 40), -1000, dtype=np.int16)
    values[2, 30:32, 8:10] = 2000
    image = sitk.GetImageFromArray(values)
    image.SetOrigin((100, 150, -300))
    image.SetSpacing((0.7, 0.9, 2.5))
    image.SetDirection(np.diag([-1.0, -1, 1]).ravel())
    sitk.WriteImage(image, tmp_path / "scan.mhd")
    result = ct_model.reconstruct(tmp_path / "scan.mhd", image_size=size, views=45)
    brightest = np.unravel_index(result.recon.argmax(), result.recon.shape)
    folder = result.save(tmp_path / "out")
    for kind in ("recon", "au", "eu"):
        written = sitk.ReadImage(folder / f"scan_{kind}.nii.gz")
        place = written.TransformIndexToPhysicalPoint([int(index) for index in brightest])
        np.testing.assert_allclose(
            place, image.TransformContinuousIndexToPhysicalPoint((8.5, 30.5, 2)), atol=0.46 if size is None else 1e-3
        )


@pytest.mark.parametrize("shape", [(33, 21, 2), (19, 40, 1), (32, 32)])
def test_odd_oblong_and_empty_slices_are_finite(ct_model, mri_model, shape):
    for model, image, empty in ((ct_model, chest(40, 2), -1024), (mri_model, brain(40, 2), 0)):
        image[..., 1] = empty
        result = model.reconstruct(image[: shape[0], : shape[1], : (*shape, 1)[2]].reshape(shape))
        assert result.recon.shape == result.au.shape == shape
        assert np.isfinite([result.recon, result.au, result.eu]).all()


def test_wrong_kind_of_image_is_refused_with_its_cause(ct_model, mri_model, tmp_path):
    with pytest.raises(InputError, match="aren't HU.*MRI"):
        ct_model.reconstruct(brain())
    with pytest.raises(InputError, match="8-bit"):
        ct_model.reconstruct((brain() / 5).astype(np.uint8))
    with pytest.raises(InputError, match="it is CT"):
        mri_model.reconstruct(chest())
    with pytest.raises(InputError, match="set modality"):
        uqrecon.train(dataset_dir=save(tmp_path / "data" / "a.nii", brain()).parent, output_dir=tmp_path / "out")
    assert ct_model.reconstruct((brain() / 5).astype(np.uint8), intensity_range=[0, 255]).halfwidth is None


def test_bad_file_is_named_the_others_finish_and_a_rerun_skips_them(ct_run, tmp_path):
    for name in "abc":
        save(tmp_path / "in" / f"{name}.nii.gz", chest(seed=ord(name)))
    whole = (tmp_path / "in" / "b.nii.gz").read_bytes()
    os.truncate(tmp_path / "in" / "b.nii.gz", 1500)
    result = run(
        [sys.executable, "-m", "uqrecon", "reconstruct", "in", "-o", "out", "--checkpoint", ct_run / "model.pt"],
        cwd=tmp_path,
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: in/b.nii.gz: can't be read; it may be truncated")
    assert len(result.stderr.splitlines()) == 2
    assert [row["case"] for row in csv.DictReader((tmp_path / "out" / "metrics.csv").open())] == ["a", "c"]
    written = (tmp_path / "out" / "a" / "a_recon.nii.gz").stat().st_mtime_ns
    (tmp_path / "in" / "b.nii.gz").write_bytes(whole)
    (tmp_path / "out" / "c" / "c_au.nii.gz").unlink()
    assert len(uqrecon.load(ct_run / "model.pt").reconstruct_all(tmp_path / "in", tmp_path / "out")) == 3
    assert (tmp_path / "out" / "a" / "a_recon.nii.gz").stat().st_mtime_ns == written
    assert len(list((tmp_path / "out").glob("*/*_au.nii.gz"))) == 3


def test_later_runs_add_to_a_folder_but_never_overwrite_or_mix(ct_model, tmp_path):
    first, second = (save(tmp_path / site / "scan.nii", chest(seed=seed)) for seed, site in enumerate("ab"))
    names = [
        ct_model.reconstruct_all(path, tmp_path / "out", report=False)[0].folder.name
        for path in (first, second, first, second)
    ]
    assert names == ["scan", "scan_2", "scan", "scan_2"]
    assert [entry["patient"] for entry in read_json(tmp_path / "out" / "datalist.json")["test"]] == ["scan", "scan_2"]
    with pytest.raises(InputError, match="other settings"):
        ct_model.reconstruct_all(first, tmp_path / "out", views=20)


def test_results_written_beside_the_scans_are_not_taken_for_scans(ct_model, tmp_path):
    save(tmp_path / "scan.nii", chest())
    assert [len(ct_model.reconstruct_all(tmp_path, tmp_path, report=False)) for _ in range(2)] == [1, 1]


def test_full_disk_leaves_no_partial_output_and_the_rerun_finishes(ct_run, ct_model, tmp_path):
    scan = save(tmp_path / "scan.nii", chest(32, 12))
    command = [
        sys.executable,
        "-m",
        "uqrecon",
        "reconstruct",
        scan,
        "-o",
        tmp_path / "out",
        "--checkpoint",
        ct_run / "model.pt",
    ]
    result = run(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)))
    assert (result.returncode, result.stderr) == (1, f"error: {tmp_path}/out/scan: File too large\n")
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {"uqrecon.json", ".uqrecon-lock", ".uqrecon-files"}
    assert ct_model.reconstruct_all(scan, tmp_path / "out")[0].recon.shape == (32, 32, 12)


def test_no_identifying_tag_reaches_any_output(tmp_path, caplog):
    for number in range(3):
        write_series(tmp_path / "in" / f"study{number}", chest(seed=number), PatientID=f"MRN7654321{number}")
    caplog.set_level("INFO")
    uqrecon.train("hyperdm", dataset_dir=tmp_path / "in", output_dir=tmp_path / "out", **TINY | {"report": True})
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    everything = b"".join(gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files)
    assert b"study" in everything
    for secret in (b"Secretname", b"MRN7654321", b"19470319"):
        assert secret not in everything + caplog.text.encode() + repr(files).encode()


def test_case_names_stay_text_in_the_page_and_the_table(ct_model, tmp_path):
    names = ["<script>alert(1)", "=1+1", "$(x) @y"]
    for seed, name in enumerate(names):
        save(tmp_path / "in" / f"{name}.nii", chest(seed=seed))
    ct_model.reconstruct_all([tmp_path / "in" / f"{name}.nii" for name in names], tmp_path / "out")
    html = (tmp_path / "out" / "report.html").read_text()
    assert (html.count("<script>"), html.count("</script>")) == (1, 1)
    assert "&lt;script&gt;alert(1)" in html
    for table, column in (("metrics.csv", "case"), ("scorecard.csv", "patient")):
        assert {row[column] for row in csv.DictReader((tmp_path / "out" / table).open())} == {
            names[0],
            "'=1+1",
            names[2],
        }


def test_result_saves_itself_once(ct_model, tmp_path):
    result = ct_model.reconstruct(chest(), LPS, name="mine")
    np.testing.assert_array_equal(voxels_of(result.save(tmp_path) / "mine_recon.nii.gz"), result.recon)
    with pytest.raises(InputError, match="exists already"):
        result.save(tmp_path)


def test_lesion_test_sees_nodules_kept_when_views_are_plenty_and_lost_when_few(ct_run, tmp_path):
    save(tmp_path / "in" / "scan.nii", chest(128, 1), np.diag([-2.0, -2, 2, 1]))
    many, few = (
        uqrecon.evaluate(
            checkpoint=ct_run / "model.pt",
            dataset_dir=tmp_path / "in",
            output_dir=tmp_path / str(views),
            views=views,
            report=False,
        )[0].summary["metrics"]
        for views in (181, 5)
    )
    assert many["contrast_solid_10mm"] == pytest.approx(1, abs=0.15)
    assert few["contrast_solid_4mm"] < 0.6

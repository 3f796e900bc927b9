import h5py
import nibabel as nib
import numpy as np
import pytest
import torch

import uqrecon
from tests.support import TINY, brain, centred_fft, read_json, save, write_fastmri
from uqrecon import InputError
from uqrecon.cli import main
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.coils import coil_maps
from uqrecon.physics.masks import line_mask

LAYOUTS = {
    "multi-coil": {},
    "single-coil": {"coils": 0},
    "odd sizes": {"shape": (67, 45), "recon": (33, 31)},
    "oblong target": {"shape": (80, 42), "recon": (40, 32)},
    "narrower than the recon size": {"shape": (80, 34), "recon": (40, 40)},
    "padded columns": {"shape": (64, 48), "padding": 4},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_targets_zero_filling_and_scores_equal_fastmris(mri_model, tmp_path, layout):
    fastmri = pytest.importorskip("fastmri")
    from fastmri import evaluate
    from fastmri.data import SliceDataset, subsample, transforms

    path, multi = write_fastmri(tmp_path / "in" / "file1000.h5", **layout), layout.get("coils", 3) > 0
    (result,) = mri_model.reconstruct_all(path.parent, tmp_path / "out", report=False)
    targets, filled = [], []
    for kspace, _, target, attributes, name, _ in SliceDataset(path.parent, "multicoil" if multi else "singlecoil"):
        padding = attributes["padding_left"], attributes["padding_right"]
        mask = subsample.RandomMaskFunc([0.08], [4])
        masked, lines, _ = transforms.apply_mask(
            transforms.to_tensor(kspace), mask, seed=tuple(map(ord, name)), padding=padding
        )
        image = fastmri.complex_abs(transforms.complex_center_crop(fastmri.ifft2c(masked), target.shape))
        filled.append((fastmri.rss(image) if multi else image).numpy())
        targets.append(target)
    with h5py.File(tmp_path / "out" / "fastmri" / "file1000.h5") as file:
        ours = file["reconstruction"][()]
    np.testing.assert_array_equal(ours, result.recon.T)
    assert ours.shape == np.shape(targets)
    square = [transforms.center_crop(np.array(part), (ours.shape[-1],) * 2) for part in (targets, ours, filled)]
    for prefix, image in (("", square[1]), ("zero_filled_", square[2])):
        for name in ("psnr", "ssim", "nmse"):
            theirs = np.asarray(getattr(evaluate, name)(square[0], image)).item()
            assert result.summary["metrics"][prefix + name] == pytest.approx(theirs, rel=1e-3)
    assert result.summary["measurement"]["observed"]["acceleration"] == pytest.approx(
        (padding[1] - padding[0]) / lines.sum().item()
    )
    assert result.image("recon").header.get_zooms() == (0.75, 0.5, 3)
    assert "how the patient lay" in result.summary["warnings"][0]


def test_test_file_with_its_own_mask_is_just_reconstructed(mri_model, tmp_path):
    mask = line_mask(40, Acquisition(), tuple(map(ord, "a.h5")))
    full = mri_model.reconstruct(write_fastmri(tmp_path / "full" / "a.h5"))
    test = mri_model.reconstruct(write_fastmri(tmp_path / "test" / "a.h5", mask=mask))
    np.testing.assert_allclose(test.recon, full.recon, atol=0.01 * full.recon.max())
    assert "psnr" not in test.summary["metrics"]
    with pytest.raises(InputError, match="no truth"):
        uqrecon.evaluate(
            checkpoint=mri_model.settings["checkpoint"], dataset_dir=tmp_path / "test", output_dir=tmp_path / "out"
        )


def test_one_model_beats_zero_filling_for_any_coils_and_size(mri_model):
    for size, coils in ((40, 1), (56, 8), (47, 3)):
        metrics = mri_model.reconstruct(brain(size, 3, seed=9), coils=coils).summary["metrics"]
        assert metrics["psnr"] > metrics["zero_filled_psnr"] + 0.5


@pytest.mark.parametrize("unit", [1e-9, 10.0])
def test_outputs_are_in_the_inputs_units(mri_model, unit):
    plain, scaled = mri_model.reconstruct(brain(40)), mri_model.reconstruct(brain(40) * unit)
    for kind, power in (("recon", 1), ("halfwidth", 1), ("au", 2)):
        expected = getattr(plain, kind)
        assert np.abs(getattr(scaled, kind) / unit**power - expected).mean() < 0.02 * expected.mean()


def test_acceleration_one_keeps_every_line(mri_model, tmp_path):
    summary = mri_model.reconstruct(write_fastmri(tmp_path / "a.h5"), acceleration=1).summary
    assert summary["measurement"]["observed"]["acceleration"] == 1
    assert summary["metrics"]["zero_filled_psnr"] > 100


@pytest.mark.parametrize("coils", [1, 4])
def test_simulated_file_is_complex_and_reconstructs_as_its_image_does(mri_model, tmp_path, coils):
    scan = save(tmp_path / "scan.nii", brain(40)[2:-1], np.diag([-1.0, -2, 3, 1]))
    main(["simulate", str(scan), "-o", str(tmp_path / "scan.h5"), "--modality", "mri", "--coils", str(coils)])
    direct, through_file = mri_model.reconstruct(scan, coils=coils), mri_model.reconstruct(tmp_path / "scan.h5")
    np.testing.assert_allclose(through_file.affine, direct.affine)
    assert np.abs(through_file.recon - direct.recon).mean() < 0.01 * direct.recon.mean()
    with h5py.File(tmp_path / "scan.h5") as file:
        image = np.fft.ifft2(np.fft.ifftshift(file["kspace"][()], (-2, -1)))
    assert np.abs(image.imag).mean() > 0.2 * np.abs(image).mean()


@pytest.mark.parametrize("with_maps", [False, True])
def test_plain_kspace_without_a_mask_uses_its_non_zero_lines(mri_model, tmp_path, with_maps):
    image, maps = brain(48).T, coil_maps(6, (48, 48), torch.Generator().manual_seed(0)).numpy()
    mask = line_mask(48, Acquisition(acceleration=2, mask="equispaced"), 0)
    extra = {"sensitivities": maps} if with_maps else {}
    np.savez(
        tmp_path / "own.npz",
        kspace=centred_fft(image[:, None] * maps) * mask,
        pixel_spacing=[1, 2],
        recon_size=[40, 44],
        **extra,
    )
    result = mri_model.reconstruct(tmp_path / "own.npz")
    assert result.summary["measurement"]["observed"]["acceleration"] == pytest.approx(48 / mask.sum())
    assert np.abs(result.recon.T - image[:, 4:44, 2:46]).mean() < 0.08 * image.max()
    assert nib.affines.voxel_sizes(result.affine)[:2].tolist() == [2, 1]


def test_mixed_sizes_and_coil_counts_train_together(tmp_path):
    for seed, layout in enumerate(LAYOUTS.values()):
        write_fastmri(tmp_path / "in" / f"file{seed}.h5", seed=seed, patient=str(seed), **layout)
    settings = TINY | {"image_size": None, "steps": 8, "batch_size": 2, "level": 0.5, "acceleration": 4}
    uqrecon.train("eudiff", dataset_dir=tmp_path / "in", output_dir=tmp_path / "out", **settings)
    (summary,) = map(read_json, (tmp_path / "out").glob("file*/file*.json"))
    assert summary["source"] == "undersampled from your fully sampled measurement"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"kspace": np.ones((1, 32, 32))}, "complex"),
        ({"kspace": np.ones((1, 3, 32, 32, 2))}, "complex"),
        ({"kspace": np.full((1, 32, 32), np.nan + 0j)}, "NaN"),
        ({"mask": np.eye(31)}, "must be .32,. or .32, 32."),
        ({"mask": np.arange(32) < 4}, "no centre lines"),
    ],
)
def test_bad_kspace_is_named_with_its_cause(mri_model, tmp_path, changes, cause):
    np.savez(tmp_path / "bad.npz", **{"kspace": np.ones((1, 32, 32), complex), "pixel_spacing": 1} | changes)
    with pytest.raises(InputError, match=f"bad.npz: .*{cause}"):
        mri_model.reconstruct(tmp_path / "bad.npz")


def test_kspace_for_a_ct_model_is_refused(ct_model, tmp_path):
    with pytest.raises(InputError, match="is MRI, but the model"):
        ct_model.reconstruct(write_fastmri(tmp_path / "a.h5"))

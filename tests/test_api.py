import sys
from functools import partial

import numpy as np
import pytest
import torch

import uqrecon
from tests.support import SHARED, TINY, brain, centred_fft, chest, needs_shared, run, save, voxels_of
from uqrecon import InputError
from uqrecon.cli import main
from uqrecon.inference.methods import tv
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.physics.coils import coil_maps
from uqrecon.user_code import fingerprint


def assert_same_maps(result, expected):
    for kind in ("recon", "au", "eu", "halfwidth", "samples"):
        np.testing.assert_array_equal(getattr(result, kind), getattr(expected, kind))
    np.testing.assert_allclose(result.affine, expected.affine, atol=1e-5)
    assert result.summary["metrics"] == expected.summary["metrics"]


def test_kspace_in_any_axis_order_equals_its_file_and_touches_no_disk(mri_model, tmp_path, monkeypatch):
    maps = coil_maps(4, (40, 40), torch.Generator().manual_seed(0)).numpy()
    kspace = centred_fft(brain(40).T[:, None] * maps).astype(np.complex64)
    np.savez(tmp_path / "any name.npz", kspace=kspace, pixel_spacing=0.9)
    (expected,) = mri_model.reconstruct_all(tmp_path / "any name.npz", tmp_path / "out", save_samples=3, report=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "nowhere"))
    monkeypatch.setattr("pathlib.Path.mkdir", None)
    turned = torch.tensor(kspace).permute(3, 2, 0, 1)
    result = mri_model.reconstruct(
        uqrecon.KSpace(turned, axes="phase,readout,slice,coil", pixel_spacing=0.9), save_samples=3
    )
    assert result.samples.shape == (3, 40, 40, 2)
    assert_same_maps(result, expected)


def test_sinogram_equals_its_file_and_saves_the_same_maps(ct_model, tmp_path):
    main(["simulate", str(save(tmp_path / "scan.nii", chest())), "-o", str(tmp_path / "scan.npz"), "--views", "9"])
    (expected,) = ct_model.reconstruct_all(tmp_path / "scan.npz", tmp_path / "out", report=False)
    keys = dict(np.load(tmp_path / "scan.npz"))
    result = ct_model.reconstruct(uqrecon.Sinogram(keys.pop("sinogram").T, axes="detector,view,slice", **keys))
    assert_same_maps(result, expected)
    assert_same_maps(ct_model.reconstruct(uqrecon.read(tmp_path / "scan.npz")), expected)
    np.testing.assert_array_equal(voxels_of(result.save(tmp_path) / "array_recon.nii.gz"), expected.recon)


@needs_shared
def test_real_kspace_from_an_array():
    kspace = np.load(SHARED / "raw_mri" / "brain_prescan_16_coils.npy")
    result = uqrecon.load().reconstruct(uqrecon.KSpace(kspace, axes="coil,readout,phase"))
    truth = np.sqrt(np.square(np.abs(np.fft.fftshift(np.fft.ifft2(kspace), (1, 2)))).sum(0))
    assert np.corrcoef(result.recon[..., 0].T.ravel(), truth.ravel())[0, 1] > 0.9


def test_an_array_needs_no_monai_and_the_model_loads_once():
    code = """
import sys, numpy, torch, uqrecon
loads, load = [], torch.load
torch.load = lambda *arguments, **options: loads.append(1) or load(*arguments, **options)
model = uqrecon.load()
for views in (20, 45):
    model.reconstruct(numpy.pad(numpy.zeros((16, 16)), 8, constant_values=-1000), views=views).recon
print(len(loads), *sorted({"monai", "ignite", "matplotlib", "SimpleITK", "scipy.stats"} & sys.modules.keys()))
"""
    result = run([sys.executable, "-c", code])
    assert result.stdout.split() == ["1"], result.stderr


def test_the_callers_torch_settings_are_left_alone_and_change_nothing(ct_model, tmp_path):
    plain, state = ct_model.reconstruct(chest()), torch.get_rng_state()
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_maps(ct_model.reconstruct(chest()), plain)
    during = []
    ct_model.reconstruct(chest(), method=lambda m: during.append(torch.backends.cudnn.conv.fp32_precision) or tv(m))
    uqrecon.train("hyperdm", output_dir=tmp_path, **TINY)
    assert (during, torch.backends.cudnn.allow_tf32) == (["ieee"], True)
    assert torch.get_rng_state().equal(state)


def test_the_record_says_what_was_drawn(ct_model):
    settings = ct_model.reconstruct(chest(), **{"sampler#weight_sets": 1, "sampler#trajectories": 2}).summary[
        "settings"
    ]
    assert [settings[key] for key in ("preset", "weight_sets", "trajectories", "device")] == [None, 1, 2, "cpu"]


def test_built_in_methods_are_fbp_and_better(ct_model):
    direct, total = (ct_model.reconstruct(chest(), method=name) for name in ("direct", "tv"))
    assert direct.summary["metrics"]["psnr"] == direct.summary["metrics"]["fbp_psnr"]
    assert total.summary["metrics"]["psnr"] > direct.summary["metrics"]["psnr"] + 3
    assert (total.au, total.halfwidth) == (None, None)


class Network(torch.nn.Module):
    """It brings its own uncertainty, and would give another image in training mode."""

    def __init__(self):
        super().__init__()
        self.gain, self.dropout = torch.nn.Parameter(torch.ones(())), torch.nn.Dropout(0.5)

    def forward(self, measurement):
        image = self.dropout(self.gain * measurement.physics.direct(measurement.data))
        return image, torch.full_like(image, 7.0)


def test_a_networks_own_uncertainty_is_calibrated_until_its_weights_change(ct_run, tmp_path):
    for seed in range(100, 120):
        save(tmp_path / "in" / f"{seed}.nii", chest(32, 1, seed))
    network = Network()
    path = uqrecon.calibrate(
        checkpoint=ct_run / "model.pt", dataset_dir=tmp_path / "in", output_dir=tmp_path / "out", method=network
    )
    result = uqrecon.load(path, method=network).reconstruct(chest(seed=7))
    assert (np.ptp(result.halfwidth), network.training) == (0, True)
    assert result.summary["metrics"]["psnr"] == result.summary["metrics"]["fbp_psnr"]
    assert result.summary["metrics"]["coverage"] == pytest.approx(0.945, abs=0.04)
    assert len(Checkpoint.load(path).record.calibrations) == 1
    network.gain.data += 0.1
    assert uqrecon.load(path, method=network).reconstruct(chest()).halfwidth is None


def test_a_function_is_known_by_the_network_and_numbers_that_it_uses():
    network = Network()
    before = fingerprint(lambda m: network(m))
    assert fingerprint(lambda m: network(m)) == before
    network.gain.data += 0.1
    assert fingerprint(lambda m: network(m)) != before
    assert fingerprint(partial(round, 0.1)) != fingerprint(partial(round, 0.2))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.reconstruct(chest(), method=lambda m: m.data), r"returned \(3, 9, .* \(3, 1, 32, 32\)"),
        (lambda model: model.reconstruct(chest(), method="nowhere:net"), "can't be imported"),
        (lambda model: model.reconstruct(chest(), veiws=20), "did you mean --views"),
        (lambda model: model.reconstruct(np.ones((32, 32), complex)), "wrap k-space in uqrecon.KSpace"),
        (lambda model: uqrecon.KSpace(np.ones((32, 32), complex), axes="coil,readout,phase"), r"shape \(32, 32\)"),
        (lambda model: uqrecon.Sinogram(np.ones((9, 32)), np.arange(9) / 3, det_offset=1), "mean 'detector_offset'"),
    ],
)
def test_a_slip_is_named(ct_model, call, cause):
    with pytest.raises(InputError, match=cause):
        call(ct_model)

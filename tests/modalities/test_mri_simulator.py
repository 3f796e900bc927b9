import numpy as np
import pytest
import torch

from tests.kspace_support import magnitude
from tests.support import brain, centred_fft
from uqrecon.data.image import Image
from uqrecon.data.scan import Volume, read_batch
from uqrecon.modalities import mri, mri_simulator
from uqrecon.modalities.mri_flaws import folded, scanner_noise
from uqrecon.modalities.mri_physics import measure
from uqrecon.physics.acquisition import Acquisition

BROAD, MODALITY = Acquisition(simulator="broad"), mri.MRI()
IMAGE = torch.tensor(brain(48, 1).T[None], dtype=torch.float32)


def draw(seed, acquisition=BROAD, training=False, slices=1, size=48, unit=1.0):
    scan = Image(brain(size, 1) * unit)
    batch = read_batch([(Volume.of(scan), 0)] * slices) | {"training": training}
    return MODALITY.measure(batch | {"keys": [(f"{seed} {n}", 0) for n in range(slices)]}, scan.grid, acquisition, True)


def test_a_draw_follows_from_its_keys_alone():
    first, again, other = (draw(seed, training=True) for seed in (1, 1, 2))
    assert torch.equal(first.measurement.data, again.measurement.data)
    assert not torch.equal(first.truth, other.truth)


def test_broad_draws_cover_the_stated_range():
    scans = [mri_simulator.simulate(IMAGE, [(seed, 0)], BROAD, False) for seed in range(150)]
    assert {scan.coils.shape[-2:] for scan in scans} == {(48, 48)}
    assert {1, 2, 8, 16} <= {scan.coils.shape[1] for scan in scans} <= set(mri_simulator.COILS)
    assert {scan.mask.shape[1] for scan in scans} == {1, 48}
    assert {scan.maps is None for scan in scans} == {bool(scan.band.all()) for scan in scans} == {True, False}
    shares = [float(scan.mask.sum() / scan.band.sum()) for scan in scans]
    assert min(shares) < 1 / 6
    assert max(shares) > 0.7
    assert not any((scan.mask & ~scan.band).any() for scan in scans)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_the_truth_is_what_full_sampling_would_give_and_the_data_are_a_part_of_it(seed, training):
    sample = draw(seed, training=training, slices=2)
    measurement, received = sample.measurement, sample.received
    kspace, scale = centred_fft(received.coils[1].numpy()), float(measurement.scale[1])
    np.testing.assert_allclose(sample.truth[1, 0], magnitude(kspace * received.band[1].numpy()) / scale, atol=1e-3)
    direct = measurement.physics.direct(measurement.data)[1, 0]
    np.testing.assert_allclose(direct, magnitude(kspace * received.mask[1].numpy()) / scale, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_the_images_unit_changes_nothing(unit):
    for seed in range(4):
        plain, scaled = draw(seed, training=True), draw(seed, training=True, unit=unit)
        torch.testing.assert_close(scaled.truth, plain.truth, atol=0.01, rtol=0)


def test_an_empty_image_trains_on_finite_numbers():
    for seed in range(6):
        sample = draw(seed, training=True, unit=0)
        assert sample.truth.isfinite().all()
        assert sample.measurement.physics.adjoint(sample.measurement.data).isfinite().all()


def test_a_realistic_scan_keeps_the_stated_settings():
    stated = Acquisition(coils=3, acceleration=2, mask="equispaced")
    clean, realistic = draw(0, stated), draw(0, stated.model_copy(update={"simulator": "realistic"}))
    assert torch.equal(realistic.received.mask, clean.received.mask)
    assert realistic.received.coils.shape == (1, 3, 48, 48)
    assert np.corrcoef(realistic.truth.ravel(), clean.truth.ravel())[0, 1] > 0.8


def test_training_keeps_some_rows_and_they_are_the_same_problem():
    sample = draw(0, Acquisition(coils=4), training=True, size=192)
    whole, rows = measure(sample.received, MODALITY.options), mri.training_rows(sample.received, [("0 0", 0)], 64 * 256)
    assert sample.truth.shape[-2:] == (80, 192)
    state = torch.rand(1, 4, 192, 192)
    torch.testing.assert_close(
        sample.measurement.data_step(state[:, :, rows]), whole.data_step(state)[:, :, rows], atol=1e-4, rtol=0
    )


def test_training_is_mostly_broad_unless_a_simulator_is_asked_for():
    simulators = [one.simulator for one in MODALITY.training_mix([Acquisition()], ())]
    assert simulators.count("broad") > len(simulators) / 2
    assert MODALITY.training_mix([Acquisition()], {"simulator"}) == [Acquisition()]


def test_folding_is_what_dropping_every_other_line_does():
    image = torch.randn(1, 16, 32, dtype=torch.complex64)
    np.testing.assert_allclose(
        centred_fft(folded(image, 16).numpy()), 2**0.5 * centred_fft(image.numpy())[..., ::2], atol=1e-5
    )


def test_noise_has_about_unit_power():
    powers = [scanner_noise((4, 32, 32), np.random.default_rng(seed)).abs().square().mean() for seed in range(9)]
    assert np.median(powers) == pytest.approx(1, abs=0.05)

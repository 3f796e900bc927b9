import numpy as np
import pytest
import torch

from tests.sinograms import WATER, spread, torso, torso_scan
from tests.support import ROOT
from uqrecon import InputError
from uqrecon.data.image import Image
from uqrecon.data.scan import Volume, read_batch
from uqrecon.modalities import ct_range
from uqrecon.modalities.ct import CT, has_air
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.model.network import HyperDM
from uqrecon.physics.acquisition import Acquisition


def sample_of(scan, modality, acquisition=None, key=0, **batch):
    volume = Volume.of(scan, truth=False)
    batch |= read_batch([(volume, 0)]) | {"keys": [("test", key)]}
    return modality.suited_to(volume).measure(batch, scan.grid, acquisition or Acquisition(), acquisition is not None)


@pytest.fixture(scope="module")
def shipped():
    checkpoint = Checkpoint.load(ROOT / "bundles/uqrecon_ct/models/model.pt")
    network = HyperDM(checkpoint.record.architecture)
    network.load_state_dict(checkpoint.weights)

    @torch.no_grad()
    def images(scan):
        measurement = sample_of(scan, CT(None, checkpoint.record.physics)).measurement
        mean = network.denoiser.condition(network.denoiser.encode(measurement)).mean
        return [measurement.in_units(x)[0, 0].numpy() for x in (mean, measurement.physics.direct(measurement.data))]

    return images


def rms(error):
    return np.sqrt(np.mean(error**2))


@pytest.mark.parametrize(
    ("angles", "scanner"),
    [
        (spread(96), {}),
        (spread(180), {"photons": 1e5}),
        (spread(2000), {}),
        (spread(360, 2 * np.pi), {"source": 500.0, "cells": 110}),
        (spread(240, 2 * np.pi), {"source": 500.0, "cells": 50, "offset": 18}),
    ],
    ids=["96", "180 noisy", "2000", "fan", "half fan"],
)
def test_dense_sinogram_gives_the_phantom(shipped, angles, scanner):
    ours, fbp = (rms(image - torso(64)) for image in shipped(torso_scan(angles, scanner=scanner)))
    assert fbp < 45
    assert ours < 1.4 * fbp


@pytest.mark.parametrize("cells", [64, 130], ids=["truncated", "zoomed"])
def test_body_wider_than_the_image_leaves_the_middle_right(shipped, cells):
    scan = torso_scan(spread(45), scanner={"field": 0.7, "cells": cells})
    assert rms((shipped(scan)[0] - torso(64, 0.7))[14:50, 14:50]) < 45
    suited = CT().suited_to(Volume.of(scan))
    assert ("truncated" in suited.observe(sample_of(scan, CT()))[0]) == (cells == 64)


def test_attenuation_scales_with_the_data_and_is_named(shipped):
    small, large = (torso_scan(spread(45), lambda rays, scale=scale: scale * rays) for scale in (0.01, 5))
    np.testing.assert_allclose(shipped(small)[0] * 500, shipped(large)[0], atol=0.02 * 5 * WATER)
    assert rms(shipped(large)[0] / (5 * WATER) - (1 + torso(64) / 1000)) < 0.07
    assert "attenuation" in CT().suited_to(Volume.of(small)).unit


@pytest.mark.parametrize(
    ("views", "kept", "source"), [(90, 20, "undersampled"), (30, 20, "measured"), (20, 20, "measured")]
)
def test_views_thins_any_sinogram_and_only_a_full_one_has_a_truth(views, kept, source):
    sample = sample_of(torso_scan(spread(views)), CT(), Acquisition(views=20))
    assert (sample.measurement.physics.geometry.directions, sample.source) == (kept, source)
    assert sample.truth is None or rms(sample.measurement.in_units(sample.truth)[0, 0].numpy() - torso(64)) < 45


@pytest.mark.parametrize("setting", ["photons", "geometry", "noise", "simulator"])
def test_setting_that_a_sinogram_cannot_use_is_refused(setting):
    with pytest.raises(InputError, match=f"no use for {setting}"):
        CT().check(Volume.of(torso_scan(spread(20))), ["views", setting])


def test_padding_is_not_taken_for_another_scale():
    image = torso(64)[None]
    image[:, :, :4] = image[:, :8] = image[:, -8:] = -1500
    assert has_air(image)
    assert not has_air(image - 500 + np.random.default_rng(0).normal(0, 10, image.shape))


def slice_of(size):
    return Image(torso(size).T[..., None], np.diag([-320 / size, -320 / size, 1, 1]))


def misfit(sample):
    data = sample.measurement.data
    return float((sample.measurement.physics.forward(sample.truth) - data).norm() / data.norm())


def test_realistic_scans_differ_from_the_reconstructors_own_projection_but_show_the_same_body():
    clean = sample_of(slice_of(64), CT(), Acquisition())
    flawed = [sample_of(slice_of(64), CT(), Acquisition(simulator="realistic"), key) for key in range(12)]
    assert misfit(clean) < 1e-6
    assert all(1e-3 < misfit(sample) < 0.06 for sample in flawed)
    assert np.median([(sample.truth - clean.truth).abs().mean() * 4096 for sample in flawed]) < 15


def test_hardening_leaves_its_cupping_in_the_truth(monkeypatch):
    monkeypatch.setattr(ct_range, "HARDENING", ct_range.Draw(1, 0.3, 0.3))
    sample = sample_of(slice_of(64), CT(), Acquisition(simulator="realistic", views=100))
    truth, fbp = sample.truth[0, 0], sample.measurement.physics.direct(sample.measurement.data)[0, 0]
    assert truth[31, 8:11].mean() > 1.1 * truth[31, 31:35].mean()
    assert float(truth[28:36, 31:35].mean() / fbp[28:36, 31:35].mean()) == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("training", [False, True])
def test_broad_draws_vary_follow_their_keys_and_match_their_truth(training):
    def draw(key):
        return sample_of(slice_of(48), CT(), Acquisition(simulator="broad"), key, training=training)

    samples = [draw(key) for key in range(60)]
    geometries = [sample.measurement.physics.geometry for sample in samples]
    assert torch.equal(draw(7).measurement.data, samples[7].measurement.data)
    assert np.quantile([misfit(sample) for sample in samples], 0.9) < 0.1
    assert {geometry.source is None for geometry in geometries} == {True, False}
    assert min(g.directions for g in geometries) <= 12 < 100 < max(g.directions for g in geometries)
    assert (len({geometry.size for geometry in geometries}) > 1) == training


def test_training_mixes_in_real_scanners_unless_a_simulator_was_chosen():
    assert {a.simulator for a in CT().training_mix([Acquisition()], [])} == {"clean", "broad"}
    assert CT().training_mix([Acquisition()], ["simulator"]) == [Acquisition()]

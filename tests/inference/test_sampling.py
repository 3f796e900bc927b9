from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import measured, small_network
from uqrecon.inference import sampling
from uqrecon.inference.sampling import reconstruct
from uqrecon.model.network import Sampling
from uqrecon.physics.measurement import Measurement
from uqrecon.uncertainty.decomposition import Decomposition, Moments

KEYS = [("case", 0), ("case", 1)]


@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 4))
def test_streamed_maps_equal_their_definitions(weight_sets, trajectories, chunk):
    samples = np.random.default_rng(0).normal(3, 1, (weight_sets, trajectories, 6))
    decomposition = Decomposition()
    for draws in torch.tensor(samples):
        moments = Moments()
        for part in draws.split(chunk):
            moments.add(part)
        decomposition.add(moments.mean, moments.variance)
    np.testing.assert_allclose(decomposition.mean, samples.mean((0, 1)))
    np.testing.assert_allclose(decomposition.aleatoric, samples.var(1).mean(0), atol=1e-12)
    np.testing.assert_allclose(decomposition.epistemic, samples.mean(1).var(0), atol=1e-12)


@pytest.mark.parametrize("size", [32, 27])
def test_au_plus_eu_is_the_variance_of_all_samples(size):
    result = reconstruct(small_network(), measured(size, 2)[0], KEYS, Sampling(3, 5, 4), 0, samples=15)
    assert result.samples.shape == (2, 15, size, size)
    total = result.samples.double().var(1, correction=0, keepdim=True).float()
    torch.testing.assert_close(result.aleatoric + result.epistemic, total, rtol=1e-3, atol=1e-10)
    torch.testing.assert_close(result.mean, result.samples.mean(1, keepdim=True))
    assert result.epistemic.min() > 0


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_identical_weights_have_no_epistemic_uncertainty(mixed_precision):
    network = small_network()
    network.denoiser.mixed_precision = mixed_precision
    network.hypernetwork.log_spread.data.fill_(-torch.inf)
    result = reconstruct(network, measured()[0], KEYS[:1], Sampling(4, 3, 4), 0)
    assert result.epistemic.max() == 0
    assert result.aleatoric.min() > 0


def test_batching_and_chunking_change_nothing(monkeypatch):
    network, (both, _) = small_network(), measured(slices=2)
    together = reconstruct(network, both, KEYS, Sampling(2, 7, 4), 0)
    monkeypatch.setitem(sampling.CHUNK_PIXELS, "cpu", 1)
    monkeypatch.setattr(sampling, "KEPT_NOISE_PIXELS", 0)
    alone = reconstruct(
        network, Measurement(both.data[1:], both.physics, both.scale[1:]), KEYS[1:], Sampling(2, 7, 4), 0
    )
    torch.testing.assert_close(alone.mean, together.mean[1:], atol=1e-4, rtol=0)
    torch.testing.assert_close(alone.aleatoric, together.aleatoric[1:], atol=0, rtol=1e-2)


def test_only_a_long_slice_shows_progress(monkeypatch, capsys):
    network, (measurement, _) = small_network(), measured()
    measurement = replace(measurement, shape=(16, 16))
    reconstruct(network, measurement, KEYS[:1], Sampling(2, 2, 1), 0)
    assert not capsys.readouterr().err
    monkeypatch.setattr(sampling, "LONG_SLICE_PIXELS", 16 * 16)
    reconstruct(network, measurement, KEYS[:1], Sampling(2, 2, 1), 0)
    assert "slice" in capsys.readouterr().err

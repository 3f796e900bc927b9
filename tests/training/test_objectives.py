import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support import measured, small_network
from uqrecon.model.diffusion import LAST_ANGLE, timestep
from uqrecon.physics.measurement import Measurement
from uqrecon.training.muon import orthogonalise
from uqrecon.training.objectives import AUDiffObjective, EUDiffObjective, HyperDMObjective


def generator():
    return torch.Generator().manual_seed(3)


def f(network, weights, noise, measurement):
    """One finished sample, on its own."""
    with torch.no_grad():
        return network.finished_sample(weights, network.denoiser.encode(measurement), noise, 2).double().numpy()


def test_audiff_is_l1_plus_lambda_times_the_variance_under_one_theta_and_one_x_t():
    network, (measurement, truth), draws = small_network(), measured(), generator()
    weights, noise = network.draw_weights(draws), network.draw_noise(1, truth.shape, draws)
    epsilon = 0.3 * measurement.data.std() * torch.randn(5, *measurement.data.shape, generator=draws)
    images = [
        f(network, weights, noise, Measurement(measurement.data + e, measurement.physics, measurement.scale))
        for e in epsilon
    ]
    l1, variance = np.abs(f(network, weights, noise, measurement) - truth.numpy()).mean(), np.var(images, axis=0).mean()
    terms = AUDiffObjective(network, 0.75, 0.3, 5, 2)(measurement, truth, generator())
    assert terms["variance"].item() == pytest.approx(variance, rel=1e-3)
    assert terms["loss"].item() == pytest.approx(l1 + 0.75 * variance, rel=1e-4)
    in_range = AUDiffObjective(network, 0.75, 0.3, 5, 2, image_range=100)(measurement, truth, generator())["loss"]
    assert 100 * in_range.item() == pytest.approx(100 * l1 + 0.75 * np.var(100 * np.array(images), 0).mean(), rel=1e-3)
    assert AUDiffObjective(network, 0.75, 0.0, 5, 2)(measurement, truth, generator())["variance"] < 1e-12


def test_eudiff_is_l1_of_the_mean_plus_lambda_times_pair_distances_under_one_y_and_one_x_t():
    network, (measurement, truth), draws = small_network(), measured(), generator()
    sets = [network.draw_weights(draws) for _ in range(3)]
    noise = network.draw_noise(1, truth.shape, draws)
    images = [f(network, weights, noise, measurement) for weights in sets]
    pairs = np.mean([np.abs(a - b).mean() for a, b in itertools.combinations(images, 2)])
    objective = EUDiffObjective(network, 0.5, 3, 2)
    terms = objective(measurement, truth, generator())
    assert terms["consistency"].item() == pytest.approx(pairs, rel=1e-4)
    assert terms["loss"].item() == pytest.approx(
        np.abs(np.mean(images, 0) - truth.numpy()).mean() + 0.5 * pairs, rel=1e-5
    )
    network.hypernetwork.log_spread.data.fill_(-torch.inf)
    assert objective(measurement, truth, generator())["consistency"] == 0


def test_hyperdm_loss_is_the_denoising_error_with_the_mean_and_scale_terms():
    network, (measurement, truth), draws = small_network(), measured(), generator()
    angle = LAST_ANGLE * torch.rand(1, generator=draws)
    noise, denoiser = network.draw_noise(1, truth.shape, draws), network.denoiser
    denoiser.load_state_dict(network.draw_weights(draws))
    with torch.no_grad():
        condition = denoiser.condition(denoiser.encode(measurement))
        r = F.pixel_unshuffle(((truth - condition.mean) / condition.scale).clamp(-6, 6), 4)
        v = denoiser.velocity(angle.cos() * r + angle.sin() * noise, timestep(angle.numpy(), "cpu"), condition)
        nll = F.gaussian_nll_loss(condition.mean, truth, condition.scale**2)
        expected = (
            100 * F.mse_loss(condition.mean, truth).sqrt()
            + 0.05 * nll
            + 0.2 * F.mse_loss(v, angle.cos() * noise - angle.sin() * r)
        )
    assert HyperDMObjective(small_network())(measurement, truth, generator())["loss"].item() == pytest.approx(
        expected.item(), rel=1e-4
    )


@pytest.mark.parametrize(
    "make", [HyperDMObjective, lambda n: AUDiffObjective(n, 0.75, 0.02, 5, 2), lambda n: EUDiffObjective(n, 0.5, 3, 2)]
)
def test_the_objective_trains_all_but_the_error_head_and_the_error_term_only_that(make):
    network = small_network()
    terms = make(network)(*measured(slices=2), generator())
    names, parameters = zip(*network.named_parameters(), strict=True)
    head = {name for name in names if name.startswith("error_head")}
    for term, expected in (("loss", set(names) - head), ("error_head", head)):
        gradients = torch.autograd.grad(terms[term], parameters, allow_unused=True, retain_graph=True)
        assert {name for name, g in zip(names, gradients, strict=True) if g is not None and g.any()} == expected


@pytest.mark.parametrize("shape", [(2, 16, 72), (2, 72, 16)])
def test_muon_steps_are_nearly_the_polar_factor(shape):
    matrices = torch.randn(shape, generator=generator())
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise(matrices) - u @ vh, 2).max() < 0.35


def test_logarithmic_loss_changes_only_the_fit_of_the_mean():
    network, (measurement, truth) = small_network(), measured()
    plain, log = (HyperDMObjective(network, flag)(measurement, truth, generator()) for flag in (False, True))
    rmse = plain["rmse"].item()
    assert (log["loss"] - plain["loss"]).item() == pytest.approx(np.log(1 + 1000 * rmse) - 100 * rmse, abs=1e-4)

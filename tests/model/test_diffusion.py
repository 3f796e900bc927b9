import numpy as np
import pytest
import torch

from uqrecon.model.diffusion import ANGLES, sample, timestep

ALPHA_BAR = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64), 0).numpy()


def exact_velocity(deviation):
    """E[v | r_t] when r₀ ~ N(0, deviation²)."""

    def velocity(residual, time):
        alpha = float(np.interp(time.item(), np.arange(1000), ALPHA_BAR))
        return residual * (alpha * (1 - alpha)) ** 0.5 * (1 - deviation**2) / (alpha * deviation**2 + 1 - alpha)

    return velocity


@pytest.mark.parametrize(("deviation", "steps"), [(0.5, 50), (0.5, 1000), (2, 50), (2, 1000)])
def test_sampler_keeps_a_gaussians_variance(deviation, steps):
    noise = torch.randn(20_000, generator=torch.Generator().manual_seed(0))
    assert sample(exact_velocity(deviation), noise, steps).var().item() == pytest.approx(deviation**2, rel=0.1)


@pytest.mark.parametrize("deviation", [0.8, 1.25])
def test_four_steps_are_eulers_on_the_exact_velocity(deviation):
    angles = np.linspace(np.arccos(ALPHA_BAR[-1] ** 0.5), 0, 5)
    cos, sin = np.cos(angles[:-1]), np.sin(angles[:-1])
    gain = np.prod(1 + np.diff(angles) * cos * sin * (1 - deviation**2) / (cos**2 * deviation**2 + sin**2))
    assert sample(exact_velocity(deviation), torch.ones(1), 4).item() == pytest.approx(gain, rel=1e-3)
    assert gain == pytest.approx(deviation, rel=0.03)


def test_a_thousand_steps_visit_every_timestep_of_the_linear_schedule():
    np.testing.assert_allclose(np.cos(ANGLES) ** 2, ALPHA_BAR, rtol=1e-9)
    times = []
    sample(lambda residual, time: times.append(time.item()) or residual, torch.zeros(1), 1000)
    np.testing.assert_allclose(times, np.arange(999, -1, -1), atol=1e-3)
    assert timestep(ANGLES[[10]], "cpu").item() == pytest.approx(10)

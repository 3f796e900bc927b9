import numpy as np
import pytest
import scipy.stats

from uqrecon.uncertainty import scores
from uqrecon.uncertainty.scorecard import make_scorecard, mean_interval
from uqrecon.uncertainty.tally import Tally, pool


def tally_of(deviation, rate=1.0, seed=0):
    """Gaussian errors whose predicted 90% half-width is right."""
    rng, tally = np.random.default_rng(seed), Tally(rate)
    body = {"body": np.ones(deviation.shape, dtype=bool)}
    tally.add_intervals(rng.normal(0, deviation), deviation, deviation**2 / 4, body, 1.645, 0.9, rng)
    return tally


def test_interval_score_of_known_misses():
    assert scores.interval_score(np.array([0.5, 3.0]), 1.0, 0.9) == pytest.approx((2 + 2 + 20 * 2) / 2)


def test_crps_equals_its_integral():
    grid = np.linspace(-30, 30, 200_001)
    integral = np.trapezoid((scipy.stats.norm.cdf(grid, scale=2) - (grid >= 1.3)) ** 2, grid)
    assert scores.gaussian_crps(np.array([1.3]), np.array([2.0])) == pytest.approx(integral, rel=1e-3)


def test_sparsification_error_is_zero_for_a_perfect_ranking_and_known_for_none():
    error = np.random.default_rng(0).uniform(size=50_000)
    assert scores.sparsification_error(error, error**2) == 0
    assert scores.sparsification_error(error, np.arange(len(error))) == pytest.approx(0.5, abs=0.01)


def test_scorecard_of_errors_with_known_deviations():
    deviation = np.repeat([[0.01], [0.04]], 20_000, 1)
    card = make_scorecard([(str(seed), tally_of(deviation, seed=seed)) for seed in range(3)], 100.0, 0.9)
    mean = {name: score["mean"] for name, score in card.summary().items()}
    assert mean["coverage"] == pytest.approx(0.9, abs=0.005)
    assert mean["raw_coverage"] == pytest.approx(2 * scipy.stats.norm.cdf(1.645 / 2) - 1, abs=0.005)
    assert mean["error_to_variance"] == pytest.approx(4, rel=0.02)
    assert mean["width"] == pytest.approx(2 * 1.645 * 2.5, rel=1e-3)
    assert mean["interval_score"] == pytest.approx(2.5 * 40 * scipy.stats.norm.pdf(1.645), rel=0.02)
    constant = 4 * scipy.stats.norm.ppf(0.9)  # covers all of the quiet half and 80% of the other
    assert mean["constant_width"] == pytest.approx(2 * constant, rel=0.02)
    assert card.summary()["coverage"]["worst"] == min(row["coverage"] for row in card.patients.values())


def test_pooling_weighs_pixels_alike_whatever_each_cases_sampling_rate():
    pixels = pool([tally_of(np.full((100, 100), 1.0), 1.0), tally_of(np.full((300, 100), 2.0), 0.2)]).pixels
    assert np.mean(pixels["predicted"] == 2) == pytest.approx(0.75, abs=0.02)


def test_bootstrap_interval_matches_the_normal_one():
    values = np.random.default_rng(0).normal(size=200)
    interval = mean_interval(values)
    assert interval["high"] - interval["low"] == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.08)
    assert mean_interval([1.0])["low"] is None

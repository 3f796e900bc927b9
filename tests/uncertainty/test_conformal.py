import numpy as np
import pytest
import scipy.stats

from uqrecon.physics.acquisition import Acquisition
from uqrecon.uncertainty.calibration import Calibration, ScanCondition
from uqrecon.uncertainty.conformal import (
    conformal_factor,
    patients_needed,
    pool_patients,
    sample_slices,
    upper_quantiles,
)
from uqrecon.uncertainty.matching import find_calibration, why_none
from uqrecon.uncertainty.novelty import EPISTEMIC, HOT_SPOT, THRESHOLD, fit_norms, novelty


@pytest.mark.parametrize(("patients", "level"), [(9, 0.9), (20, 0.9), (20, 0.8), (60, 0.95)])
def test_a_new_patients_expected_coverage_reaches_the_level(patients, level):
    """Patients differ threefold in how far the error head is off, and in size."""
    rng, coverages = np.random.default_rng(0), []
    for _ in range(300):
        ratios = [np.exp(rng.normal(0, 0.6)) * np.abs(rng.normal(size=rng.integers(50, 400))) for _ in range(patients)]
        factor = conformal_factor(pool_patients(ratios), patients, level)
        coverages.append(np.mean(2 * scipy.stats.norm.cdf(factor / np.exp(rng.normal(0, 0.6, 500))) - 1))
    assert level <= np.mean(coverages) <= level + 1.2 / (patients + 1)


def test_the_guarantee_holds_for_scans_whose_small_slices_are_the_easy_ones():
    """One slice in eight has most of the body, and errs twice as much. Evenly spaced slices would often miss it."""
    rng, coverages = np.random.default_rng(0), []
    areas, deviations = np.tile([20] * 7 + [600], 2), np.tile([1] * 7 + [2], 2)
    for _ in range(40):
        patients = []
        for _ in range(40):
            weights = sample_slices(areas, 4, rng)
            ratios = [upper_quantiles(deviations[index] * np.abs(rng.normal(size=areas[index]))) for index in weights]
            patients.append(upper_quantiles(np.concatenate(ratios), np.repeat(list(weights.values()), 1000)))
        factor = conformal_factor(pool_patients(patients), 40, 0.9)
        coverages.append(np.average(2 * scipy.stats.norm.cdf(factor / deviations) - 1, weights=areas))
    assert np.mean(coverages) == pytest.approx(0.9 * 41 / 40, abs=0.005)


def test_twenty_patients_aim_at_94_5_percent_and_each_weighs_the_same():
    assert conformal_factor(pool_patients([np.arange(1, 1001)] * 20), 20, 0.9) == 945
    assert conformal_factor(pool_patients([np.ones(10_000)] * 18 + [np.full(3, 5.0)] * 2), 20, 0.9) == 5


def test_too_few_patients_give_no_factor():
    assert [patients_needed(level) for level in (0.5, 0.8, 0.9, 0.95, 0.99)] == [1, 4, 9, 19, 99]
    assert conformal_factor(pool_patients([np.ones(5)] * 8), 8, 0.9) is None


CALIBRATION = Calibration(
    kind="parallel beam",
    source="simulated",
    declared="45 views",
    sizes=(256, 256),
    observed={"views": (45, 45), "noise": (0.05, 0.1)},
    patients=20,
    sampling=(4, 8, 4),
    quantiles=[1.0] * 1000,
    norms={},
)
SIMULATED = {"kind": "parallel beam", "source": "simulated", "declared": "45 views", "size": 256, "observed": {}}
REAL = {"source": "measured", "declared": None}


@pytest.mark.parametrize(
    ("changes", "sampling", "applies"),
    [
        ({}, (4, 8, 4), True),
        ({}, (10, 100, 4), True),
        ({}, (4, 1, 4), False),
        ({"size": 512}, (4, 8, 4), False),
        ({"kind": "fan beam"}, (4, 8, 4), False),
        ({"declared": "21 views", "observed": {"views": 21}}, (4, 8, 4), False),
        (REAL | {"observed": {"views": 45, "noise": 0.08}}, (4, 8, 4), True),
        (REAL | {"observed": {"views": 45, "noise": 0.4}}, (4, 8, 4), False),
        (REAL | {"observed": {"views": 30, "noise": 0.08}}, (4, 8, 4), False),
    ],
)
def test_a_calibration_applies_to_its_own_condition_only(changes, sampling, applies):
    assert (find_calibration([CALIBRATION], ScanCondition(**SIMULATED | changes), sampling) is not None) == applies


def test_a_setting_newer_than_a_calibration_matches_it_only_at_its_default():
    for noise, applies in ((0.0, True), (0.1, False)):
        condition = ScanCondition(**SIMULATED, applied=Acquisition(noise=noise).numbers(["noise"]))
        assert (find_calibration([CALIBRATION], condition, (4, 8, 4)) is not None) == applies


@pytest.mark.parametrize(("noise", "applies"), [(0.08, True), (8, False)])
def test_a_thinned_real_scan_must_also_have_its_calibrations_noise(noise, applies):
    real = CALIBRATION.model_copy(update={"source": "undersampled"})
    condition = ScanCondition(**SIMULATED | {"source": "undersampled", "observed": {"views": 45, "noise": noise}})
    assert (find_calibration([real], condition, (4, 8, 4)) is not None) == applies
    assert applies or why_none([real], condition, (4, 8, 4)) == "noise is 8, and the calibrated range is 0.05 to 0.1"


def test_a_real_scan_takes_a_broad_calibration_unless_the_user_has_made_one_since():
    broad = CALIBRATION.model_copy(update={"broad": True, "observed": {"views": (9, 700), "noise": (0.01, 3)}})
    real = ScanCondition(**SIMULATED | REAL | {"observed": {"views": 45, "noise": 0.08}})
    assert find_calibration([broad, CALIBRATION], real, (4, 8, 4)) is broad
    assert find_calibration([CALIBRATION, broad], real, (4, 8, 4)) is CALIBRATION


def calibrated(views, photons, factor):
    noise = 100 / photons**0.5
    return CALIBRATION.model_copy(
        update={
            "declared": f"{views} {photons}",
            "observed": {"views": (views, views), "noise": (noise, noise), "pitch": (1, 1)},
            "applied": {"photons": photons},
            "quantiles": [factor] * 1000,
        }
    )


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(
    ("views", "photons", "factor"),
    [(30, 1e5, 4), (30, 1e8, 3), (60, 1e8, 2), (45, 1e5, 4), (60, 1e5, None), (15, 1e8, None), (30, 1e3, None)],
)
def test_between_calibrations_the_widest_applies_and_only_when_they_surround_the_scan(views, photons, factor, real):
    known = [(20, 1e8, 3), (45, 1e8, 1), (90, 1e8, 2), (20, 1e4, 1.5), (45, 1e4, 4)]
    observed = {"views": views, "noise": 100 / photons**0.5, "pitch": 1}
    scan = (
        SIMULATED
        | {"declared": "another", "observed": observed}
        | (REAL if real else {"applied": {"photons": photons}})
    )
    found = find_calibration([calibrated(*row) for row in known], ScanCondition(**scan), (4, 8, 4))
    assert (found and found.factor(0.9)) == factor
    if real:
        coarse = ScanCondition(**scan | {"observed": observed | {"pitch": 2}})
        assert find_calibration([calibrated(*row) for row in known], coarse, (4, 8, 4)) is None


@pytest.mark.parametrize("useful", [True, False])
def test_flags_survive_outliers_in_calibration_and_use_eu_only_if_it_tracks_error(useful):
    rng = np.random.default_rng(0)
    errors = np.append(rng.normal(0, 0.2, 38), [5, 6])
    patients = [[{HOT_SPOT: e, EPISTEMIC: e if useful else rng.normal()}] for e in errors]
    norms = fit_norms(patients, errors[:, None])
    assert (EPISTEMIC in norms) == useful
    deviations = [novelty({HOT_SPOT: e, EPISTEMIC: 0}, norms)[HOT_SPOT] for e in (0.2, 1.5)]
    assert deviations[0] < THRESHOLD < deviations[1]


def test_a_large_minority_of_the_calibration_scans_is_not_flagged():
    rng = np.random.default_rng(0)
    signals = np.append(rng.normal(0, 0.1, 28), rng.normal(1, 0.2, 12))
    norms = fit_norms([[{HOT_SPOT: signal}] for signal in signals], signals[:, None])
    assert novelty({HOT_SPOT: 1.3}, norms)[HOT_SPOT] < THRESHOLD < novelty({HOT_SPOT: 4}, norms)[HOT_SPOT]

import numpy as np
import pytest
import scipy.stats

from uqrecon.downstream.bootstrap import bootstrap, mean_of
from uqrecon.downstream.claims import SCORES, Study
from uqrecon.downstream.comparisons import AGREES, DISAGREES, NOISE, SAME, paired_gain, verdict
from uqrecon.downstream.middles import share_on_edges
from uqrecon.downstream.plan import Variant
from uqrecon.outputs.study_page import shared_scale

MAIN = Variant("hyperdm"), Variant("audiff", 0.75), Variant("eudiff", 0.5)
OTHERS = Variant("audiff", 0.0), Variant("eudiff", 0.0), Variant("audiff", 1.0), Variant("eudiff", 1.0)


def verdicts(strength=1.0, noise=0.01, patients=12, dice=0.6, tasks=True):
    """At a positive strength everything goes the paper's way, by far less than the patients differ."""
    rng = np.random.default_rng(0)
    patient = rng.normal(0, 5, patients)
    merits = dict(zip(MAIN + OTHERS, [0, 2, 3, 0, 0, 1, 1], strict=True))

    def merit(value):
        return patient + strength * value + noise * rng.permutation(np.resize([-1, 1], patients))

    scores = {
        variant: {name: np.exp(-merit(value)) for name in ("au", "eu")}
        | {"psnr": 30 + merit(value), "ssim": 0.8 + merit(value) / 100}
        | {name: 0.4 + merit(value) / 50 for name in ("au_on_edges", "eu_on_edges")}
        for variant, value in merits.items()
    }

    def result(value):
        score = bootstrap(mean_of(dice * (1 + merit(value) / 50)), list(map(str, range(patients))))
        return {"scores": {"dice": score}, "patients": patients, "bootstrap": "by patient"}

    results = {(v.name, setting): result(merits[v] + setting) for v in MAIN for setting in (1, 2, 3)} if tasks else {}
    return {claim["letter"]: claim["verdict"] for claim in Study(*MAIN, scores, results).conclusions()}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "Holds"),
        ({"strength": -1}, "Doesn't hold"),
        ({"strength": 0.01, "noise": 3}, "Within noise"),
        ({"patients": 1}, "Can't be judged"),
    ],
)
def test_every_claim_follows_the_results(settings, expected):
    assert verdicts(**settings) == dict.fromkeys("abcdefg", expected)


def test_a_certain_but_tiny_gain_supports_only_that_quality_does_not_fall():
    assert verdicts(strength=1e-3, noise=0) == dict.fromkeys("abdefg", "Doesn't hold") | {"c": "Holds"}


@pytest.mark.parametrize("settings", [{"tasks": False}, {"dice": 0.02}, {"patients": 4}])
def test_downstream_claims_need_a_task_that_was_learned_and_enough_patients(settings):
    assert verdicts(**settings) == dict.fromkeys("abcdg", "Holds") | dict.fromkeys("ef", "Can't be judged")


def test_a_lone_success_does_not_carry_a_claim():
    assert verdict([AGREES, DISAGREES]) == "Holds in part"
    assert verdict([AGREES, *[SAME] * 15]) == "Mostly doesn't hold"
    assert verdict([AGREES, SAME, *[NOISE] * 4]) == "Mostly within noise"


def test_interval_is_the_paired_t_tests():
    first, second = np.random.default_rng(0).normal(30, 1, (2, 5))
    gain = paired_gain(first, second, SCORES["psnr"])
    assert (gain["low"], gain["high"]) == pytest.approx(scipy.stats.ttest_rel(first, second).confidence_interval())
    assert SCORES["au"].words(paired_gain([1, 2], [4, 8], SCORES["au"])["mean"]) == "×0.250"


def test_share_on_edges_is_a_tenth_for_an_even_map_and_all_for_a_map_of_the_edge():
    truth, on_edge, body = np.zeros((40, 40)), np.zeros((40, 40)), np.ones((40, 40), bool)
    truth[:, 20:] = on_edge[:, 19:21] = 1
    assert share_on_edges(np.ones((40, 40)), truth, body) == pytest.approx(0.1)
    assert share_on_edges(on_edge, truth, body) == 1


def test_one_colour_scale_tells_apart_models_that_differ_a_millionfold():
    values = np.random.default_rng(0).uniform(1, 2, (20, 20))
    scale = shared_scale([values, 1e-3 * values, 1e-6 * values, 0 * values])
    assert scale([1.5e-6, 1.5e-3, 1.5]).tolist() == pytest.approx([0, 0.5, 1], abs=0.05)

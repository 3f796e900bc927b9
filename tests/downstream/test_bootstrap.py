import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from uqrecon.downstream import bootstrap
from uqrecon.downstream.channels import ChannelScaling, StackUncertaintyd


@given(st.integers(0, 1000))
def test_weighted_auc_equals_mann_whitneys_on_repeated_items(seed):
    rng = np.random.default_rng(seed)
    values, positive, weights = rng.integers(5, size=30), np.arange(30) < 11, rng.integers(1, 4, 30)
    hits, misses = (np.repeat(values[part], weights[part]) for part in (positive, ~positive))
    expected = scipy.stats.mannwhitneyu(hits, misses).statistic / len(hits) / len(misses)
    assert bootstrap.area_under_roc(values, positive)(weights) == pytest.approx(expected)


def test_dice_is_per_patient_and_lesion_free_patients_are_apart():
    result = bootstrap.segmentation_scores({"a": (100, 100, 100), "b": (1, 1, 3), "c": (0, 6, 0), "d": (0, 0, 0)})
    means = {name: score["mean"] for name, score in result["scores"].items()}
    assert means == {"dice": 0.75, "false_positive_patients": 0.5, "false_positive_voxels": 3}


def test_both_accuracies_and_the_labels_without_an_auc():
    chances, targets = np.array([[0.9, 0.6, 0.1], [0.2, 0.7, 0.1]]), np.array([[1, 0, 0], [0, 1, 0]], dtype=bool)
    result = bootstrap.classification_scores(chances, targets, ["a", "b", "never"], ["p", "p"])
    assert [score["mean"] for score in result["scores"].values()] == pytest.approx([1, 0.5, 5 / 6])
    assert (result["auc_undefined_for"], result["bootstrap"]) == (["never"], "by slice, which is optimistic")


def test_pairing_sees_a_small_steady_gain_through_large_differences_between_patients():
    values, patients = np.random.default_rng(0).normal(size=30), list(map(str, range(30)))
    better, worse = (bootstrap.bootstrap(bootstrap.mean_of(values + gain), patients) for gain in (0.01, 0))
    assert better["low"] < worse["high"]
    assert list(bootstrap.paired_difference(better, worse).values()) == pytest.approx([0.01] * 3, abs=1e-5)


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_tiny_variances_become_unit_channels_whatever_the_mri_unit(unit):
    maps = torch.rand(3, 1, 20, 20, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 1e-9, 1e-11]).view(
        3, 1, 1, 1
    )
    transform = StackUncertaintyd(ChannelScaling.fit(maps.flatten(1), relative=True))
    image = transform({"recon": maps[0] * unit, "au": maps[1] * unit**2, "eu": maps[2] * unit**2})["image"]
    np.testing.assert_allclose(image.mean((1, 2)), 0, atol=0.05)
    np.testing.assert_allclose(image.std((1, 2)), 1, atol=0.05)

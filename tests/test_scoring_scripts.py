"""The scripts behind the model cards' figures."""

import numpy as np
import pytest

import uqrecon
from scripts import error_bars, patients, score_bundles
from tests.support import chest, read_json, save
from uqrecon.files import write_json


@pytest.fixture
def scans(tmp_path):
    """Two patients, of whom one has two scans. They are stored mirrored and from head to foot."""
    listed = []
    for seed, patient in enumerate("aab"):
        save(tmp_path / f"data/{seed}.nii", chest(32, 3, 500 + seed), np.diag([4.0, -4, -9, 1]))
        listed.append({"image": f"{seed}.nii", "patient": patient})
    write_json(tmp_path / "data/datalist.json", {"test": listed})
    return tmp_path / "data"


def test_scores_in_memory_are_those_of_evaluate(ct_run, ct_model, scans, tmp_path):
    uqrecon.evaluate(checkpoint=ct_run / "model.pt", dataset_dir=scans, output_dir=tmp_path / "out", slice_stride=2)
    written = read_json(tmp_path / "out/scorecard.json")["scores"]
    results = patients.reconstruct_patients(ct_model, patients.whole_scans(scans, "test"), slice_stride=2)
    score_bundles.probe(results)
    scores = patients.score(results)
    for name in ("psnr", "coverage", "interval_score", "constant_interval_score", "noise_variance"):
        assert scores[name] == pytest.approx(written[name]["mean"], rel=1e-4)


def test_scans_without_an_error_bar_are_counted(ct_model, scans):
    results = patients.reconstruct_patients(ct_model, patients.single_slices(scans, "test", 2), weight_sets=1)
    assert patients.calibrations_used(results) == "NONE for 4 of 4 scans"
    assert np.isnan(patients.score(results)["coverage"])


def test_a_region_is_missed_when_its_truth_moves_away(ct_model):
    result = patients.reconstruct(ct_model, uqrecon.Image(chest(32, 1)))
    maps, mask = result.slices[0].maps, np.zeros((32, 32), bool)
    mask[8:12, 16:24] = True
    maps["truth"] = maps["recon"] + 1e4 * ~mask
    assert [verdict.holds for verdict in error_bars.judge("discs", [mask, mask.T], result)] == [True, False]

"""Runs the examples of docs/extending.md."""

import importlib
import re
import sys

import numpy as np
import pytest
import torch

import uqrecon
from tests.support import ROOT, TINY, chest, interrupted, read_json, save, weights_of
from uqrecon import InputError
from uqrecon.cli import main

PAGE = (ROOT / "docs" / "extending.md").read_text()


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("\n\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))
    for name, text in zip(("huber", "noise", "blur"), re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL), strict=True):
        (tmp_path / f"{name}.json").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("mine")
    del sys.modules["mine"]


def scans(folder, first, count):
    for seed in range(first, first + count):
        save(folder / f"{seed}.nii", chest(64, 1, seed), np.diag([-3.0, -3, 3, 1]))
    return str(folder)


def test_a_method_gets_error_bars_scores_and_a_report(mine, tmp_path):
    method = ["--method", "mine:smoothed"]
    main(["calibrate", scans(tmp_path / "a", 100, 20), *method, "--views", "15", "-o", "cal"])
    main(["evaluate", scans(tmp_path / "b", 200, 5), *method, "--checkpoint", "cal/model.pt", "-o", "scores"])
    card = read_json(tmp_path / "scores" / "scorecard.json")
    scores = {name: score["mean"] for name, score in card["scores"].items()}
    assert card["model"]["name"] == "mine:smoothed"
    assert 0.9 < scores["coverage"] < 0.98
    assert scores["interval_score"] < 0.8 * scores["constant_interval_score"]
    assert scores["contrast_solid_10mm"] < 0.8  # it blurs
    assert not {"au", "eu", "raw_coverage"} & scores.keys()
    assert set(read_json(tmp_path / "scores/200/200.json")["maps"]) == {"recon", "halfwidth"}
    assert "mine:smoothed" in (tmp_path / "scores" / "report.html").read_text()

    assert uqrecon.load("cal/model.pt", method=mine.smoothed).reconstruct(chest(64, 1)).halfwidth is not None
    assert uqrecon.load("cal/model.pt", method="direct").reconstruct(chest(64, 1)).halfwidth is None
    with pytest.raises(InputError, match="calibrated for mine:smoothed"):
        uqrecon.load("cal/model.pt").reconstruct(chest(64, 1))


def test_an_objective_trains_under_its_own_name(mine, tmp_path):
    trained = uqrecon.train(overlays=["huber.json"], output_dir="out", **TINY)
    assert uqrecon.load(trained).reconstruct(chest()).summary["model"]["name"] == "huber"
    assert not weights_of(trained)["denoiser.top.head.weight"].equal(
        weights_of(tmp_path / "out/hyperdm.pt")["denoiser.top.head.weight"]
    )
    other = type("Other", (mine.Huber,), {"__module__": "mine"})
    objective = {"trainer#objective": {"_target_": other, "network": "@network_def"}}
    with pytest.raises(InputError, match="objective was mine:Huber, and is now mine:Other"):
        uqrecon.train(output_dir="out", **TINY | objective)


def test_a_random_monai_transform_changes_training_and_resumes_exactly(mine, monkeypatch):
    settings = TINY | {"steps": 6, "evaluate": False}
    with interrupted(monkeypatch, at=5):
        uqrecon.train("hyperdm", ["noise.json"], output_dir="resumed", **settings)
    resumed, whole, plain = (
        weights_of(uqrecon.train("hyperdm", overlays, output_dir=name, **settings))
        for name, overlays in (("resumed", ["noise.json"]), ("whole", ["noise.json"]), ("plain", []))
    )
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert not plain["denoiser.top.head.weight"].equal(whole["denoiser.top.head.weight"])


def test_another_physics_trains_and_its_checkpoint_asks_for_it(mine):
    trained = uqrecon.train("hyperdm", ["blur.json"], output_dir="out", **TINY | {"steps": 20})
    summary = uqrecon.load(trained, ["blur.json"]).reconstruct(chest(seed=7)).summary
    assert summary["measurement"]["kind"] == "blurred"
    assert summary["metrics"]["psnr"] > summary["metrics"]["fbp_psnr"] + 2
    with pytest.raises(InputError, match="your own mine:BlurredCT"):
        uqrecon.load(trained).reconstruct(chest())


def test_another_denoiser_trains_and_only_the_user_can_name_it(mine):
    trained = uqrecon.train("hyperdm", denoiser="mine:Damped", output_dir="out", **TINY)
    assert weights_of(trained)["denoiser.damping"] != 1
    assert (
        uqrecon.load(trained, denoiser=mine.Damped).reconstruct(chest()).summary["model"]["denoiser"] == "mine:Damped"
    )
    with pytest.raises(InputError, match="your own mine:Damped"):
        uqrecon.load(trained).reconstruct(chest())

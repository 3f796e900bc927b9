import csv
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uqrecon
from tests.support import (
    SMALL_NETWORK,
    TINY,
    bundle_command,
    chest,
    interrupted,
    read_json,
    run,
    save,
    weights_of,
)
from uqrecon import InputError
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.training.objectives import HyperDMObjective


def scores_of(folder):
    return {name: score["mean"] for name, score in read_json(folder / "scorecard.json")["scores"].items()}


def assert_same_weights(first, second):
    torch.testing.assert_close(weights_of(first), weights_of(second), atol=0, rtol=0)


def test_training_beats_fbp_with_error_bars_that_hold(ct_run):
    scores = scores_of(ct_run)
    assert scores["psnr"] > scores["fbp_psnr"] + 4
    assert scores["coverage"] > 0.88
    assert {
        "coverage_lung",
        "coverage_bone",
        "coverage_lesion",
        "crps",
        "noise_variance",
        "data_residual",
    } <= scores.keys()
    rows = list(csv.DictReader((ct_run / "metrics.csv").open()))
    assert [row["case"] for row in rows] == [entry["case"] for entry in read_json(ct_run / "datalist.json")["test"]]
    assert len(rows) == len(read_json(ct_run / "split.json")["test"]) == 6
    assert not (ct_run / ".uqrecon-cache").exists()
    events = EventAccumulator(str(ct_run / "tensorboard" / "eudiff")).Reload()
    assert events.Scalars("psnr")[-1].step == events.Scalars("consistency")[-1].step == 60


def test_the_trained_error_head_beats_a_constant_width(tmp_path):
    """At 32 pixels every pixel lies near an edge, so this needs larger images than the other tests."""
    settings = {"image_size": 64, "views": 21, "steps": 200, "phantoms": 20, "level": 0.7, "probes": False}
    uqrecon.train("hyperdm", output_dir=tmp_path, vary_acquisition=False, **SMALL_NETWORK, **settings)
    scores = scores_of(tmp_path)
    assert scores["interval_score"] < 0.97 * scores["constant_interval_score"]


def test_eudiff_shrinks_both_variances_but_not_the_error_bar(ct_run, tmp_path):
    uqrecon.evaluate(checkpoint=ct_run / "hyperdm.pt", output_dir=tmp_path, phantoms=30)
    before, after = scores_of(tmp_path), scores_of(ct_run)
    assert after["au"] < before["au"] / 3
    assert after["eu"] < before["eu"] / 1.5
    assert after["width"] > 0.7 * before["width"]
    assert after["raw_coverage"] < before["raw_coverage"]


@pytest.mark.parametrize("model", ["audiff", "eudiff"])
@pytest.mark.parametrize("modality", ["ct", "mri"])
def test_all_phases_train_with_the_plain_denoiser_and_a_frozen_base_stays(tmp_path, model, modality):
    settings = {"image_size": 32, "phantoms": 3, "steps": 3, "network_def#widths": [8, 16], "report": False}
    uqrecon.train(model, ["plain_unet"], modality=modality, output_dir=tmp_path, sampler_steps=2, **settings)
    before, after = weights_of(tmp_path / "hyperdm.pt"), weights_of(tmp_path / "model.pt")
    changed = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"hypernetwork", "error_head"}
    assert before["denoiser.unet.out.2.conv.weight"].any()
    assert next(csv.DictReader((tmp_path / "metrics.csv").open()))["denoiser"] == "plain"


@pytest.mark.parametrize(
    ("model", "extra"), [("hyperdm", {"photons": 1e4}), ("audiff", {"modality": "mri", "batch_size": 2})]
)
def test_five_plus_one_steps_equal_six_while_the_rate_decays(tmp_path, monkeypatch, model, extra):
    settings = TINY | extra | {"steps": 6}
    with interrupted(monkeypatch, at=6):
        uqrecon.train(model, output_dir=tmp_path / "split", **settings)
    resumed = uqrecon.train(model, output_dir=tmp_path / "split", **settings)
    assert_same_weights(resumed, uqrecon.train(model, output_dir=tmp_path / "whole", **settings | {"workers": 1}))
    assert (tmp_path / "split" / "metrics.csv").read_text() == (tmp_path / "whole" / "metrics.csv").read_text()


def test_more_steps_go_on_from_the_last_one(tmp_path):
    first = Checkpoint.load(uqrecon.train("hyperdm", output_dir=tmp_path, **TINY)).record.phases[0]["history"]
    (phase,) = Checkpoint.load(uqrecon.train("hyperdm", output_dir=tmp_path, **TINY | {"steps": 4})).record.phases
    assert phase["history"][: len(first)] == first
    assert [row["step"] for row in phase["history"] if "loss" in row] == [1, 2, 3, 4]


def test_killed_run_resumes_to_the_same_weights(tmp_path):
    settings = TINY | {"steps": 60}
    process = subprocess.Popen(
        bundle_command("train_hyperdm", output_dir=tmp_path / "killed", **settings), stderr=subprocess.DEVNULL
    )
    while not (tmp_path / "killed" / "resume" / "hyperdm.pt").exists() and process.poll() is None:
        time.sleep(0.01)
    with pytest.raises(InputError, match="another run"):
        process.send_signal(signal.SIGSTOP)
        uqrecon.train("hyperdm", output_dir=tmp_path / "killed", **settings)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not (tmp_path / "killed" / "model.pt").exists()
    assert_same_weights(
        *(uqrecon.train("hyperdm", output_dir=tmp_path / name, **settings) for name in ("killed", "whole"))
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"views": 20}, "views was 45, and is now 20"),
        ({"lambda_eu": 0}, "weight was 0.5"),
        ({"steps": 1}, "already trained 2"),
        ({"mixed_precision": False}, "mixed_precision was True"),
    ],
)
def test_other_settings_never_overwrite_a_run(tmp_path, change, message):
    before = uqrecon.train(output_dir=tmp_path, **TINY).read_bytes()
    with pytest.raises(InputError, match=message):
        uqrecon.train(output_dir=tmp_path, **TINY | change)
    assert (tmp_path / "model.pt").read_bytes() == before


def test_a_users_own_datalist_is_never_overwritten(tmp_path):
    (tmp_path / "datalist.json").write_text("mine")
    with pytest.raises(InputError, match="not from a run of uqrecon"):
        uqrecon.train(output_dir=tmp_path, **TINY)


def test_non_finite_loss_stops_the_run_and_keeps_the_last_good_state(tmp_path, monkeypatch):
    before, forward = uqrecon.train("hyperdm", output_dir=tmp_path, **TINY).read_bytes(), HyperDMObjective.forward
    monkeypatch.setattr(
        HyperDMObjective, "forward", lambda self, y, x, generator: forward(self, y, x * torch.nan, generator)
    )
    with pytest.raises(InputError, match="finite at step 3"):
        uqrecon.train("hyperdm", output_dir=tmp_path, **TINY | {"steps": 5})
    assert (tmp_path / "model.pt").read_bytes() == before
    assert torch.load(tmp_path / "resume" / "hyperdm.pt")["step"] == 2


def scans(folder, count, first=100):
    for number in range(first, first + count):
        save(folder / f"scan{number}.nii.gz", chest(32, 2, number))
    return folder


def test_bad_file_stops_training_before_its_first_step(tmp_path):
    save(scans(tmp_path / "data", 4) / "bad.nii", chest() * np.nan)
    with pytest.raises(InputError, match="bad.nii: has .* NaN"):
        uqrecon.train(dataset_dir=tmp_path / "data", output_dir=tmp_path / "out", **TINY)
    assert not (tmp_path / "out" / "resume").exists()


def test_too_few_patients_still_train_but_claim_no_level_until_recalibrated(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("uqrecon.pipeline.train.log.handlers", [caplog.handler])
    data = scans(tmp_path / "data", 6)
    checkpoint = uqrecon.train("hyperdm", dataset_dir=data, output_dir=tmp_path / "out", **TINY)
    assert "needs 9 calibration patients" in caplog.text
    assert not list(tmp_path.rglob("*halfwidth*"))
    assert (
        len(uqrecon.evaluate(checkpoint=checkpoint, dataset_dir=data, output_dir=tmp_path / "tested", report=False))
        == 1
    )

    with pytest.raises(InputError, match="needs 9 calibration patients, and there are 8"):
        uqrecon.calibrate(
            checkpoint=checkpoint, dataset_dir=scans(tmp_path / "own", 8, 200), output_dir=tmp_path / "cal"
        )
    calibrated = uqrecon.calibrate(
        checkpoint=checkpoint, dataset_dir=scans(tmp_path / "own", 12, 200), output_dir=tmp_path / "cal", views=12
    )
    assert_same_weights(checkpoint, calibrated)
    summary = uqrecon.load(calibrated).reconstruct(chest(seed=9)).summary
    assert (summary["calibration"]["patients"], summary["measurement"]["observed"]["views"]) == (12, 12)
    assert summary["metrics"]["coverage"] > 0.9


def test_patient_that_the_model_trained_on_cannot_test_it(ct_run, tmp_path):
    shutil.copy(read_json(ct_run / "split.json")["training"][0]["image"], tmp_path / "renamed.nii.gz")
    (tmp_path / "datalist.json").write_text('{"test": ["renamed.nii.gz"]}')
    with pytest.raises(InputError, match="was in the model's training set"):
        uqrecon.evaluate(checkpoint=ct_run / "model.pt", dataset_dir=tmp_path, output_dir=tmp_path / "out")


def test_later_phase_must_start_from_hyperdm(ct_run, tmp_path):
    with pytest.raises(InputError, match="needs hyperdm"):
        uqrecon.train("audiff", checkpoint=ct_run / "model.pt", output_dir=tmp_path)
    trained = uqrecon.train("audiff", checkpoint=ct_run / "hyperdm.pt", output_dir=tmp_path, **TINY)
    assert [(p["name"], p["steps"]) for p in Checkpoint.load(trained).record.phases] == [
        ("hyperdm", 150),
        ("audiff", 2),
    ]


RANKS = """
import os, sys, torch, uqrecon
from uqrecon.training.trainer import Trainer
fit = Trainer.fit
def fit_and_keep(self, *state):
    fit(self, *state)
    torch.save(self.network.state_dict(), f"{{self.name}}_{{os.environ['RANK']}}.pt")
Trainer.fit = fit_and_keep
for model in ("audiff", "eudiff"):
    uqrecon.train(model, output_dir=model, **{settings})
results = uqrecon.evaluate(checkpoint="eudiff/model.pt", dataset_dir="five", output_dir="two")
assert len(results) == 5
"""


def test_two_ranks_keep_equal_weights_and_score_as_one_process_does(tmp_path):
    settings = SMALL_NETWORK | {"image_size": 32, "phantoms": 26, "steps": 3, "report": False}
    (tmp_path / "ranks.py").write_text(RANKS.format(settings=settings))
    five = scans(tmp_path / "five", 5)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--rdzv_backend=c10d",
        "--rdzv_endpoint=127.0.0.1:0",
        "--local_addr=127.0.0.1",
    ]
    slurm = {"SLURM_JOB_ID": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "1"}
    result = run([*launch, "ranks.py"], cwd=tmp_path, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | slurm)
    assert result.returncode == 0, result.stderr
    for phase in ("hyperdm", "audiff", "eudiff"):
        assert_same_weights(tmp_path / f"{phase}_0.pt", tmp_path / f"{phase}_1.pt")
    uqrecon.evaluate(checkpoint=tmp_path / "eudiff" / "model.pt", dataset_dir=five, output_dir=tmp_path / "one")
    for name in ("metrics.csv", "scorecard.json"):
        assert (tmp_path / "one" / name).read_text() == (tmp_path / "two" / name).read_text()
    assert len(list((tmp_path / "two").glob("*/*_recon.nii.gz"))) == 5
    alone = weights_of(uqrecon.train("hyperdm", output_dir=tmp_path / "alone", **settings))
    assert not torch.equal(
        alone["denoiser.top.head.weight"], weights_of(tmp_path / "hyperdm_0.pt")["denoiser.top.head.weight"]
    )

"""Memory, devices and interruptions."""

import signal
import subprocess
import sys
import time

import pytest
import torch

import uqrecon
from tests.support import ROOT, TINY, bundle_command, chest, run, save, weights_of
from uqrecon import InputError, devices, memory
from uqrecon.inference.methods import direct
from uqrecon.training.objectives import AUDiffObjective, HyperDMObjective

CHECKPOINT = ROOT / "tests" / "released" / "ct.pt"


def test_a_scan_too_large_for_memory_is_refused_with_the_figure_and_the_others_finish(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1e9)
    paths = [save(tmp_path / "large.nii", chest(32, 1).repeat(64, 0).repeat(64, 1)), save(tmp_path / "b.nii", chest())]
    with pytest.raises(InputError, match=r"large.nii: needs about \d\.\d GB of memory, and there are 1.0 GB"):
        uqrecon.load(CHECKPOINT).reconstruct_all(paths, tmp_path / "out", report=False)
    assert (tmp_path / "out" / "b" / "b_recon.nii.gz").exists()


def test_running_out_of_memory_fails_one_case_by_name(tmp_path):
    def greedy(measurement):
        return torch.empty(2**60, dtype=torch.uint8) if len(measurement.data) == 2 else direct(measurement)

    paths = [save(tmp_path / "a.nii", chest(slices=2)), save(tmp_path / "b.nii", chest())]
    with pytest.raises(InputError, match="a.nii: ran out of memory(.|\n)*1 of 2 cases failed"):
        uqrecon.load(CHECKPOINT).reconstruct_all(paths, tmp_path / "out", method=greedy, report=False)


def test_a_later_phase_that_cannot_run_stops_training_before_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(AUDiffObjective, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InputError, match="audiff, on .* ran out of memory"):
        uqrecon.train("audiff", output_dir=tmp_path, **TINY)
    assert not (tmp_path / "resume").exists()


def test_a_batch_in_parts_learns_what_the_whole_one_does(tmp_path, monkeypatch):
    sizes = []

    def forward(self, measurement, truth, generator):
        sizes.append(len(truth))
        return {"loss": 1e4 * (self.network.denoiser.encode(measurement).state - truth).square().mean()}

    monkeypatch.setattr(HyperDMObjective, "forward", forward)
    settings = TINY | {"batch_size": 5, "evaluate": False, "mixed_precision": False, "vary_acquisition": False}
    whole = weights_of(uqrecon.train("hyperdm", output_dir=tmp_path / "whole", **settings))
    monkeypatch.setattr("uqrecon.training.trainer.STEP_BYTES", 2e5)
    parts = weights_of(uqrecon.train("hyperdm", output_dir=tmp_path / "parts", **settings))
    assert sizes == [5] * 3 + [2, 2, 1] * 3
    torch.testing.assert_close(parts, whole, atol=2e-5, rtol=0)


def test_auto_passes_over_a_card_that_torch_has_no_kernels_for(monkeypatch):
    for name, value in (("is_available", True), ("device_count", 1), ("get_device_name", "Old card")):
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setattr(devices, "has_kernels", lambda device: False)
    assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(InputError, match=r"no kernels for cuda:0 \(Old card\)"):
        devices.choose_device("cuda")


def test_ctrl_c_during_start_up_prints_no_traceback(tmp_path):
    process = subprocess.Popen([sys.executable, "-m", "uqrecon", "train"], cwd=tmp_path, stderr=subprocess.PIPE)
    while b"libtorch" not in (ROOT / f"/proc/{process.pid}/maps").read_bytes():
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"", -signal.SIGINT)


def test_the_bundle_command_takes_names_that_look_like_expressions(tmp_path):
    save(tmp_path / "$scan.nii", chest())
    settings = {"input": "$scan.nii", "output_dir": "@out", "checkpoint": CHECKPOINT, "report": False}
    result = run(bundle_command("inference", **settings), cwd=tmp_path)
    assert (tmp_path / "@out" / "$scan" / "$scan_recon.nii.gz").exists(), result.stderr

"""What the release stored, in `released/`, must open with the same results in every later commit."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from pydantic import create_model

import uqrecon
from tests.support import ROOT, chest, read_json, save, weights_of
from uqrecon.model import checkpoint
from uqrecon.physics.acquisition import Acquisition

RELEASED = ROOT / "tests" / "released"
NETWORK = {"stages": 2, "varied_stages": 1, "widths": [16], "residual_width": 4, "error_widths": [4]}


@pytest.mark.parametrize("scan", ["ct.nii.gz", "mri.nii.gz", "ct.npz", "mri.npz"])
def test_checkpoints_give_their_images(scan):
    """A measurement's x_T no longer follows its file's name, so there the maps agree only to sampling noise."""
    result = uqrecon.load(RELEASED / f"{scan.split('.')[0]}.pt", mixed_precision=False).reconstruct(RELEASED / scan)
    expected = np.load(RELEASED / "expected.npz")
    for kind in ("recon", "halfwidth") if scan.endswith("npz") else ("recon", "halfwidth", "au", "eu"):
        if f"{scan} {kind}" in expected:
            tolerance = 2e-2 if scan.endswith("npz") or kind in ("au", "eu") else 1e-4
            was = expected[f"{scan} {kind}"]
            assert np.linalg.norm(getattr(result, kind) - was) < tolerance * np.linalg.norm(was), kind


def test_output_folder_keeps_its_case_and_takes_another(tmp_path):
    folder = shutil.copytree(RELEASED / "outputs", tmp_path / "out")
    written = (folder / "ct" / "ct_recon.nii.gz").stat().st_mtime_ns
    model = uqrecon.load(RELEASED / "ct.pt", mixed_precision=False)
    old, _ = model.reconstruct_all([RELEASED / "ct.nii.gz", save(tmp_path / "new.nii", chest())], folder)
    assert (folder / "ct" / "ct_recon.nii.gz").stat().st_mtime_ns == written
    np.testing.assert_array_equal(old.recon, np.load(RELEASED / "expected.npz")["ct.nii.gz recon"])
    before, after = ((root / "metrics.csv").read_text().splitlines() for root in (RELEASED / "outputs", folder))
    assert (after[:2], len(after)) == (before, 3)
    assert read_json(folder / "scorecard.json")["scores"]["psnr"]["patients"] == 2


def test_half_finished_training_ends_with_the_releases_weights(tmp_path):
    folder = shutil.copytree(RELEASED / "half_trained", tmp_path / "out")
    settings = {f"network_def#{key}": value for key, value in NETWORK.items()} | {"mixed_precision": False}
    trained = uqrecon.train(
        "hyperdm", dataset_dir=RELEASED / "scans", output_dir=folder, steps=6, views=9, evaluate=False, **settings
    )
    torch.testing.assert_close(weights_of(trained), weights_of(RELEASED / "finished.pt"), atol=2e-5, rtol=0)


def test_a_finished_run_keeps_its_checkpoint_and_so_its_digest(tmp_path):
    folder = shutil.copytree(RELEASED / "half_trained", tmp_path / "out")
    settings = {f"network_def#{key}": value for key, value in NETWORK.items()} | {"mixed_precision": False}
    train = partial(uqrecon.train, "hyperdm", dataset_dir=RELEASED / "scans", output_dir=folder, views=9, **settings)
    written = train(steps=6, evaluate=False).stat().st_mtime_ns
    assert train(steps=6, evaluate=False).stat().st_mtime_ns == written
    assert train(steps=7, evaluate=False).stat().st_mtime_ns > written


def test_a_new_acquisition_field_changes_no_digest(monkeypatch):
    wider = create_model("Wider", __base__=Acquisition, blur=(float, 0.0))
    record = create_model("Record", __base__=checkpoint.Record, acquisitions=(list[wider], ...))
    monkeypatch.setattr(checkpoint, "Record", record)
    loaded = checkpoint.Checkpoint.load(RELEASED / "ct.pt")
    assert loaded.record.acquisitions[0].blur == 0
    assert loaded.digest == read_json(RELEASED / "outputs" / "uqrecon.json")["checkpoint"]

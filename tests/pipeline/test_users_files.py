"""Nothing of the user's is lost, and nothing of ours is left to mislead."""

import csv
import hashlib
import json
import os
import shutil

import numpy as np
import pytest

import uqrecon
from tests.support import ROOT, TINY, chest, read_json, save, voxels_of, write_series
from uqrecon import InputError
from uqrecon.model.checkpoint import Checkpoint

RELEASED = ROOT / "tests" / "released"
OUR_NAMES = (".cache/1-0123456789abcdef01234567/image.npy", ".uqrecon-cache/notes", ".lock", ".partial.model.pt")
OUR_NAMES += (
    "resume/cv.pt",
    "tensorboard/log",
    "phantoms/mine.txt",
    "fastmri/file1.txt",
    "phantom_000/phantom_000.json",
)


@pytest.fixture
def model():
    return uqrecon.load(RELEASED / "ct.pt", report=False)


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def scored(folder):
    return [row["case"] for row in csv.DictReader((folder / "metrics.csv").open())]


def test_training_in_a_folder_full_of_the_users_files_leaves_them_all(tmp_path):
    plant(tmp_path, *OUR_NAMES)
    for steps in (2, 3):
        uqrecon.train("hyperdm", output_dir=tmp_path, **TINY | {"steps": steps})
    assert [(tmp_path / name).read_text() for name in OUR_NAMES] == ["mine"] * len(OUR_NAMES)


@pytest.mark.parametrize("name", ["datalist.json", "metrics.csv", "report.html", "uqrecon.json", "a/a_recon.nii.gz"])
def test_a_file_that_the_user_put_in_the_place_of_ours_is_refused_and_kept(model, tmp_path, name):
    scan = save(tmp_path / "a.nii", chest())
    model.reconstruct_all(scan, tmp_path / "out")
    plant(tmp_path / "out", name)
    with pytest.raises(InputError, match=name):
        model.reconstruct_all(scan, tmp_path / "out")
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_a_users_datalist_in_a_released_output_folder_is_kept(tmp_path):
    folder = shutil.copytree(RELEASED / "outputs", tmp_path / "out")
    (folder / "datalist.json").write_text(mine := json.dumps({"test": [str(RELEASED / "ct.nii.gz")]}))
    with pytest.raises(InputError, match="datalist.json: is not from a run"):
        uqrecon.load(RELEASED / "ct.pt", mixed_precision=False).reconstruct_all(folder, folder)
    assert (folder / "datalist.json").read_text() == mine


def test_scans_beside_earlier_results_are_still_found(model, tmp_path):
    save(tmp_path / "in" / "site" / "a.nii", chest())
    model.reconstruct_all(tmp_path / "in" / "site", tmp_path / "in" / "site")
    model.reconstruct_all(tmp_path / "in", tmp_path / "out")
    assert scored(tmp_path / "out") == ["a"]


def test_a_corrected_scan_replaces_its_result_and_a_removed_mask_its_label(model, tmp_path):
    scan, mask = save(tmp_path / "in/a.nii", chest()), save(tmp_path / "in/a_mask.nii", np.uint8(chest() > 200))
    model.reconstruct_all(scan.parent, tmp_path / "out")
    plant(tmp_path / "out", "a/notes.txt")
    mask.unlink()
    (result,) = model.reconstruct_all(save(scan, chest(seed=1)).parent, tmp_path / "out")
    assert scored(tmp_path / "out") == ["a"]
    np.testing.assert_array_equal(result.recon, model.reconstruct(scan).recon)
    assert {path.name for path in result.folder.glob("[!.]*")} == {*result.summary["files"], "notes.txt"}
    assert "label" not in result.kinds


@pytest.mark.parametrize("at_first", [1, 2])
def test_a_completed_series_replaces_its_result(model, tmp_path, at_first):
    files = write_series(tmp_path / "in" / "series", chest())
    for file in files[at_first:]:
        file.rename(tmp_path / file.name)
    model.reconstruct_all(tmp_path / "in", tmp_path / "out")
    for file in files[at_first:]:
        (tmp_path / file.name).rename(file)
    model.reconstruct_all(tmp_path / "in", tmp_path / "out")
    assert scored(tmp_path / "out") == ["series"]
    assert [voxels_of(path).shape[2] for path in tmp_path.glob("out/*/*_recon.nii.gz")] == [3]


def test_an_empty_map_is_made_again(model, tmp_path):
    (result,) = model.reconstruct_all(scan := save(tmp_path / "a.nii", chest()), tmp_path / "out")
    expected = result.au
    os.truncate(result.path("au"), 0)
    np.testing.assert_array_equal(model.reconstruct_all(scan, tmp_path / "out")[0].au, expected)


def test_no_old_report_stays_beside_a_new_model_or_new_cases(model, tmp_path):
    uqrecon.train("hyperdm", output_dir=tmp_path / "a", **TINY | {"report": True})
    uqrecon.train("hyperdm", output_dir=tmp_path / "a", **TINY | {"steps": 3, "evaluate": False})
    assert not [*tmp_path.glob("a/*.html"), *tmp_path.glob("a/*.csv"), *tmp_path.glob("a/*/*_recon.nii.gz")]
    model.reconstruct_all(save(tmp_path / "x.nii", chest()), tmp_path / "b", report=True)
    model.reconstruct_all(save(tmp_path / "y.nii", chest(seed=1)), tmp_path / "b")
    assert (scored(tmp_path / "b"), (tmp_path / "b" / "report.html").exists()) == (["x", "y"], False)


def listed(folder, **splits):
    entries = {
        split: [{"image": str(save(folder / f"{seed}.nii", chest(seed=seed))), "patient": name} for seed, name in pairs]
        for split, pairs in splits.items()
    }
    (folder / "datalist.json").write_text(json.dumps(entries))
    return folder


def test_a_checkpoint_holds_no_trace_of_names_yet_its_folder_knows_the_patients(tmp_path):
    data = listed(tmp_path / "in", training=[(1, "MRN1")], test=[(2, "MRN2")])
    trained = uqrecon.train("hyperdm", dataset_dir=data, output_dir=tmp_path / "out", **TINY)
    assert hashlib.sha256(b"MRN1").hexdigest()[:24].encode() not in trained.read_bytes()
    assert [len(marks) for marks in Checkpoint.load(trained).record.seen.values()] == [1, 0, 0, 1]
    other_scan = listed(tmp_path / "later", test=[(3, "MRN1")])
    with pytest.raises(InputError, match="MRN1 was in the model's training set"):
        uqrecon.evaluate(checkpoint=trained, dataset_dir=other_scan, output_dir=tmp_path / "scores")


def test_a_checkpoint_made_from_a_released_one_does_not_inherit_its_names(tmp_path):
    data = listed(tmp_path / "in", calibration=[(seed, f"p{seed}") for seed in range(100, 109)])
    made = uqrecon.calibrate(checkpoint=RELEASED / "ct.pt", dataset_dir=data, output_dir=tmp_path / "out")
    released = Checkpoint.load(RELEASED / "ct.pt").record.seen["training"]
    assert not any(mark.encode() in made.read_bytes() for mark in released)
    assert read_json(tmp_path / "out" / "seen.json")["marks"]["training"] == released

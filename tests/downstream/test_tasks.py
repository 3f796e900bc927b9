import csv
import json

import nibabel as nib
import numpy as np
import pytest
from monai.transforms import Compose, LoadImaged

from tests.downstream.exports import SMALL_RESNET, SMALL_UNET, export
from tests.support import SMALL_NETWORK, read_json, voxels_of, weights_of
from uqrecon import InputError
from uqrecon.downstream.channels import StackUncertaintyd
from uqrecon.pipeline.configs import run_config


def test_segmentation_learns_from_under_two_percent_of_slices_and_each_setting_sees_its_own_inputs(tmp_path):
    common = {"dataset_dir": export(tmp_path / "in", 60, 1, 7), "steps": 150} | SMALL_UNET
    first = run_config("train_segmentation", output_dir=tmp_path / "1", setting=1, source="truth", shift=2, **common)
    third = run_config("train_segmentation", output_dir=tmp_path / "3", setting=3, **common)
    assert min(first["scores"]["dice"]["mean"], third["scores"]["dice"]["mean"]) > 0.8
    assert (third["patients"], third["lesion_free_patients"]) == (2, 1)
    applied = run_config(
        "segment", dataset_dir=tmp_path / "in", checkpoint=tmp_path / "1/model.pt", output_dir=tmp_path / "new"
    )
    assert applied["scores"]["dice"]["mean"] < 0.1

    found, true = tmp_path / "3/masks/4_mask.nii.gz", tmp_path / "in/4_label.nii"
    assert (voxels_of(found) & voxels_of(true)).sum() > 80
    np.testing.assert_array_equal(nib.load(found).affine, nib.load(true).affine)
    transform = Compose(
        [LoadImaged(["recon", "au", "eu"], ensure_channel_first=True), StackUncertaintyd(tmp_path / "3/channels.json")]
    )
    image = transform({kind: tmp_path / f"in/4_{kind}.nii" for kind in ("recon", "au", "eu")})["image"]
    assert image.shape == (3, 40, 36, 60)
    assert image[1].std().item() == pytest.approx(1, abs=0.2)


def test_classification_finds_the_labelled_slices(tmp_path):
    data = export(tmp_path / "in", 10, 2, 8)
    result = run_config(
        "train_classification",
        dataset_dir=data,
        output_dir=tmp_path / "out",
        setting=3,
        steps=100,
        size=40,
        **SMALL_RESNET,
    )
    assert result["scores"]["macro_auc"]["mean"] > 0.95
    run_config("classify", dataset_dir=data, checkpoint=tmp_path / "out/model.pt", output_dir=tmp_path / "again")
    rows = [row for row in csv.DictReader((tmp_path / "again/predictions.csv").open()) if row["case"] == "5"]
    likeliest = max(rows, key=lambda row: float(row["p(lesion)"]))
    assert voxels_of(data / "5_label.nii")[..., int(likeliest["slice"])].any()


def test_test_patient_that_the_reconstruction_model_met_is_refused(ct_run, ct_model, tmp_path):
    split = read_json(ct_run / "split.json")
    (tmp_path / "datalist.json").write_text(
        json.dumps({"training": split["training"][:1], "test": split["calibration"][:1]})
    )
    ct_model.reconstruct_all(tmp_path / "datalist.json", tmp_path / "export", report=False)
    with pytest.raises(InputError, match="was in the reconstruction model's calibration set"):
        run_config("train_segmentation", dataset_dir=tmp_path / "export", output_dir=tmp_path / "out")


def test_export_of_an_unsplit_folder_takes_the_models_own_split(ct_run, ct_model, tmp_path):
    ct_model.reconstruct_all(next((ct_run / "phantoms").iterdir()), tmp_path, report=False)
    for split in ("training", "test"):
        exported, trained = (
            {entry["patient"] for entry in read_json(path)[split]}
            for path in (tmp_path / "datalist.json", ct_run / "split.json")
        )
        assert exported == trained


QUICK = {"image_size": 32, "phantoms": 6, "steps": 2, "training_overrides": SMALL_NETWORK, "slice_stride": 2}


def table(path):
    return list(csv.DictReader(path.open()))


@pytest.mark.parametrize(
    ("modality", "overrides", "score", "direct"),
    [("ct", SMALL_UNET, "dice", "FBP"), ("mri", SMALL_RESNET | {"size": 32}, "exact_match_accuracy", "zero-filled")],
)
def test_study_writes_the_papers_tables_and_resumes(tmp_path, modality, overrides, score, direct):
    settings = QUICK | {
        "modality": modality,
        "lambdas": [0],
        "vary_acquisition": False,
        "task_overrides": overrides | {"steps": 2},
    }
    run_config("study", output_dir=tmp_path, **settings)
    models = [(row["model"], row["lambda"]) for row in table(tmp_path / "uncertainty.csv")]
    assert models == [
        ("hyperdm", ""),
        ("audiff", "0"),
        ("audiff", "0.75"),
        ("eudiff", "0"),
        ("eudiff", "0.5"),
        (direct, ""),
    ]
    rows = {(row["images"], row["setting"]) for row in table(tmp_path / "downstream.csv") if row["score"] == score}
    trained = {(model, setting) for model in ("hyperdm", "audiff_0.75", "eudiff_0.5", "eudiff_0") for setting in "123"}
    assert rows == trained | {("originals", "1"), (direct, "1"), (direct, "2")}
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/png") == 2
    assert all(f"<h3>({letter}) " in page for letter in "abcdefg")
    if modality == "ct":
        written = {
            path: path.stat().st_mtime_ns
            for pattern in ("task_*/model.pt", "*/resume/*", "*/*/*.nii.gz")
            for path in tmp_path.glob(pattern)
            if "masks" not in path.parts
        }
        run_config("study", output_dir=tmp_path, **settings)
        assert written == {path: path.stat().st_mtime_ns for path in written}


def test_sweep_runs_both_objectives_from_one_base(ct_run, tmp_path):
    settings = QUICK | {"phantoms": 30, "case_limit": 1, "lambdas": [0, 1], "checkpoint": ct_run / "hyperdm.pt"}
    rows = table(run_config("sweep_lambda", output_dir=tmp_path, **settings))
    assert [row["model"] + row["lambda"] for row in rows] == ["hyperdm", "audiff0", "audiff1", "eudiff0", "eudiff1"]
    assert len({row["eu"] for row in rows}) == 5
    assert all(float(row["psnr"]) == pytest.approx(float(rows[0]["psnr"]), abs=0.5) for row in rows)


def test_the_seed_alone_fixes_a_task_model(tmp_path):
    common = {"dataset_dir": export(tmp_path / "in", 3, 1, 5), "steps": 2} | SMALL_UNET
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        run_config("train_segmentation", output_dir=tmp_path / name, seed=seed, **common)
    first, again, other = (weights_of(tmp_path / name / "model.pt") for name in ("first", "again", "other"))
    kernel = next(iter(first))
    assert first[kernel].equal(again[kernel])
    assert not first[kernel].equal(other[kernel])

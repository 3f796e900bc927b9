"""Broad calibration, regions, samples, fine-tuning, and scores over several acquisitions."""

import csv
import logging

import numpy as np
import pytest
import torch

import uqrecon
from tests.support import ROOT, brain, chest, read_json, save
from uqrecon import InputError
from uqrecon.cli import main
from uqrecon.data.scan import Volume
from uqrecon.model.checkpoint import Checkpoint

AFFINE = np.diag([-3.0, -3, 2, 1])


def scans(folder, first, count, size=64):
    for seed in range(first, first + count):
        save(folder / f"{seed}.nii", chest(size, 1, seed), AFFINE)
    return folder


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """The shipped HyperDM, calibrated broadly and for 15 clean views."""
    folder = tmp_path_factory.mktemp("broad")
    settings = {"model": "hyperdm", "weight_sets": 1, "trajectories": 2, "views": 15, "photons": np.inf}
    return uqrecon.calibrate(
        dataset_dir=scans(folder / "in", 100, 20),
        output_dir=folder / "out",
        simulator=["broad", "clean"],
        geometry="parallel",
        calibration_draws=6,
        **settings,
    )


@pytest.mark.parametrize(
    ("size", "settings"),
    [(48, {"views": 33}), (96, {"views": 21, "photons": 3e4}), (64, {"geometry": "fan", "views": 90})],
)
def test_a_condition_that_was_never_named_gets_a_broad_bar_that_holds(calibrated, size, settings):
    summary = uqrecon.load(calibrated).reconstruct(chest(size, 3, 7), AFFINE, **settings).summary
    assert summary["calibration"]["broad"]
    assert "holds on average, and not for each acquisition" in summary["calibration"]["statement"]
    assert summary["metrics"]["coverage"] > 0.85


def test_a_calibration_of_the_very_condition_wins_and_out_of_range_is_named(calibrated):
    model = uqrecon.load(calibrated)
    assert not model.reconstruct(chest(64, 1), AFFINE).summary["calibration"]["broad"]
    warning = model.reconstruct(chest(64, 1), AFFINE, views=3).summary["warnings"][-1]
    assert "views is 3, and the calibrated range is 8 or more" in warning


def test_regions_means_are_covered_by_far_narrower_intervals(calibrated, tmp_path):
    uqrecon.evaluate(checkpoint=calibrated, dataset_dir=scans(tmp_path / "in", 200, 8), output_dir=tmp_path / "out")
    scores = {name: score["mean"] for name, score in read_json(tmp_path / "out/scorecard.json")["scores"].items()}
    for kind in ("discs", "organs", "nodules"):
        assert 0.85 < scores[f"coverage_region_{kind}"] <= 1, kind
    assert scores["region_narrowing"] > 2.5


def test_measure_gives_each_labels_mean_alike_from_a_folder_an_array_and_a_cases_mask(calibrated, tmp_path):
    truth, labels = chest(64, 2, 7), np.zeros((64, 64, 2), np.int16)
    labels[20:28, 28:36], labels[40:44, 30:34, 1] = 3, 300
    save(tmp_path / "in/a.nii", truth, AFFINE)
    mask = save(tmp_path / "in/a_mask.nii", labels, AFFINE)
    (saved,) = uqrecon.load(calibrated).reconstruct_all(tmp_path / "in", tmp_path / "out", report=False)
    main(["measure", str(saved.folder), str(mask), "-o", str(tmp_path / "regions.csv")])
    table = [
        {key: float(cell) for key, cell in row.items()} for row in csv.DictReader((tmp_path / "regions.csv").open())
    ]
    held = uqrecon.load(calibrated).reconstruct(truth, AFFINE).measure(labels)
    for label, *rows in zip((3, 300), table, held, saved.summary["regions"], strict=True):
        inside = labels == label
        assert list(rows[0].values())[:4] == pytest.approx(
            [label, inside.sum(), 18 * inside.sum(), saved.recon[inside].mean()], rel=1e-4
        )
        assert rows[0]["low"] < truth[inside].mean() < rows[0]["high"]
        assert rows[1:] == [pytest.approx(rows[0], rel=1e-4)] * 2
    with pytest.raises(InputError, match="same grid"):
        saved.measure(labels[1:])


def test_without_a_calibration_for_regions_there_are_means_but_no_intervals():
    (row,) = uqrecon.load(ROOT / "tests/released/ct.pt").reconstruct(chest(32, 1)).measure(chest(32, 1) > 0)
    assert (row["label"], row["low"], row["high"]) == (1, None, None)


@pytest.mark.parametrize(("modality", "image"), [("ct", chest(256, 1)), ("mri", brain(224, 1))])
def test_samples_spread_as_the_error_bar_says_and_fit_the_measurement(modality, image):
    model, scan = uqrecon.load(modality=modality), uqrecon.Image(image)
    result = model.reconstruct(scan, save_samples=6)
    changes, body = result.samples - result.recon, image > (-500 if modality == "ct" else 100)
    assert (np.abs(changes) <= result.halfwidth)[:, body].mean() == pytest.approx(0.9, abs=0.03)

    reconstructor = model.reconstructor(scan, {})
    measured = reconstructor.open(Volume.of(scan))
    measurement = measured.sample(measured.batch([0])).measurement
    change, physics = torch.tensor(changes[0].T[None].copy()), measurement.physics
    white = change * torch.randint(2, change.shape, generator=torch.Generator().manual_seed(0)).mul(2).sub(1)
    state = reconstructor.estimate(measurement).state
    seen, seen_if_white = (physics.forward(physics.lift(part, state)).norm() for part in (change, white))
    assert seen < 0.4 * seen_if_white


def test_fine_tuning_twenty_patients_starts_from_the_shipped_model_and_ends_with_error_bars(tmp_path):
    settings = {"fine_tune": True, "steps": 2, "views": 15, "vary_acquisition": False, "report": False}
    with pytest.raises(InputError, match="without error bars.*there are 5. Add patients, or set level to 0.83"):
        uqrecon.train(dataset_dir=scans(tmp_path / "few", 0, 6), output_dir=tmp_path / "refused", **settings)
    trained = uqrecon.train(dataset_dir=scans(tmp_path / "in", 0, 20, 32), output_dir=tmp_path / "out", **settings)
    phases = [(phase["name"], phase["steps"]) for phase in Checkpoint.load(trained).record.phases]
    assert (phases[0][0], phases[-2:]) == ("hyperdm", [("hyperdm", 2), ("eudiff", 2)])
    assert uqrecon.load(trained).reconstruct(chest(seed=99), AFFINE).summary["calibration"]["patients"] == 12


def test_several_view_counts_give_one_table_and_plot(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("uqrecon.pipeline.reconstruct.log.handlers", [caplog.handler])
    caplog.set_level(logging.INFO, "uqrecon")
    results = uqrecon.evaluate(dataset_dir=scans(tmp_path / "in", 0, 2), output_dir=tmp_path / "out", views=[9, 45])
    few, many = csv.DictReader((tmp_path / "out" / "conditions.csv").open())
    assert (few["views"], many["views"], len(results)) == ("9", "45", 4)
    assert float(few["rmse"]) == pytest.approx(np.mean([r.summary["metrics"]["rmse"] for r in results[:2]]), rel=1e-4)
    assert float(few["rmse"]) > 1.5 * float(many["rmse"])
    assert float(few["contrast_solid_6mm"]) < float(many["contrast_solid_6mm"])
    assert (tmp_path / "out" / "conditions.png").read_bytes().startswith(b"\x89PNG")
    assert len({record.created for record in caplog.records if "no half-width map" in record.getMessage()}) == 4

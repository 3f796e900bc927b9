import os

import h5py
import nibabel as nib
import numpy as np
import pytest
import skimage.transform
import torch

import uqrecon
from tests.sinograms import WATER, spread, torso, torso_scan
from tests.support import SHARED, SMALL_NETWORK, TINY, chest, needs_shared, read_json, save
from uqrecon import InputError
from uqrecon.cli import main
from uqrecon.data.case import Case
from uqrecon.data.loading import LoadSliced
from uqrecon.data.scan import read_batch
from uqrecon.modalities.ct import CT
from uqrecon.physics.solvers import total_variation


def water_disc(views=9, **changes):
    """The closed-form sinogram of 40 mm of water at x = 10 mm, y = −14 mm, on 32 pixels of 4 mm."""
    t, u = np.arange(views) * 2 * np.pi / views, (np.arange(70) - 34.5) * 3.0 + 1.0
    chords = 2 * np.sqrt(np.maximum(40**2 - (u - (10 * np.cos(t) + 14 * np.sin(t))[:, None]) ** 2, 0))
    geometry = {"angles": t, "detector_spacing": 3.0, "detector_offset": 1.0, "pixel_spacing": 4.0, "image_size": 32}
    return {"sinogram": 0.02 * chords[None], "mu_water": 0.02, "slice_spacing": 2.5} | geometry | changes


def read_measurement(path, slices, size=None):
    batch = read_batch([(LoadSliced().volume(Case("case", path), truth=False), index) for index in range(slices)])
    return CT().measure(batch, batch["scan"].grid.resized(size), None, thin=False).measurement


@pytest.mark.parametrize("size", [None, 24])
def test_real_sinogram_gives_hounsfield_units_in_the_right_place(ct_model, tmp_path, size):
    with h5py.File(tmp_path / "disc.h5", "w") as file:
        file.update(water_disc(45))
    result = ct_model.reconstruct(tmp_path / "disc.h5", image_size=size)
    world = nib.affines.apply_affine(result.affine, np.indices(result.recon.shape).transpose(1, 2, 3, 0))
    distance = np.hypot(world[..., 0] + 10, world[..., 1] - 14)  # left and back are negative in NIfTI
    measurement = read_measurement(tmp_path / "disc.h5", 1, size)
    fbp = measurement.in_units(measurement.physics.direct(measurement.data))[:, 0].numpy().T
    for image, tolerance in ((fbp, 6), (result.recon, 40)):
        assert (image[distance < 28].mean(), image[distance > 52].mean()) == pytest.approx((0, -1000), abs=tolerance)
    assert nib.aff2axcodes(result.affine) == ("L", "P", "S")
    assert "psnr" not in result.summary["metrics"]
    assert result.summary["source"] == "reconstructed from your measurement"


@pytest.mark.parametrize("settings", [{}, {"geometry": "fan", "photons": 1e5}])
def test_simulated_file_reconstructs_as_its_image_does(ct_model, tmp_path, settings):
    scan = save(tmp_path / "scan.nii", chest(seed=3)[:, 2:-3], np.diag([3.0, -3, 2, 1]))
    main(
        [
            "simulate",
            str(scan),
            "-o",
            str(tmp_path / "scan.npz"),
            "--views",
            "9",
            *(f"--{k}={v}" for k, v in settings.items()),
        ]
    )
    direct, through_file = ct_model.reconstruct(scan, **settings), ct_model.reconstruct(tmp_path / "scan.npz")
    back = nib.affines.apply_affine(
        np.linalg.inv(through_file.affine) @ direct.affine, np.argwhere(np.isfinite(direct.recon))
    )
    assert np.abs(through_file.recon[tuple(back.round().astype(int).T)] - direct.recon.ravel()).mean() < 5
    if not settings:
        assert "real measurement, so the level is not assured" in through_file.summary["calibration"]["statement"]
    with pytest.raises(InputError, match="exists already"):
        main(["simulate", str(scan), "-o", str(tmp_path / "scan.npz")])


def dead_ray():
    sinogram = water_disc()["sinogram"]
    sinogram[0, 4, 17] = np.inf
    return sinogram


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"angles": np.arange(9) * 40.0}, "degrees"),
        ({"angles": np.arange(8) / 2}, "8 angles for 9 views"),
        ({"sinogram": dead_ray()}, "dead rays.*view 4, detector 17"),
        ({"sinogram": np.ones((1, 9, 20, 70))}, "rebinned"),
        ({"sinogram": np.full((1, 9, 70), 4e4)}, "counts"),
        ({"image_size": 10**6}, "image_size"),
        ({"source_distance": 500.0}, "no 'detector_distance'"),
        ({"pixel_spacing": np.array([os.getpid], dtype=object)}, "pickle"),
    ],
)
def test_bad_sinogram_is_named_with_its_cause(ct_model, tmp_path, changes, cause):
    np.savez(tmp_path / "bad.npz", **water_disc(**changes))
    with pytest.raises(InputError, match=f"bad.npz: .*{cause}"):
        ct_model.reconstruct(tmp_path / "bad.npz")


def test_fully_sampled_sinograms_train_calibrate_and_evaluate(tmp_path):
    for seed in range(4):
        save(tmp_path / "images" / f"{seed}.nii", chest(seed=seed))
    main(["simulate", str(tmp_path / "images"), "-o", str(tmp_path / "full"), "--views", "90"])
    uqrecon.train("hyperdm", dataset_dir=tmp_path / "full", output_dir=tmp_path / "out", views=9, level=0.5, **TINY)
    (summary,) = map(read_json, (tmp_path / "out").glob("?/?.json"))
    assert (summary["measurement"]["source"], summary["measurement"]["observed"]["views"]) == ("undersampled", 9)
    assert summary["calibration"]["source"] == "undersampled"
    assert summary["metrics"]["psnr"] > summary["metrics"]["fbp_psnr"] > 20


def test_noisy_sinogram_from_another_projector_on_a_finer_grid_beats_tuned_total_variation(tmp_path):
    settings = {"image_size": 48, "views": 15, "photons": 2e4, "phantoms": 20, "steps": 700, "report": False}
    model = uqrecon.load(uqrecon.train("hyperdm", output_dir=tmp_path / "model", **SMALL_NETWORK, **settings))
    fine, angles, pixel = chest(3 * 71, 3, seed=77).astype(float), np.arange(15) * 2 * np.pi / 15, 360 / 48
    fine = skimage.transform.resize(fine, (145, 145), order=1)  # odd, where scikit-image's centre is ours
    rays = np.stack(
        [skimage.transform.radon(np.pad(1 + image / 1000, 33), np.degrees(angles), circle=True).T for image in fine.T]
    )
    rays = rays[..., 2:-2].reshape(3, 15, -1, 3).mean(-1) * 0.0192 * 360 / 145
    noisy = -np.log(np.random.default_rng(0).poisson(2e4 * np.exp(-rays)) / 2e4)
    assert noisy.min() < 0
    np.savez(
        tmp_path / "real.npz",
        sinogram=noisy,
        angles=angles,
        detector_spacing=3 * 360 / 145,
        pixel_spacing=pixel,
        image_size=48,
    )
    truth = skimage.transform.resize_local_mean(fine, (48, 48, 3))
    measurement = read_measurement(tmp_path / "real.npz", 3)
    with torch.no_grad():
        tv = [measurement.in_units(total_variation(measurement, w))[:, 0].numpy().T for w in (1e-4, 3e-4, 1e-3, 3e-3)]
    ours = model.reconstruct(tmp_path / "real.npz").recon
    assert np.mean((ours - truth) ** 2) < min(np.mean((image - truth) ** 2) for image in tv)


def test_truncated_scan_is_named_and_gets_no_error_bar():
    result = uqrecon.load().reconstruct(torso_scan(spread(45), scanner={"size": 256, "cells": 256, "field": 0.7}))
    assert any("truncated" in warning for warning in result.summary["warnings"])
    assert result.halfwidth is None
    assert np.abs(result.recon[..., 0].T - torso(256, 0.7))[64:192, 64:192].mean() < 20


def test_object_is_thinned_and_scored_in_attenuation():
    scan = torso_scan(spread(120), lambda rays: 3 * rays, {"offset": 2.5})
    result = uqrecon.load().reconstruct(scan, views=12)
    assert result.summary["unit"] == "attenuation (1/mm)"
    assert result.summary["measurement"]["observed"]["views"] == 12
    assert result.recon[31:35, 26:38].mean() == pytest.approx(3 * WATER, rel=0.03)
    assert result.summary["metrics"]["psnr"] > result.summary["metrics"]["fbp_psnr"]
    assert any("centre of rotation was found" in warning for warning in result.summary["warnings"])
    with pytest.raises(InputError, match="no use for photons"):
        uqrecon.load().reconstruct(scan, photons=1e4)


@needs_shared
@pytest.mark.parametrize(
    ("name", "options", "cells"),
    [("tooth.h5", {}, 24), ("rods_neutron.tif", {"angles": "0:360.786"}, 6), ("pin", {}, -6.25)],
)
def test_centre_of_a_real_scan_is_found(name, options, cells):
    scan = uqrecon.read(SHARED / "raw_ct" / name, **options)
    assert scan.geometry.offset / scan.geometry.spacing == pytest.approx(cells, abs=0.5)
    assert (scan.truncated, scan.units.hounsfield) == (False, False)


def test_more_views_than_an_undersampled_scan_has_are_refused():
    keys = water_disc(9)
    scan = uqrecon.Sinogram(keys.pop("sinogram"), **keys)
    assert uqrecon.load().reconstruct(scan, views=9).summary["measurement"]["observed"]["views"] == 9
    with pytest.raises(uqrecon.InputError, match="9 distinct views, so it can't be thinned to 90"):
        uqrecon.load().reconstruct(scan, views=90)


def test_one_file_cannot_hold_the_broad_simulators_many_scanners(tmp_path):
    scan = save(tmp_path / "scan.nii", chest())
    with pytest.raises(uqrecon.InputError, match="use realistic"):
        main(["simulate", str(scan), "-o", str(tmp_path / "scan.npz"), "--simulator", "broad"])

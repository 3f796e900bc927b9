import shutil
import sys

import monai.bundle
import numpy as np
import pytest
import torch
from monai.data import MetaTensor

import uqrecon
from scripts.build_bundles import build
from tests.support import ROOT, brain, chest, read_json, run, save, weights_of
from uqrecon.cli import main
from uqrecon.model.checkpoint import Checkpoint

IMAGES = {"ct": chest(256, 1), "mri": brain(224, 1)}


@pytest.fixture(params=IMAGES)
def bundle(request, tmp_path):
    """A copy in another folder."""
    return shutil.copytree(ROOT / "bundles" / f"uqrecon_{request.param}", tmp_path / request.param)


def test_bundle_is_what_the_script_builds_from_the_configs(bundle, tmp_path):
    build(bundle, tmp_path / "fresh")
    for path in (tmp_path / "fresh").rglob("*.*"):
        assert path.read_bytes() == (bundle / path.relative_to(tmp_path / "fresh")).read_bytes(), (
            "run scripts.build_bundles"
        )


@pytest.mark.parametrize("workflow", ["train", "inference"])
def test_monai_loads_the_trained_weights(bundle, workflow):
    network = monai.bundle.load(bundle.name, bundle_dir=bundle.parent, workflow_type=workflow, device="cpu")
    stored = weights_of(bundle / "models" / "model.pt")
    torch.testing.assert_close(dict(network.state_dict()), stored, atol=0, rtol=0, check_dtype=False)
    image = MetaTensor(torch.tensor(IMAGES[bundle.name].T[None].copy()).float(), torch.diag(torch.tensor([2, 2, 2, 1])))
    with torch.autocast("cpu", torch.bfloat16):
        maps = network(image)
    expected = uqrecon.load(modality=bundle.name).reconstruct(IMAGES[bundle.name])
    np.testing.assert_array_equal(maps[0], np.concatenate([expected.recon.T, expected.au.T, expected.eu.T]))
    assert maps.affine.equal(image.affine)


def test_monai_finds_every_property_of_an_inference_bundle(bundle):
    workflow = monai.bundle.create_workflow(config_file=str(bundle / "configs/inference.json"), workflow_type="infer")
    assert workflow.check_properties() == []


def test_copy_run_from_python_uses_its_own_weights_and_refuses_a_slip(bundle, tmp_path):
    shutil.copy(bundle / "models" / "hyperdm.pt", bundle / "models" / "model.pt")
    settings = {"input": str(save(tmp_path / "scan.nii", IMAGES[bundle.name])), "output_dir": str(tmp_path / "out")}
    with pytest.raises(RuntimeError) as caught:
        monai.bundle.run(config_file=str(bundle / "configs/inference.json"), veiws=20, **settings)
    assert "did you mean --views?" in str(caught.value.__cause__)
    monai.bundle.run(config_file=str(bundle / "configs/inference.json"), report=False, **settings)
    assert read_json(tmp_path / "out/scan/scan.json")["model"]["name"] == "hyperdm"


def test_monai_verifies_the_networks_inputs_and_outputs(bundle):
    files = {"config_file": str(bundle / "configs/inference.json"), "meta_file": str(bundle / "configs/metadata.json")}
    monai.bundle.verify_net_in_out("network_def", **files, device="cpu", n=2)
    with pytest.raises(ValueError, match="channel"):
        monai.bundle.verify_net_in_out(
            "network_def", **files, device="cpu", **{"_meta_#network_data_format#outputs#pred#num_channels": 5}
        )


def test_copy_runs_with_its_own_weights(bundle, tmp_path):
    shutil.copy(bundle / "models" / "hyperdm.pt", bundle / "models" / "model.pt")
    scan = save(tmp_path / "scan.nii", IMAGES[bundle.name])
    result = run(
        [
            sys.executable,
            "-m",
            "monai.bundle",
            "run",
            "--config_file",
            bundle / "configs/inference.json",
            "--input",
            scan,
        ],
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert (
        read_json(tmp_path / "runs/inference/scan/scan.json")["model"]["digest"]
        == Checkpoint.load(bundle / "models/hyperdm.pt").digest
    )


@pytest.mark.parametrize("model", [None, "hyperdm", "audiff"])
@pytest.mark.parametrize(("modality", "direct"), [("ct", "fbp"), ("mri", "zero_filled")])
def test_shipped_model_reconstructs_with_error_bars_and_no_training(modality, direct, model):
    summary = (
        uqrecon.load(model=model, modality=None if modality == "ct" else modality).reconstruct(IMAGES[modality]).summary
    )
    assert summary["model"]["name"] == (model or "eudiff")
    assert summary["metrics"]["psnr"] > summary["metrics"][f"{direct}_psnr"] + 3
    assert summary["metrics"]["coverage"] > 0.8


@pytest.mark.parametrize(
    ("modality", "settings", "calibrated"),
    [
        ("ct", {"views": 33, "geometry": "fan", "photons": 1e5}, True),
        ("ct", {"views": 90}, True),
        ("ct", {"views": 7}, False),
        ("ct", {"photons": 1e3}, False),
        ("mri", {"acceleration": 6, "coils": 4}, True),
        ("mri", {"mask": "equispaced", "image_size": 320, "noise": 0.1}, True),
        ("mri", {"acceleration": 30}, False),
    ],
)
def test_shipped_error_bars_reach_across_their_range_and_no_further(modality, settings, calibrated):
    result = uqrecon.load(modality=modality).reconstruct(IMAGES[modality], **settings)
    assert (result.halfwidth is not None) == calibrated
    if calibrated:
        basis = {"ct": "between calibrated ones", "mri": "varied widely"}[modality]
        assert basis in result.summary["calibration"]["statement"]
        assert result.summary["metrics"]["coverage"] > 0.85


@pytest.mark.parametrize(("modality", "settings"), [("ct", ["--photons", "1e5"]), ("mri", ["--coils", "8"])])
def test_measurement_file_gets_error_bars_that_say_what_they_rest_on(modality, settings, tmp_path):
    scan = save(tmp_path / "scan.nii", IMAGES[modality])
    main(["simulate", str(scan), "-o", str(tmp_path / "raw.npz"), "--modality", modality, *settings])
    result = uqrecon.load().reconstruct(tmp_path / "raw.npz")
    assert "not assured" in result.summary["calibration"]["statement"]
    # The MRI model keeps a scan's noise floor, which the phantom's background lacks.
    judged = IMAGES[modality] > {"ct": -np.inf, "mri": 100}[modality]
    assert (abs(result.recon - IMAGES[modality]) <= result.halfwidth)[judged].mean() > 0.85

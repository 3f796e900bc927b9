import sys

import pytest

import uqrecon
from scripts.build_bundles import build_configs
from tests.support import ROOT, TINY, bundle_command, chest, read_json, run, save, voxels_of
from uqrecon import InputError
from uqrecon.cli import main
from uqrecon.pipeline.configs import load_config

NAMES = ("train_hyperdm", "train_audiff", "train_eudiff", "inference", "evaluate", "calibrate")
CONFIGS = {name: read_json(ROOT / "configs" / f"{name}.json") for name in NAMES}


def test_configs_and_the_page_of_settings_are_what_the_script_builds(tmp_path):
    build_configs(tmp_path)
    for path in tmp_path.rglob("*.*"):
        assert path.read_bytes() == (ROOT / path.relative_to(tmp_path)).read_bytes(), "run scripts.build_bundles"


@pytest.mark.parametrize("name", NAMES)
def test_building_the_network_reads_no_scans_and_writes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for settings in ({}, {"dataset_dir": "absent", "modality": "mri"}):
        network = load_config(name, **settings).get_parsed_content("network_def")
        assert (network.architecture.channels > 1) == bool(settings)
    assert not list(tmp_path.iterdir())


def test_the_objectives_defaults_are_the_papers():
    audiff, eudiff = CONFIGS["train_audiff"], CONFIGS["train_eudiff"]
    assert (audiff["lambda_au"], audiff["trainer"]["objective"]["perturbations"]) == (0.75, 5)
    assert (eudiff["lambda_eu"], eudiff["trainer"]["objective"]["weight_sets"]) == (0.5, 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"datset_dir": "x"}, "--datset_dir isn't a setting of this command; did you mean --dataset_dir?"),
        ({"steps": "many"}, "steps is 'many'"),
    ],
)
def test_bundle_command_line_ends_a_mistake_with_one_line(tmp_path, settings, message):
    result = run(bundle_command("train_eudiff", **settings), cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: {message}")
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset_dir": "nowhere"}, "nowhere: no such file or folder"),
        ({"checkpoint": "none.pt"}, "none.pt: no such checkpoint"),
        ({"steps": 2.5}, "steps"),
        ({"steps": True}, "steps.*needs a value"),
        ({"image_size": 100_000}, "image_size"),
        ({"views": 10**9}, "views"),
        ({"photons": -1}, "photons"),
        ({"preset": "best"}, "preset"),
        ({"device": "gpu"}, "device"),
        ({"modality": "pet"}, "modality"),
        ({"acceleration": 4}, "doesn't apply to CT"),
        ({"modality": "mri", "center_fraction": 0.3}, "line budget"),
        ({"trainer#learning_rate": "high"}, "learning_rate"),
        ({"trainer#lerning_rate": 1}, "lerning_rate"),
        ({"sampler#stepz": 1}, "isn't a setting.*stepz"),
        ({"traner#learning_rate": 1}, "isn't a setting"),
    ],
)
def test_bad_setting_is_named(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        uqrecon.train(output_dir=tmp_path, **TINY | settings)


def test_config_command_line_and_api_give_the_same_numbers(ct_run, ct_model, tmp_path):
    scan, checkpoint = save(tmp_path / "scan #1.nii.gz", chest()), ct_run / "model.pt"
    result = run(
        bundle_command("inference", input=scan.name, checkpoint=checkpoint, output_dir="2024_01", report="false"),
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert "simulated from your image; not an enhancement" in result.stdout
    assert not (tmp_path / "2024_01" / "report.html").exists()
    main(["reconstruct", str(scan), "-o", str(tmp_path / "cli"), "--checkpoint", str(checkpoint), "--preset", "fast"])
    expected = ct_model.reconstruct(chest())
    for folder in ("2024_01", "cli"):
        for kind in ("recon", "au", "eu", "halfwidth"):
            assert (
                voxels_of(tmp_path / folder / "scan #1" / f"scan #1_{kind}.nii.gz") == getattr(expected, kind)
            ).all()


def test_help_and_argument_errors_never_import_torch():
    code = "import sys, uqrecon.cli; uqrecon.cli.make_parser().format_help(); assert 'torch' not in sys.modules"
    assert run([sys.executable, "-c", code]).returncode == 0
    result = run([sys.executable, "-m", "uqrecon", "train", "--datset-dir=x"])
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_mistyped_command_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit):
        main(["reconstrut"])
    assert "maybe you meant 'reconstruct'" in capsys.readouterr().err


def test_info_says_how_things_will_be_read(ct_run, tmp_path, capsys):
    main(["info", str(save(tmp_path / "scan.nii", chest())), str(ct_run / "model.pt")])
    text = capsys.readouterr().out
    for expected in ("scan: CT", "32 × 32 × 3 voxels", "axes LPS", "eudiff for CT", "9 views, no noise, 32 pixels"):
        assert expected in text

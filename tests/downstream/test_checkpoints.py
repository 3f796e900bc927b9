import json
from pathlib import Path

import pytest
import torch
from monai.networks.nets import UNet

from tests.downstream.exports import SMALL_UNET, export
from tests.support import interrupted, weights_of
from uqrecon import InputError
from uqrecon.downstream.task import RECORD_KEY
from uqrecon.files import write_torch
from uqrecon.pipeline.configs import load_config, run_config

VERSION_1 = Path(__file__).with_name("segmenter_version_1.pt")


@pytest.fixture
def data(tmp_path):
    return export(tmp_path / "in", 4, 1, 5)


def test_format_version_1_still_opens_and_gives_its_dice(data, tmp_path):
    common = {"dataset_dir": data, "checkpoint": VERSION_1, "output_dir": tmp_path / "out"}
    with pytest.raises(InputError, match="doesn't fit network_def"):
        run_config("segment", **common)
    result = run_config("segment", **common, **{"network_def#channels": [4, 8], "network_def#strides": [2]})
    assert result["scores"]["dice"]["mean"] == pytest.approx(0.897, abs=0.02)


def test_segment_falls_back_on_the_network_that_version_1_trained_by_default():
    parser = load_config("segment")
    parser["network_def#in_channels"] = 1
    released = UNet(
        2, 1, 1, (16, 32, 64, 128), (2, 2, 2), num_res_units=2, norm="batch", act=("leakyrelu", {"negative_slope": 0.2})
    )
    assert repr(parser.get_parsed_content("network_def")()) == repr(released)


def test_network_of_ones_own_trains_and_runs_with_its_overlay(data, tmp_path):
    overlay = tmp_path / "own.json"
    own = {"_target_": "torch.nn.Conv2d", "in_channels": 3, "out_channels": 1, "kernel_size": 3, "padding": 1}
    overlay.write_text(json.dumps({"network_def": own}))
    common = {"dataset_dir": data, "setting": 3, "steps": 150, "size": 33, "batch_size": 4}
    trained = run_config("train_segmentation", [overlay], output_dir=tmp_path / "a", **common)
    applied = run_config(
        "segment", [overlay], dataset_dir=data, checkpoint=tmp_path / "a/model.pt", output_dir=tmp_path / "b"
    )
    assert applied["scores"]["dice"]["mean"] == pytest.approx(trained["scores"]["dice"]["mean"], abs=0.01)
    assert trained["scores"]["dice"]["mean"] > 0.5


@pytest.mark.parametrize(
    "change", [{"network": {"name": "TorchVisionFCModel", "arguments": {}}}, {"format_version": 3}]
)
def test_checkpoint_that_this_release_cannot_build_is_refused(data, tmp_path, change):
    stored = torch.load(VERSION_1, weights_only=True)
    stored[RECORD_KEY] |= change
    torch.save(stored, tmp_path / "model.pt")
    with pytest.raises(InputError, match="model.pt: is damaged, or from a later release"):
        run_config("segment", dataset_dir=data, checkpoint=tmp_path / "model.pt", output_dir=tmp_path / "out")


@pytest.mark.parametrize("version", [1, 2])
def test_interrupted_training_gives_the_weights_of_an_unbroken_run(data, tmp_path, monkeypatch, version):
    common = {
        "dataset_dir": data,
        "steps": 4,
        **SMALL_UNET,
        "network_def#channels": [16, 16, 16],
        "network_def#strides": [1, 2],
        "size": 35,
    }
    run_config("train_segmentation", output_dir=tmp_path / "whole", **common)
    with interrupted(monkeypatch, at=4):
        run_config("train_segmentation", output_dir=tmp_path / "broken", **common)
    state = torch.load(tmp_path / "broken/resume/task.pt")
    if version == 1:
        adam, muon = state["optimisers"]
        adam["param_groups"] = adam["param_groups"][:1]
        write_torch(tmp_path / "broken/resume/task.pt", [state["step"], state["network"], adam, muon])
    assert state["step"] == 3
    run_config("train_segmentation", output_dir=tmp_path / "broken", **common)
    whole, broken = (weights_of(tmp_path / name / "model.pt") for name in ("whole", "broken"))
    assert all(whole[key].equal(broken[key]) for key in whole.keys() - {RECORD_KEY})

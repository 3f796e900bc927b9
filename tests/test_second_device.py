"""Everything that a GPU would run, on a pretend one, where it must give the CPU's numbers."""

import numpy as np
import pytest
import torch

import uqrecon
from tests.downstream.exports import SMALL_RESNET, SMALL_UNET, export
from tests.pretend_card import QUERIES, PretendCard
from tests.support import TINY, brain, chest, save
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.configs import run_config


@pytest.fixture
def card(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("test_cuda.py uses the real card")
    for name, answer in QUERIES.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    with PretendCard() as pretend:
        yield pretend


def test_the_pretend_card_refuses_what_cuda_refuses(card):
    there = torch.ones(3, device="cuda")
    assert (there * 2)[torch.tensor([0])].device.type == "cuda"
    assert (there * 2).cpu().numpy().tolist() == [2, 2, 2]
    for slip in (lambda: there + torch.ones(3), lambda: (there * 2).numpy(), lambda: torch.ones(3)[there > 0]):
        with pytest.raises((RuntimeError, TypeError)):
            slip()


@pytest.mark.parametrize(
    ("modality", "settings"),
    [("ct", {}), ("ct", {"geometry": "fan", "views": 90, "photons": 1e5}), ("mri", {"modality": "mri", "coils": 8})],
)
@pytest.mark.parametrize("method", [None, "tv"])
def test_images_and_measurements_give_the_cpus_maps(card, tmp_path, modality, settings, method):
    image = save(tmp_path / "scan.nii.gz", {"ct": chest, "mri": brain}[modality](48))
    measurement = run_config("simulate", input=image, output_dir=tmp_path / "scan.npz", device="cuda", **settings)[0]
    for scan, own in ((image, settings), (measurement, {})):
        there, here = (
            uqrecon.load(device=device, mixed_precision=False, method=method, save_samples=1).reconstruct(scan, **own)
            for device in ("cuda", "cpu")
        )
        assert there.summary["settings"]["device"] == "cuda:0 (pretend card)"
        for kind in here.kinds:
            np.testing.assert_allclose(there.array(kind), here.array(kind), atol=0.01 * here.array(kind).max())


@pytest.mark.parametrize("modality", ["ct", "mri"])
def test_all_training_phases_calibration_and_scoring_run(card, tmp_path, modality):
    common = TINY | {"modality": modality, "device": "cuda", "batch_size": 2, "level": 0.5, "calibration_draws": 2}
    common |= {"phantoms": 8}
    first = uqrecon.train("eudiff", output_dir=tmp_path / "eu", **common | {"steps": 8})
    uqrecon.train("audiff", checkpoint=first.with_name("hyperdm.pt"), output_dir=tmp_path / "au", **common)
    for folder in ("eu", "au"):
        phases = Checkpoint.load(tmp_path / folder / "model.pt").record.phases
        assert [phase["device"] for phase in phases] == ["cuda:0 (pretend card)"] * 2
        assert "psnr" in (tmp_path / folder / "metrics.csv").read_text()


@pytest.mark.parametrize(("task", "network"), [("segmentation", SMALL_UNET), ("classification", SMALL_RESNET)])
def test_downstream_tasks_train_and_predict(card, tmp_path, task, network):
    data = export(tmp_path / "in", 10, 2, 8)
    result = run_config(
        f"train_{task}", dataset_dir=data, output_dir=tmp_path / "out", steps=2, device="cuda", **network
    )
    assert result["scores"]
    assert card.calls > 100

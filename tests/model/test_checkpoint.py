import os
import shutil

import pytest
import torch

import uqrecon
from tests.support import ROOT, chest, small_network, weights_of
from uqrecon import InputError
from uqrecon.inference.networks import build_network
from uqrecon.model.checkpoint import Checkpoint


def edited(ct_run, path, change):
    content = torch.load(ct_run / "model.pt", weights_only=True)
    change(content)
    torch.save(content, path)
    return path


def test_checkpoint_holds_what_it_is_and_rebuilds_its_network(ct_run):
    checkpoint = Checkpoint.load(ct_run / "model.pt")
    record = checkpoint.record
    assert (record.model, record.modality, record.architecture.stages, record.acquisitions[0].views) == (
        "eudiff",
        "ct",
        3,
        9,
    )
    torch.testing.assert_close(
        dict(build_network(checkpoint, "ct", "cpu", 5).state_dict()), weights_of(ct_run / "model.pt")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.pop("denoiser.log_scale"), "don't match its architecture"),
        (lambda content: content["uqrecon"]["architecture"].update(widths=[32]), "don't match its architecture"),
        (lambda content: content["denoiser.log_scale"].fill_(torch.nan), "aren't finite"),
        (lambda content: content["uqrecon"].update(format_version=99), "format version 99"),
        (lambda content: content.pop("uqrecon"), "isn't a uqrecon checkpoint"),
    ],
)
def test_mismatched_checkpoint_is_an_error(ct_run, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        uqrecon.load(edited(ct_run, tmp_path / "model.pt", change)).reconstruct(chest())


def test_truncated_checkpoint_is_named(ct_run, tmp_path):
    os.truncate(shutil.copy(ct_run / "model.pt", tmp_path / "cut.pt"), 5000)
    with pytest.raises(InputError, match="cut.pt"):
        uqrecon.load(tmp_path / "cut.pt")


def test_loading_never_runs_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"uqrecon": Trap()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="plain weights"):
        Checkpoint.load(tmp_path / "model.pt")
    assert not (tmp_path / "sprung").exists()


def test_override_that_contradicts_the_checkpoint_is_refused(ct_model):
    with pytest.raises(InputError, match="stages is set to 7"):
        ct_model.reconstruct(chest(), **{"network_def#stages": 7})
    with pytest.raises(InputError, match="holds the eudiff model"):
        ct_model.reconstruct(chest(), model="audiff")


def test_generated_factors_have_the_set_spread_and_both_parts_vary():
    network = small_network()
    base, drawn = dict(network.denoiser.named_parameters()), network.draw_weights(torch.Generator().manual_seed(0))
    for name in ("top.stages.0.body.block.first.weight", "top.residual.enter.weight"):
        assert (drawn[name] / base[name] - 1).square().mean().sqrt().item() == pytest.approx(0.1 * 2**0.5, rel=0.25)


def test_format_version_1_still_opens_and_gives_its_numbers():
    result = uqrecon.load(ROOT / "tests" / "model" / "version_1.pt").reconstruct(chest(32, 1))
    assert result.summary["metrics"]["psnr"] == pytest.approx(34.42, abs=0.1)
    assert result.halfwidth is not None

from types import SimpleNamespace

import pytest
from torch.utils.flop_counter import FlopCounterMode

from tests.downstream.exports import SMALL_RESNET, SMALL_UNET
from uqrecon.downstream import estimate
from uqrecon.downstream.plan import Variant
from uqrecon.model.plain import PlainDenoiser
from uqrecon.pipeline.configs import load_config


def test_forecast_of_plain_training_does_not_depend_on_how_many_samples_are_drawn(tmp_path, monkeypatch):
    evaluations = []

    def count(self, residual, time, condition):
        evaluations.append(len(residual))
        return 0 * residual

    monkeypatch.setattr(PlainDenoiser, "velocity", count)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=lambda: sum(evaluations)))

    def forecast(steps, trajectories):
        settings = {"phantoms": 6, "image_size": 32, "steps": steps, "weight_sets": 2, "trajectories": trajectories}
        plan = load_config("study", ["plain_unet"], output_dir=tmp_path, **settings).get_parsed_content("plan")
        return 60 * estimate.estimate(plan, [Variant("hyperdm")], 0, 0).minutes

    few, many = (forecast(2, trajectories) - forecast(1, trajectories) for trajectories in (2, 8))
    assert few == pytest.approx(many)
    assert few > 4  # a step is at least a forward and a backward pass, and a sample for the error head


@pytest.mark.parametrize("task", ["segmentation", "classification"])
def test_forecast_of_a_task_follows_its_overrides(task, monkeypatch):
    counter = FlopCounterMode(display=False)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=counter.get_total_flops))
    small = (SMALL_UNET if task == "segmentation" else SMALL_RESNET) | {"steps": 10, "batch_size": 2, "size": 32}

    def forecast(**overrides):
        with counter:
            return estimate.task_seconds(SimpleNamespace(shared={"device": "cpu"}), task, small | overrides)

    usual = forecast()
    assert forecast(steps=500, batch_size=4) == pytest.approx(100 * usual)
    assert forecast(size=64) == pytest.approx(4 * usual, rel=0.01)
    wider = {"network_def#channels": [16, 32]} if task == "segmentation" else {"network_def#widen_factor": 0.25}
    assert forecast(**wider) > 2 * usual

from types import SimpleNamespace

import pytest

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

"""Trains a task's network, and runs it."""

import hashlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from uqrecon.downstream.blueprints import NetworkDef, NetworkDefinition, build
from uqrecon.downstream.task import RECORD_KEY, Task
from uqrecon.errors import InputError
from uqrecon.files import write_json, write_torch
from uqrecon.ownership import discard
from uqrecon.pipeline.folder import claim
from uqrecon.seeds import numpy_rng, seeded
from uqrecon.training.handlers import ProgressHandler
from uqrecon.training.trainer import Step, Trainer

log = logging.getLogger(__name__)
TRAINED, SCORED = ("model.pt", "channels.json"), ("scores.json", "predictions.csv")
MUON_WIDTH = 128  # orthogonalising wider kernels would cost a CPU several times the rest of a step


class TaskObjective(nn.Module):
    gain = 1.0

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__()
        self.task, self.network, self.name = task, network, task.name

    def forward(self, images: Tensor, targets: Tensor, generator: torch.Generator) -> dict[str, Tensor]:
        return {"loss": self.task.loss(self.task.logits(self.network, images), targets.to(self.task.device))}


class TaskBatches:
    def __init__(self, task: Task) -> None:
        self.task, self.seed, self.batch_size = task, task.settings.seed, task.settings.batch_size

    def recipe(self) -> dict[str, Any]:
        return {}

    def batches(self, phase: str, steps: range, pixels: float) -> Iterator[list[Step]]:
        for step in steps:
            rng = numpy_rng(self.seed, phase, step)
            images, targets = zip(*(self.task.draw(rng) for _ in range(self.batch_size)), strict=True)
            yield [Step(torch.stack(images), torch.stack(targets), self.task.export.folder.name)]


def identity(task: Task, network: nn.Module, **more: Any) -> dict[str, Any]:
    described = repr([task.export.entries, task.export.model, network, task.stored])
    settings = task.settings.model_dump(
        include={"setting", "source", "split", "seed", "steps", "batch_size", "size", "shift"}
    )
    return {
        "task": task.name,
        **settings,
        **more,
        "data or network": hashlib.sha256(described.encode()).hexdigest()[:16],
    }


def use_weights(task: Task, network: nn.Module) -> None:
    assert task.stored is not None
    record, weights = task.stored
    if {k: v.shape for k, v in network.state_dict().items()} != {k: v.shape for k, v in weights.items()}:
        raise InputError(
            f"{task.settings.checkpoint}: doesn't fit network_def; give the overrides that it was trained with"
        )
    network.load_state_dict(weights)
    task.scaling = record.scaling


@torch.no_grad()
def predict_and_score(task: Task, network: nn.Module) -> dict[str, Any]:
    settings = task.settings
    entries = [entry for entry in task.export.entries if entry.split == settings.split]
    about = {"task": task.name, "setting": task.setting, "source": settings.source, "model": task.export.model}
    result: dict[str, Any] = about | task.predict(network.eval(), entries)
    write_json(settings.output_dir / "scores.json", result)
    task.export.cache.clear()
    for name, score in result["scores"].items():
        if score["mean"] is not None:
            spread = (
                "" if score["low"] is None else f" ({score['low']:.3f} to {score['high']:.3f}, {result['bootstrap']})"
            )
            log.info(
                "%s", f"{task.name}, setting {task.setting}, on {settings.source}: {name} {score['mean']:.3f}{spread}"
            )
    log.info("Results: %s", settings.output_dir)
    return result


def train_task(task: Task, network: NetworkDef, learning_rate: float, weight_decay: float) -> dict[str, Any]:
    """Train, unless this folder's model is already finished, and then score the test patients."""
    folder, definition = task.settings.output_dir, NetworkDefinition.of(network)
    with seeded(task.settings.seed, "task weights"):
        network = build(network)
    network.to(task.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    with claim(
        folder, identity(task, network, rates=[learning_rate, weight_decay], optimiser="Muon"), TRAINED + SCORED
    ):
        if (folder / "model.pt").exists():
            task.stored = task.read_checkpoint(folder / "model.pt")
            use_weights(task, network)
        else:
            task.scaling = task.export.fit_scaling(task.training, task.training_inputs)
            write_json(folder / "channels.json", task.scaling.model_dump())
            Trainer(
                TaskObjective(task, network),
                TaskBatches(task),
                task.settings.steps,
                learning_rate,
                learning_rate,
                weight_decay=weight_decay,
                betas=(0.9, 0.999),
                clip=math.inf,
                widest_kernel=MUON_WIDTH,
                handlers=[ProgressHandler()],
            ).fit(state := folder / "resume" / "task.pt")
            write_torch(folder / "model.pt", network.state_dict() | {RECORD_KEY: task.record(definition).model_dump()})
            discard(state)
        return predict_and_score(task, network)


def run_task(task: Task, network: NetworkDef) -> dict[str, Any]:
    """Run a trained model on another export. `network` serves only a checkpoint that doesn't hold its own."""
    assert task.stored is not None
    stored = task.stored[0].network
    network = stored.build() if stored else build(network)
    use_weights(task, network)
    with claim(task.settings.output_dir, identity(task, network), SCORED):
        return predict_and_score(task, network.to(task.device))

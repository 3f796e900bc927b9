"""Trains a task's network, and runs it."""

import hashlib
import logging
import time
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn

from uqrecon.downstream.networks import NetworkDef, NetworkDefinition, build
from uqrecon.downstream.task import RECORD_KEY, Task
from uqrecon.errors import InputError
from uqrecon.files import remove, write_json, write_torch
from uqrecon.model.checkpoint import read_torch
from uqrecon.pipeline.folder import claim
from uqrecon.seeds import numpy_rng
from uqrecon.training.handlers import ProgressHandler
from uqrecon.training.muon import Muon, is_kernel
from uqrecon.training.trainer import schedule

log = logging.getLogger(__name__)
SAVE_SECONDS = 60
MUON_WIDTH = 128  # orthogonalising wider kernels would cost a CPU several times the rest of a step


class TaskTrainer(Engine):
    """Muon for kernels and AdamW for the rest. A batch depends on the seed and step alone, so a run can resume."""

    def __init__(self, task: Task, network: nn.Module, learning_rate: float, weight_decay: float) -> None:
        super().__init__(lambda engine, step: self.step(step))
        self.task, self.network, self.name, self.learning_rate = task, network, task.name, learning_rate
        kernels = [p for p in network.parameters() if is_kernel(p) and len(p) <= MUON_WIDTH]
        others = [p for p in network.parameters() if not any(p is kernel for kernel in kernels)]
        self.optimisers = [
            torch.optim.AdamW(others, weight_decay=weight_decay, fused=True),
            Muon([{"params": kernels}], learning_rate),
        ]
        self.steps, self.path, self.saved = (
            task.settings.steps or 0,
            task.settings.output_dir / "resume" / "task.pt",
            0.0,
        )
        self.add_event_handler(Events.ITERATION_COMPLETED, self.save)
        ProgressHandler().attach(self)

    def step(self, step: int) -> float:
        task, rng = self.task, numpy_rng(self.task.settings.seed, self.name, step)
        images, targets = map(torch.stack, zip(*(task.draw(rng) for _ in range(task.settings.batch_size)), strict=True))
        loss = task.loss(task.logits(self.network, images), targets.to(task.device))
        if not loss.isfinite():
            raise InputError(f"the {self.name} loss stopped being finite at step {step + 1}; try a lower learning rate")
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.learning_rate * schedule(step, self.steps)
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()

    def save(self) -> None:
        if time.monotonic() - self.saved > SAVE_SECONDS:
            states = [optimiser.state_dict() for optimiser in self.optimisers]
            write_torch(self.path, [self.state.iteration, self.network.state_dict(), *states])
            self.saved = time.monotonic()

    def fit(self) -> None:
        start, self.saved = 0, time.monotonic()
        if self.path.exists():
            start, weights, *states = read_torch(self.path)
            self.network.load_state_dict(weights)
            for optimiser, state in zip(self.optimisers, states, strict=True):
                optimiser.load_state_dict(state)
        if start < self.steps:
            self.load_state_dict({"iteration": start, "epoch_length": self.steps, "max_epochs": 1})
            self.network.train()
            self.run(range(start, self.steps))


def identity(task: Task, network: nn.Module, **more: Any) -> dict[str, Any]:
    described = repr([task.export.entries, task.export.model, network, task.stored])
    settings = task.settings.model_dump(exclude={"dataset_dir", "output_dir", "checkpoint", "device"})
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
    remove(task.export.cache.folder)
    for name, score in result["scores"].items():
        if score["mean"] is not None:
            spread = (
                "" if score["low"] is None else f" ({score['low']:.3f} to {score['high']:.3f}, {result['bootstrap']})"
            )
            log.info(
                "%s, setting %d, on %s: %s %.3f%s",
                task.name,
                task.setting,
                settings.source,
                name,
                score["mean"],
                spread,
            )
    log.info("Results: %s", settings.output_dir)
    return result


def train_task(task: Task, network: NetworkDef, learning_rate: float, weight_decay: float) -> dict[str, Any]:
    """Train, unless this folder's model is already finished, and then score the test patients."""
    folder, definition, network = task.settings.output_dir, NetworkDefinition.of(network), build(network)
    network.to(task.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    with claim(folder, identity(task, network, rates=[learning_rate, weight_decay], optimiser="Muon")):
        if (folder / "model.pt").exists():
            task.stored = task.read_checkpoint(folder / "model.pt")
            use_weights(task, network)
        else:
            task.scaling = task.export.fit_scaling(task.training, task.training_inputs)
            write_json(folder / "channels.json", task.scaling.model_dump())
            TaskTrainer(task, network, learning_rate, weight_decay).fit()
            write_torch(folder / "model.pt", network.state_dict() | {RECORD_KEY: task.record(definition).model_dump()})
            remove(folder / "resume")
        return predict_and_score(task, network)


def run_task(task: Task, network: NetworkDef) -> dict[str, Any]:
    """Run a trained model on another export. `network` serves only a checkpoint that doesn't hold its own."""
    assert task.stored is not None
    stored = task.stored[0].network
    network = stored.build() if stored else build(network)
    use_weights(task, network)
    with claim(task.settings.output_dir, identity(task, network)):
        return predict_and_score(task, network.to(task.device))

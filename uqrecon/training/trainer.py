"""The engine that runs one phase of training, for any network and objective."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from ignite.engine import Engine, Events
from pydantic import ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from uqrecon import ranks
from uqrecon.devices import full_precision
from uqrecon.errors import InputError, enough_memory
from uqrecon.files import write_torch
from uqrecon.model.checkpoint import read_torch
from uqrecon.model.network import HyperDM
from uqrecon.seeds import seeded, torch_rng
from uqrecon.training.muon import Muon, is_kernel
from uqrecon.user_code import name_of

log = logging.getLogger(__name__)
WARM_UP = 30
SAVE_SECONDS = 10
STEP_BYTES = 9e9  # of activations at once. It suits a 16 GB card, and is fixed so that every card learns the same


@dataclass(frozen=True)
class Step:
    """A batch, or a `share` of one: what an objective is called with. `source` names the data in an error."""

    inputs: Any
    targets: Any
    source: str
    share: float = 1.0


@runtime_checkable
class Batches(Protocol):
    """A batch depends on the seed, phase and step alone, so a run can resume."""

    seed: int
    batch_size: int

    def batches(self, phase: str, steps: range, pixels: float) -> Iterable[list[Step]]:
        """Each step's batch, in parts of at most `pixels` where it can be split. Step −1 is the largest."""

    def recipe(self) -> dict[str, Any]: ...


def schedule(step: int, steps: int) -> float:
    """Linear warm-up, then linear decay over the second half."""
    return min(1, (step + 1) / WARM_UP) * min(1, 2 * (1 - step / steps))


class Trainer(Engine):
    """One iteration is one step. `state.output` holds the objective's terms.

    Args:
        objective: A module with a `name`, a `network` and a `gain` for its gradient. It returns named terms, of which
            `loss` and any `error_head` are minimised.
        learning_rate: AdamW's, for biases, the hypernetwork and other small parameters.
        kernel_learning_rate: Muon's, for convolution kernels of up to `widest_kernel` channels.
        scale_learning_rate: For the logarithms of the weight spread and of s, which have orders of magnitude to travel.
        freeze_base: Train only the hypernetwork's generated factors and the error head.
        clip: The largest norm of the gradient.
    """

    @validate_call(config=ConfigDict(arbitrary_types_allowed=True))
    def __init__(
        self,
        objective: Any,
        data: Batches,
        steps: PositiveInt,
        learning_rate: PositiveFloat,
        kernel_learning_rate: PositiveFloat,
        scale_learning_rate: NonNegativeFloat = 0.0,
        freeze_base: bool = False,
        weight_decay: NonNegativeFloat = 0.0,
        betas: tuple[float, float] = (0.9, 0.99),
        clip: PositiveFloat = 1.0,
        widest_kernel: float = math.inf,
        handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(lambda engine, batch: self.step(batch))
        self.objective, self.saved = objective, 0.0
        self.network: nn.Module = self.objective.network
        self.name, self.data, self.steps, self.freeze_base = self.objective.name, data, steps, freeze_base
        self.rates = learning_rate, scale_learning_rate, kernel_learning_rate
        self.weight_decay, self.betas, self.clip, self.widest_kernel = weight_decay, betas, clip, widest_kernel
        self.history: list[dict[str, float]] = []
        self.start, self.device = 0, next(self.network.parameters()).device
        for handler in handlers:
            handler.attach(self)

    def recipe(self) -> dict[str, Any]:
        """Everything but the step count and the data that decides what this phase learns."""
        usual = {name: argument.default for name, argument in signature(type(self.objective)).parameters.items()}
        plain = {key: value for key, value in vars(self.objective).items() if type(value) in (bool, int, float, str)}
        settings = {key: value for key, value in plain.items() if key != "training" and value != usual.get(key)}
        if not name_of(self.objective).startswith("uqrecon."):
            settings["objective"] = name_of(self.objective)
        if (self.weight_decay, self.betas, self.clip, self.widest_kernel) != (0, (0.9, 0.99), 1, math.inf):
            settings["optimiser"] = repr((self.weight_decay, self.betas, self.clip, self.widest_kernel))
        return settings | {"rates": list(self.rates), "freeze_base": self.freeze_base, "batch": self.data.batch_size}

    def prepare(self) -> None:
        network = self.network.train()
        self.parts = [list(network.parameters())]
        if isinstance(network, HyperDM):
            self.parts = network.trained_parts(self.freeze_base, self.objective.learns_spread)
        trained = [p for p in network.parameters() if p.requires_grad]
        kernels = [p for p in trained if is_kernel(p) and len(p) <= self.widest_kernel]
        scales = [p for p in trained if p.ndim == 0]
        others = [p for p in trained if not any(p is q for q in kernels + scales)]
        # A short memory lets the scales keep their pace while their gradients shrink with them.
        groups: list[dict[str, Any]] = [{"params": others}, {"params": scales, "betas": (0.8, 0.8), "eps": 1e-12}]
        adam = torch.optim.AdamW(groups, betas=self.betas, weight_decay=self.weight_decay, fused=True)
        self.optimisers = [adam, Muon([{"params": kernels}], 0.0)]
        self.wrapped: nn.Module = self.objective
        if ranks.count() > 1:
            self.wrapped = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def pixels_at_once(self) -> float:
        if not isinstance(self.network, HyperDM):
            return math.inf
        shape, passes = self.network.architecture, 1 + getattr(self.objective, "perturbations", 0)
        return STEP_BYTES / (passes * 1.8 * shape.stages * sum(shape.widths))  # about 1.8 bytes a pixel and feature

    def accumulate(self, objective: nn.Module, parts: list[Step], step: int) -> dict[str, float]:
        """The whole batch's gradient and terms. Ranks exchange gradients only after the last part."""
        key, totals = (self.data.seed, self.name, step, ranks.rank()), defaultdict[str, float](float)
        generator = torch_rng(*key)
        with enough_memory(f"{self.name}, on {parts[0].source}"), full_precision(self.device), seeded(*key, "dropout"):
            for part in parts:
                waits = isinstance(objective, DistributedDataParallel) and part is not parts[-1]
                with objective.no_sync() if waits else nullcontext():  # type: ignore[operator]
                    terms = objective(part.inputs, part.targets, generator)
                    (part.share * (self.objective.gain * terms["loss"] + terms.get("error_head", 0))).backward()
                for name, value in terms.items():
                    totals[name] += part.share * value.item()
        return dict(totals)

    def rehearse(self) -> None:
        """Try the largest batch and learn nothing from it, so that a phase that can't run fails now, not hours in."""
        self.network.eval()
        for parts in self.data.batches(self.name, range(-1, 0), self.pixels_at_once()):
            self.accumulate(self.objective, parts, -1)
        self.network.zero_grad()

    def step(self, parts: list[Step]) -> dict[str, float]:
        step = self.state.iteration - 1
        terms = self.accumulate(self.wrapped, parts, step)
        if not all(nn.utils.clip_grad_norm_(part, self.clip, foreach=True).isfinite() for part in self.parts):
            raise InputError(
                f"the {self.name} loss stopped being finite at step {step + 1}, on {parts[0].source}. "
                "The last good state is kept; try a lower learning rate in a new output_dir"
            )
        groups = [group for optimiser in self.optimisers for group in optimiser.param_groups]
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate * schedule(step, self.steps)
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return terms

    def save(self, path: Path, after: int | None) -> None:
        """The step count fixes the schedule, the data position and every random draw."""
        step = self.state.iteration
        if ranks.is_main() and (step in (1, self.steps) or time.monotonic() - self.saved > SAVE_SECONDS):
            states = {"network": self.network.state_dict(), "optimisers": [o.state_dict() for o in self.optimisers]}
            write_torch(path, states | {"step": step, "history": self.history, "after": after})
            self.saved = time.monotonic()

    def restore(self, path: Path, after: int | None) -> None:
        snapshot = read_torch(path)
        if isinstance(snapshot, list):  # a downstream task's, in format version 1
            step, network, adam, muon = snapshot
            adam["param_groups"] += self.optimisers[0].state_dict()["param_groups"][1:]
            snapshot = {"step": step, "network": network, "optimisers": [adam, muon], "history": [], "after": None}
        if snapshot["after"] != after:
            return
        if snapshot["step"] > self.steps:
            raise InputError(f"{path}: has already trained {snapshot['step']} steps; fewer need a new output_dir")
        log.info("Resuming %s from step %d of %d.", self.name, snapshot["step"], self.steps)
        self.start, self.history = snapshot["step"], snapshot["history"]
        self.network.load_state_dict(snapshot["network"])
        for optimiser, state in zip(self.optimisers, snapshot["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    def fit(self, path: Path | None = None, after: int | None = None) -> None:
        """Go on from the state at `path`, unless the phase before has gone past the `after` steps that it built on."""
        self.prepare()
        self.saved = time.monotonic()
        if path is not None:
            if path.exists():
                self.restore(path, after)
            self.add_event_handler(Events.ITERATION_COMPLETED, lambda: self.save(path, after))
        ranks.barrier()
        if self.start < self.steps:
            self.load_state_dict({"iteration": self.start, "epoch_length": self.steps, "max_epochs": 1})
            self.run(self.data.batches(self.name, range(self.start, self.steps), self.pixels_at_once()))
        self.network.eval()
        del self.wrapped  # its hooks would otherwise fire in the next phase

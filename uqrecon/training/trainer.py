"""The engine that runs one phase."""

from collections.abc import Callable, Sequence
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Engine
from pydantic import ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt, validate_call
from torch import nn

from uqrecon.data.transforms import Batch
from uqrecon.errors import InputError
from uqrecon.seeds import torch_rng
from uqrecon.training.muon import Muon, is_kernel
from uqrecon.training.objectives import Objective
from uqrecon.training.slices import TrainingSlices

WARM_UP = 30


def schedule(step: int, steps: int) -> float:
    """Linear warm-up, then linear decay over the second half."""
    return min(1, (step + 1) / WARM_UP) * min(1, 2 * (1 - step / steps))


class Trainer(Engine):
    """One iteration is one step. `state.output` holds the objective's terms.

    Args:
        learning_rate: AdamW's, for biases, the hypernetwork and other small parameters.
        kernel_learning_rate: Muon's, for convolution kernels.
        scale_learning_rate: For the logarithms of the weight spread and of s, which have orders of magnitude to travel.
        freeze_base: Train only the hypernetwork's generated factors and the error head.
    """

    @validate_call(config=ConfigDict(arbitrary_types_allowed=True))
    def __init__(
        self,
        objective: Objective,
        data: TrainingSlices,
        measure: Callable[[Batch], Batch],
        steps: PositiveInt,
        learning_rate: PositiveFloat,
        kernel_learning_rate: PositiveFloat,
        scale_learning_rate: NonNegativeFloat = 0.0,
        freeze_base: bool = False,
        handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(lambda engine, batch: self.step(batch))
        self.objective, self.network, self.name = objective, objective.network, objective.name
        self.data, self.measure, self.steps, self.freeze_base = data, measure, steps, freeze_base
        self.rates = learning_rate, scale_learning_rate, kernel_learning_rate
        self.history: list[dict[str, float]] = []
        self.start = 0
        for handler in handlers:
            handler.attach(self)

    def recipe(self) -> dict[str, Any]:
        """Everything but the step count that decides what this phase learns."""
        settings = {key: value for key, value in vars(self.objective).items() if type(value) in (int, float)}
        return settings | {"rates": list(self.rates), "freeze_base": self.freeze_base, "batch": self.data.batch_size}

    def prepare(self) -> None:
        network = self.network
        network.requires_grad_(True)
        network.denoiser.requires_grad_(not self.freeze_base)
        network.hypernetwork.log_spread.requires_grad_(self.objective.learns_spread)
        trained = [p for p in network.parameters() if p.requires_grad]
        kernels = [p for p in trained if is_kernel(p)]
        scales = [p for p in trained if p.ndim == 0]
        others = [p for p in trained if not any(p is q for q in kernels + scales)]
        # A short memory lets the scales keep their pace while their gradients shrink with them.
        groups: list[dict[str, Any]] = [{"params": others}, {"params": scales, "betas": (0.8, 0.8), "eps": 1e-12}]
        self.optimisers = [torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0, fused=True), Muon(kernels, 0.0)]
        self.parts = [
            [*network.denoiser.parameters(), *network.hypernetwork.parameters()],
            [*network.error_head.parameters()],
        ]
        self.wrapped: nn.Module = self.objective
        if idist.get_world_size() > 1:
            self.wrapped = idist.auto_model(self.objective, find_unused_parameters=True)

    def step(self, batch: Batch) -> dict[str, float]:
        step, sample = self.state.iteration - 1, self.measure(batch)["sample"]
        terms = self.wrapped(
            sample.measurement, sample.truth, torch_rng(self.data.seed, self.name, step, idist.get_rank())
        )
        (self.objective.gain * terms["loss"] + terms["error_head"]).backward()
        # Clipped apart, so that the error head's gradient can't scale the objective's.
        if not all(nn.utils.clip_grad_norm_(part, 1.0, foreach=True).isfinite() for part in self.parts):
            raise InputError(
                f"the {self.name} loss stopped being finite at step {step + 1}, on {batch['scan'].path.name}. "
                "The last good state is kept; try a lower learning rate in a new output_dir"
            )
        groups = [group for optimiser in self.optimisers for group in optimiser.param_groups]
        for group, rate in zip(groups, self.rates, strict=True):
            group["lr"] = rate * schedule(step, self.steps)
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return {name: value.item() for name, value in terms.items()}

    def snapshot(self) -> dict[str, Any]:
        """The step count fixes the schedule, the data position and every random draw."""
        return {
            "step": self.state.iteration,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "history": self.history,
        }

    def fit(self, snapshot: dict[str, Any] | None = None) -> None:
        self.prepare()
        if snapshot is not None:
            self.start, self.history = snapshot["step"], snapshot["history"]
            self.network.load_state_dict(snapshot["network"])
            for optimiser, state in zip(self.optimisers, snapshot["optimisers"], strict=True):
                optimiser.load_state_dict(state)
        if self.start < self.steps:
            self.load_state_dict({"iteration": self.start, "epoch_length": self.steps, "max_epochs": 1})
            self.run(self.data.batches(self.name, range(self.start, self.steps)))
        del self.wrapped  # its hooks would otherwise fire in the next phase

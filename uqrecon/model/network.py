"""HyperDM: a denoiser, the hypernetwork that generates its weights, and an error head."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from uqrecon.model.architecture import Architecture
from uqrecon.model.denoiser import Condition, Denoiser, Encoding
from uqrecon.model.diffusion import sample
from uqrecon.model.error_head import ErrorHead
from uqrecon.model.hypernetwork import LATENT, Hypernetwork, Weights
from uqrecon.model.layers import unfold
from uqrecon.model.split import SplitDenoiser
from uqrecon.seeds import seeded

PRESETS = {"fast": (4, 8), "paper": (10, 100)}


@dataclass(frozen=True)
class Sampling:
    """M weight sets, N trajectories for each, and the sampler's step count."""

    weight_sets: int
    trajectories: int
    steps: int

    def at_most_fast(self) -> Sampling:
        """What validation and calibration use. More samples only lower the error, so their findings carry over."""
        weight_sets, trajectories = PRESETS["fast"]
        return Sampling(min(self.weight_sets, weight_sets), min(self.trajectories, trajectories), self.steps)


def plain_denoiser(architecture: Architecture) -> Denoiser:
    from uqrecon.model.plain import PlainDenoiser  # it takes MONAI, which is slow to import

    return PlainDenoiser(architecture.widths)


type DenoiserKind = Callable[[Architecture], Denoiser]
DENOISERS: dict[str, DenoiserKind] = {"split": SplitDenoiser, "plain": plain_denoiser}


class HyperDM(nn.Module):
    def __init__(self, architecture: Architecture, seed: int = 0, denoiser: DenoiserKind | None = None) -> None:
        super().__init__()
        self.architecture = a = architecture
        with seeded(seed, "initial weights"):
            self.denoiser = (denoiser or DENOISERS[a.denoiser])(a)
            self.hypernetwork = Hypernetwork(self.denoiser.varied(), a.spread)
            self.error_head = ErrorHead(self.denoiser.feature_channels, a.error_widths)
        self.prefix = next(name for name, part in self.denoiser.named_children() if part is self.denoiser.varied())
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.hypernetwork.log_spread.device

    def trained_parts(self, freeze_base: bool, learns_spread: bool) -> list[list[nn.Parameter]]:
        """Choose what is trained. The parts' gradients are clipped apart, so the error head's can't scale the rest."""
        self.requires_grad_(True)
        self.denoiser.requires_grad_(not freeze_base)
        self.hypernetwork.log_spread.requires_grad_(learns_spread)
        return [[*self.denoiser.parameters(), *self.hypernetwork.parameters()], [*self.error_head.parameters()]]

    def draw_weights(self, generator: torch.Generator) -> Weights:
        """θ(z) for a fresh z."""
        z = torch.randn(LATENT, generator=generator).to(self.device)
        generated = self.hypernetwork(z, self.denoiser.varied())
        return dict(self.denoiser.named_parameters()) | {f"{self.prefix}.{k}": v for k, v in generated.items()}

    def using[T](self, weights: Weights, task: Callable[[], T]) -> T:
        """Run a task with the denoiser's weights replaced by a weight set."""
        return functional_call(self.denoiser, weights, (task,), tie_weights=False, strict=True)

    def draw_noise(self, count: int, shape: torch.Size, generator: torch.Generator) -> Tensor:
        """`count` draws of x_T for images of this shape, folded as the denoiser keeps them."""
        folding = self.denoiser.folding
        height, width = (-(-side // 8) * 8 // folding for side in shape[-2:])
        return torch.randn(count, height, width, folding**2, generator=generator).to(self.device).permute(0, 3, 1, 2)

    def residuals(self, condition: Condition, noise: Tensor, steps: int) -> Tensor:
        """Finished, still folded residuals. Call it inside `using`."""
        return sample(partial(self.denoiser.velocity, condition=condition), noise, steps)

    def images(self, condition: Condition, residuals: Tensor) -> Tensor:
        return condition.mean + condition.scale * unfold(residuals, self.denoiser.folding, condition.mean.shape)

    def finished_sample(self, weights: Weights, encoding: Encoding, noise: Tensor, steps: int) -> Tensor:
        """x̂ = f(θ, x_T, y), differentiable through the whole sampler."""

        def task() -> Tensor:
            condition = self.denoiser.condition(encoding)
            return self.images(condition, self.residuals(condition, noise, steps))

        return self.using(weights, task)

    def log_error(self, encoding: Encoding, image: Tensor) -> Tensor:
        return self.error_head(encoding, image, self.denoiser.mixed_precision)

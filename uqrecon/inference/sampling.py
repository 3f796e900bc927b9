"""Inference: M weight sets × N trajectories, reduced to maps as they are drawn."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from tqdm import tqdm

from uqrecon.model.denoiser import Condition, Encoding
from uqrecon.model.hypernetwork import Weights
from uqrecon.model.layers import has_bfloat16, unfold
from uqrecon.model.network import HyperDM, Sampling
from uqrecon.physics.measurement import Measurement
from uqrecon.seeds import Key, torch_rng
from uqrecon.uncertainty.decomposition import Decomposition, Moments

CHUNK_PIXELS = {"cpu": 2**20, "cuda": 2**25}  # trajectories × pixels at once: what the cache, or the card, holds
KEPT_NOISE_PIXELS = 2**25
FEW_STEPS = 4  # up to here, rounding each step's result to bfloat16 changes AU and EU by about 0.1%
LONG_SLICE_PIXELS = 2**21  # so large a slice shows its progress at once, and a smaller one after some seconds


@dataclass(frozen=True)
class Reconstruction:
    """(batch, 1, height, width) on the network's scale. `samples` has one channel for each that was asked for."""

    mean: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    predicted_error: Tensor
    samples: Tensor
    state: Tensor


class Noise:
    """A slice's x_T, in antithetic pairs and in chunks. Every weight set gets the same, or EU would gain AU / N."""

    def __init__(self, network: HyperDM, shape: torch.Size, key: Key, sampling: Sampling) -> None:
        self.network, self.shape, self.key, self.count = network, shape, key, sampling.trajectories
        denoiser = network.denoiser
        reduced = denoiser.predicts_mean and denoiser.mixed_precision and has_bfloat16(network.device)
        self.dtype = torch.bfloat16 if reduced and sampling.steps <= FEW_STEPS else torch.float32
        pixels = shape[-2] * shape[-1] * (1 if denoiser.predicts_mean else 16)
        self.step = max(2, CHUNK_PIXELS[network.device.type] // pixels // 2 * 2)
        self.kept = list(self.draw()) if self.count * shape.numel() <= KEPT_NOISE_PIXELS else None

    def draw(self) -> Iterable[Tensor]:
        for first in range(0, self.count, self.step):
            pairs = range(first, min(first + self.step, self.count), 2)
            halves = (self.network.draw_noise(1, self.shape, torch_rng(*self.key, "x_T", pair)) for pair in pairs)
            yield torch.cat([sign * half for half in halves for sign in (1, -1)])[: self.count - first].to(self.dtype)

    def chunks(self) -> Iterable[Tensor]:
        return self.kept or self.draw()


def weight_sets(network: HyperDM, seed: int, count: int) -> Iterable[Weights]:
    """They depend on the seed alone, and serve every slice."""
    return (network.draw_weights(torch_rng(seed, "weight set", index)) for index in range(count))


@torch.no_grad()
def reconstruct(
    network: HyperDM, measurement: Measurement, keys: Sequence[Key], sampling: Sampling, seed: int, samples: int = 0
) -> Reconstruction:
    delay = 0 if math.prod(measurement.shape or ()) >= LONG_SLICE_PIXELS else 5
    progress = tqdm(desc="slice", total=1 + sampling.weight_sets, delay=delay, mininterval=2, leave=False)
    encoding = network.denoiser.encode(measurement)
    progress.update()
    shape = encoding.state[:, :1].shape
    noises = [Noise(network, shape, key, sampling) for key in keys]
    kept = encoding.state.new_empty(len(keys), samples, *shape[-2:])
    decomposition = Decomposition()
    for index, weights in enumerate(weight_sets(network, seed, sampling.weight_sets)):
        # Saved samples go through the trajectories and the weight sets together, so that a few are already varied.
        wanted = {
            n: slot
            for slot in range(samples)
            if ((n := slot % sampling.trajectories) + slot // sampling.trajectories) % sampling.weight_sets == index
        }
        task = partial(one_weight_set, network, encoding, noises, sampling.steps, wanted, kept)
        decomposition.add(*network.using(weights, task))
        progress.update()
    progress.close()
    mean = decomposition.mean.float()
    if measurement.physics.magnitude:
        mean, kept = mean.clamp(min=0), kept.clamp(min=0)
    return Reconstruction(
        mean,
        decomposition.aleatoric.float(),
        decomposition.epistemic.float(),
        network.log_error(encoding, mean).exp(),
        kept,
        measurement.physics.lift(mean, encoding.state),
    )


def one_weight_set(
    network: HyperDM, encoding: Encoding, noises: list[Noise], steps: int, wanted: dict[int, int], kept: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and variance over trajectories, in float64. Taken of the residual, they survive a tiny s."""
    condition: Condition = network.denoiser.condition(encoding)
    moments = [Moments() for _ in noises]
    for index, (noise, running) in enumerate(zip(noises, moments, strict=True)):
        own = condition[index : index + 1]
        for chunk in noise.chunks():
            residuals = network.residuals(own, chunk, steps).float()
            for offset in range(len(chunk)):
                if (slot := wanted.get(running.count + offset)) is not None:
                    kept[index, slot] = network.images(own, residuals[offset : offset + 1])[0, 0]
            running.add(residuals.permute(0, 2, 3, 1))
    mean, variance = (
        unfold(torch.stack(parts).permute(0, 3, 1, 2), network.denoiser.folding, condition.mean.shape)
        for parts in ([m.mean for m in moments], [m.variance for m in moments])
    )
    scale = condition.scale.double()
    return torch.addcmul(condition.mean.double(), scale, mean), scale.square_().mul_(variance)

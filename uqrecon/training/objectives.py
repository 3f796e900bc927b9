"""The three training objectives. Each runs inside `forward`, so that DistributedDataParallel can wrap it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uqrecon.model.denoiser import Encoding
from uqrecon.model.diffusion import LAST_ANGLE, timestep
from uqrecon.model.error_head import quantile_loss
from uqrecon.model.layers import fold
from uqrecon.model.network import HyperDM
from uqrecon.physics.measurement import Measurement

type Terms = dict[str, Tensor]
RMSE_FLOOR = 1e-3  # below this an image is as good as perfect, and its logarithm shouldn't dominate


def perturbation_variance(reconstructions: Tensor) -> Tensor:
    """Mean population variance over perturbed measurements, which are the first axis."""
    return (reconstructions - reconstructions.mean(0)).square().mean()


def weight_consistency(reconstructions: Tensor) -> Tensor:
    """Mean absolute difference over all pairs of weight draws.

    Args:
        reconstructions: (draws, batch, channels, height, width). All start from the same noise,
            so that only the weights differ.
    """
    first, second = torch.triu_indices(len(reconstructions), len(reconstructions), 1)
    return (reconstructions[first] - reconstructions[second]).abs().mean()


class Objective(nn.Module):
    """Returns named terms. `loss` is the objective; `error_head` trains the error head and nothing else."""

    name: str
    learns_spread = True
    gain = 100.0  # brings the gradient to the size that clipping expects

    def __init__(self, network: HyperDM) -> None:
        super().__init__()
        self.network = network

    def error_term(self, encoding: Encoding, image: Tensor, truth: Tensor) -> Tensor:
        return quantile_loss(self.network.log_error(encoding, image.detach()), truth - image)


class HyperDMObjective(Objective):
    """The denoising loss with a fresh z, and the losses that fit the split denoiser's μ and s.

    If `logarithmic`, μ is fitted by the RMSE's logarithm, so that easy and hard measurements weigh alike.
    """

    name = "hyperdm"
    learns_spread = False  # left free, it shrinks until EU means nothing
    gain = 1.0

    def __init__(self, network: HyperDM, logarithmic: bool = False) -> None:
        super().__init__(network)
        self.logarithmic = logarithmic

    def forward(self, measurement: Measurement, truth: Tensor, generator: torch.Generator) -> Terms:
        network, denoiser = self.network, self.network.denoiser
        encoding = denoiser.encode(measurement)
        angles = LAST_ANGLE * torch.rand(len(truth), generator=generator)
        noise = network.draw_noise(len(truth), truth.shape, generator)

        def terms() -> Terms:
            condition = denoiser.condition(encoding, exact=False)
            error = truth - condition.mean
            clean = fold((error / condition.scale).detach().clamp(-6, 6), denoiser.folding)
            cos, sin = (part(angles).to(truth).view(-1, 1, 1, 1) for part in (torch.cos, torch.sin))
            velocity = denoiser.velocity(cos * clean + sin * noise, timestep(angles.numpy(), truth.device), condition)
            denoising = F.mse_loss(velocity.float(), cos * noise - sin * clean)
            if not denoiser.predicts_mean:
                with torch.no_grad():
                    image = network.images(condition, network.residuals(condition, noise, 1))
                return {"loss": denoising, "error_head": self.error_term(encoding, image, truth)}
            rmse = (error.square().mean((1, 2, 3)) + 1e-12).sqrt()
            nll = (condition.scale.log() + (error.detach().square() + 1e-8) / (2 * condition.scale.square())).mean()
            fit = torch.log1p(rmse / RMSE_FLOOR).mean() if self.logarithmic else 100 * rmse.mean()
            return {
                "loss": fit + 0.05 * nll + 0.2 * denoising,
                "rmse": rmse.mean(),
                "denoising": denoising,
                "error_head": self.error_term(encoding, condition.mean, truth),
            }

        return network.using(network.draw_weights(generator), terms)


class AUDiffObjective(Objective):
    """mean|x̂ − x| + λ·Var_i[x̂_i], where x̂_i is from y + ε_i, under one θ and one x_T.

    `sigma` is ε's standard deviation as a fraction of the measurement's. One term is linear in the image and the
    other quadratic, so the image's scale sets their balance: the objective is taken of images that run from 0 to
    `image_range`, and divided by it. At 1, the variance is too small to matter.
    """

    name = "audiff"

    def __init__(
        self,
        network: HyperDM,
        weight: float,
        sigma: float,
        perturbations: int,
        sampler_steps: int,
        image_range: float = 1.0,
    ) -> None:
        super().__init__(network)
        self.image_range = image_range
        self.weight, self.sigma, self.perturbations, self.sampler_steps = weight, sigma, perturbations, sampler_steps

    def forward(self, measurement: Measurement, truth: Tensor, generator: torch.Generator) -> Terms:
        network = self.network
        weights = network.draw_weights(generator)
        noise = network.draw_noise(len(truth), truth.shape, generator)
        encoding = network.denoiser.encode(measurement)
        image = network.finished_sample(weights, encoding, noise, self.sampler_steps)
        terms = {"l1": F.l1_loss(image, truth), "error_head": self.error_term(encoding, image, truth)}
        if self.weight == 0:
            return terms | {"loss": terms["l1"]}
        perturbed = network.denoiser.encode(measurement.with_noise(self.sigma, self.perturbations, generator))
        images = network.finished_sample(
            weights, perturbed, torch.cat([noise] * self.perturbations), self.sampler_steps
        )
        variance = perturbation_variance(images.unflatten(0, (self.perturbations, -1)))
        return terms | {"loss": terms["l1"] + self.weight * self.image_range * variance, "variance": variance}


class EUDiffObjective(Objective):
    """mean|x̄ − x| + λ·mean over pairs of |x̂_i − x̂_j|, where x̂_m is from θ(z_m), under one y and one x_T."""

    name = "eudiff"

    def __init__(self, network: HyperDM, weight: float, weight_sets: int, sampler_steps: int) -> None:
        super().__init__(network)
        self.weight, self.weight_sets, self.sampler_steps = weight, weight_sets, sampler_steps

    def forward(self, measurement: Measurement, truth: Tensor, generator: torch.Generator) -> Terms:
        network = self.network
        draws = [network.draw_weights(generator) for _ in range(self.weight_sets)]
        noise = network.draw_noise(len(truth), truth.shape, generator)
        encoding = network.denoiser.encode(measurement)
        images = torch.stack([network.finished_sample(draw, encoding, noise, self.sampler_steps) for draw in draws])
        image = images.mean(0)
        l1, consistency = F.l1_loss(image, truth), weight_consistency(images)
        return {
            "loss": l1 + self.weight * consistency,
            "l1": l1,
            "consistency": consistency,
            "error_head": self.error_term(encoding, image, truth),
        }

"""The split denoiser: an unrolled encoder that knows the physics, then a small diffusion of what it missed."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uqrecon.model.architecture import Architecture
from uqrecon.model.denoiser import Condition, Denoiser, Encoding
from uqrecon.model.layers import Block, UNet, conv, fold, reduced_precision, unfold
from uqrecon.physics.measurement import DESCRIPTORS, Measurement
from uqrecon.physics.solvers import least_squares

CORRECTION = 0.03  # a unit output of a network moves the 0…1 image by this much


class Bound(nn.Module):
    """Sizes a correction to the noise and the sparsity, and keeps it under a limit.

    A data step never grows an error, so with this the state can move only so far in a stage, whatever the weights.
    """

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit, self.adapt = limit, nn.Parameter(torch.zeros(DESCRIPTORS + 1))

    def forward(self, correction: Tensor, descriptor: Tensor) -> Tensor:
        gain = (self.adapt[0] + descriptor @ self.adapt[1:]).exp().view(-1, 1, 1, 1)
        return self.limit * torch.tanh(gain / self.limit * correction)


class Finish(nn.Module):
    """Shows the features the image itself, which holds what the state can't: in MRI, every coil's own noise."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.block = conv(8, width), Block(width)

    def forward(self, encoding: Encoding, image: Tensor, mixed_precision: bool) -> Tensor:
        extra = image - (encoding.state.square().sum(1, keepdim=True) + 1e-12).sqrt()
        seen = fold(torch.cat([torch.asinh(30 * image) - 2, torch.asinh(100 * extra)], 1), 2)
        with reduced_precision(image.device, mixed_precision):
            features = self.enter(seen)
            return self.block(features + encoding.features.to(features))


class Stage(nn.Module):
    """A data step x += η·AᵀW(y − Ax), then a learned correction. Both adapt to the noise and the sparsity."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        channels, widths = architecture.channels, architecture.widths
        self.enter, self.body = conv(8 * channels, widths[0]), UNet(widths)
        self.leave = conv(widths[0], 4 * channels, 1, gain=0.1)
        self.adapt = nn.Parameter(torch.zeros(DESCRIPTORS + 1, 2 + widths[0]))
        self.bound = Bound(architecture.correction_limit) if architecture.correction_limit else None

    def forward(self, encoding: Encoding, mixed_precision: bool) -> Encoding:
        adapted = (self.adapt[0] + encoding.descriptor @ self.adapt[1:])[..., None, None]
        state = encoding.state + 2 * torch.sigmoid(4 * adapted[:, :1]) * encoding.step
        seen = fold(torch.cat([8 * (state - 0.2), 100 * adapted[:, 1:2].exp() * encoding.step], 1), 2)
        with reduced_precision(state.device, mixed_precision):
            features = self.enter(seen)
            features = self.body(features + encoding.features.to(features) + adapted[:, 2:].to(features))
            correction = self.leave(features)
        correction = CORRECTION * unfold(correction.float(), 2, state.shape)
        if self.bound is not None:
            correction = self.bound(correction, encoding.descriptor)
        state = encoding.measurement.physics.constrain(state + correction)
        return replace(encoding, state=state, step=encoding.measurement.data_step(state), features=features)


def time_embedding(time: Tensor) -> Tensor:
    """(batch, 32): the cosines and sines of Ho et al. (2020)."""
    frequencies = torch.exp(-math.log(10000) * torch.arange(16, dtype=torch.float32, device=time.device) / 16)
    angles = time[:, None].float() * frequencies
    return torch.cat([angles.cos(), angles.sin()], 1)


class ResidualUNet(nn.Module):
    """The time-conditioned U-Net, at quarter resolution. It runs M·N·steps times a slice, so it is tiny."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 2 * width))
        self.enter, self.leave = conv(16, width), conv(width, 16, gain=0.1)
        self.down, self.up = conv(width, 2 * width, 2), nn.ConvTranspose2d(2 * width, width, 2, 2)

    def forward(self, residual: Tensor, time: Tensor, features: Tensor) -> Tensor:
        gain, shift = self.time(time_embedding(time))[..., None, None].chunk(2, 1)
        hidden = self.enter(residual)
        gate = torch.tanh(features.to(hidden) + gain)
        hidden = torch.addcmul(self.up(F.relu(self.down(hidden + (gate + shift)))), hidden, gate)
        return self.leave(hidden)


class VariedPart(nn.Module):
    """The last stages and data step, the heads for μ and s, and the residual U-Net."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths, residual_width = architecture.widths, architecture.residual_width
        self.stages = nn.ModuleList(Stage(architecture) for _ in range(architecture.varied_stages))
        self.adapt = nn.Parameter(torch.zeros(DESCRIPTORS + 1))
        self.finish = Finish(widths[0]) if architecture.finishing else None
        self.bound = Bound(architecture.correction_limit) if architecture.correction_limit else None
        self.head = conv(widths[0], 8, gain=0.1)
        self.summary = conv(widths[0], residual_width, 2)
        self.residual = ResidualUNet(residual_width)


class SplitDenoiser(Denoiser):
    """The first stages are shared by all weight sets: they run once, and their rounding can't pass for EU."""

    folding = 4
    predicts_mean = True

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.feature_channels = architecture.widths[0]
        self.trunk = nn.ModuleList(Stage(architecture) for _ in range(architecture.stages - architecture.varied_stages))
        self.top = VariedPart(architecture)
        self.log_scale = nn.Parameter(torch.tensor(-4.6))

    def varied(self) -> nn.Module:
        return self.top

    def encode(self, measurement: Measurement) -> Encoding:
        physics = measurement.physics
        state = physics.constrain(least_squares(measurement))
        blank = torch.zeros_like(fold(state[:, :1], 2)[:, :1]).expand(-1, self.feature_channels, -1, -1)
        encoding = Encoding(measurement, state, measurement.data_step(state), blank, physics.describe(measurement.data))
        for stage in self.trunk:
            encoding = stage(encoding, self.mixed_precision)
        return encoding

    def condition(self, encoding: Encoding, exact: bool = True) -> Condition:
        mixed_precision, measurement, top = self.mixed_precision and not exact, encoding.measurement, self.top
        for stage in top.stages:
            encoding = stage(encoding, mixed_precision)
        rate = 2 * torch.sigmoid(4 * (top.adapt[0] + encoding.descriptor @ top.adapt[1:]))
        state = encoding.state + rate.view(-1, 1, 1, 1) * encoding.step
        image, features = measurement.physics.image(state, measurement.data), encoding.features
        if top.finish is not None:
            features = top.finish(encoding, image, mixed_precision)
        with reduced_precision(image.device, mixed_precision):
            features = F.silu(features)
            head, summary = top.head(features), top.summary(features)
        correction, log_scale = unfold(head.float(), 2, image.shape).chunk(2, 1)
        correction = CORRECTION * correction
        if top.bound is not None:
            doubt = measurement.physics.doubt(measurement.data).view(-1, 1, 1, 1)
            correction = doubt * top.bound(correction, encoding.descriptor)
        return Condition(image + correction, (log_scale + self.log_scale).clamp(-18, 0).exp(), summary)

    def velocity(self, residual: Tensor, time: Tensor, condition: Condition) -> Tensor:
        with reduced_precision(residual.device, self.mixed_precision):
            return self.top.residual(residual, time, condition.features)

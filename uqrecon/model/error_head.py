"""Predicts how wrong each pixel may be."""

import torch
from torch import Tensor, nn

from uqrecon.model.denoiser import Encoding
from uqrecon.model.layers import UNet, conv, fold, reduced_precision, unfold

QUANTILE = 0.9


class ErrorHead(nn.Module):
    """The logarithm of the 90th percentile of a pixel's absolute error.

    Its inputs are detached and its weights aren't generated, so it can't alter the objectives, nor they shrink it.
    """

    def __init__(self, feature_channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.enter = conv(feature_channels + 12, widths[0])
        self.body, self.leave = UNet(widths), conv(widths[0], 4, gain=0.1)

    def forward(self, encoding: Encoding, image: Tensor, mixed_precision: bool) -> Tensor:
        with torch.no_grad():
            misfit = torch.log1p(3000 * encoding.step.abs().mean(1, keepdim=True))
            texture = image - nn.functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
            seen = fold(torch.cat([8 * (image - 0.2), torch.log1p(1000 * texture.abs()), misfit], 1), 2)
            seen = torch.cat([seen.to(encoding.features), encoding.features], 1)
        with reduced_precision(image.device, mixed_precision):
            folded = self.leave(self.body(self.enter(seen)))
        return (2 * unfold(folded.float(), 2, image.shape) - 4.6).clamp(-12, 2)


def quantile_loss(log_prediction: Tensor, error: Tensor) -> Tensor:
    """The pinball loss on logarithms, which weighs quiet and busy regions alike."""
    excess = (error.detach().abs() + 1e-5).log() - log_prediction
    return torch.maximum(QUANTILE * excess, (QUANTILE - 1) * excess).mean()

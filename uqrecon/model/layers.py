"""The small convolutional parts that the networks share."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MULTIPLE = 8


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Where it is emulated, float32 is faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return device.type == "cpu" and native


def reduced_precision(device: torch.device, allowed: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=allowed and has_bfloat16(device))


def pad(images: Tensor, multiple: int = MULTIPLE) -> Tensor:
    """Pad the bottom and right to a size that every level of the networks divides."""
    below, right = -images.shape[-2] % multiple, -images.shape[-1] % multiple
    return F.pad(images, (0, right, 0, below), mode="replicate") if below or right else images


def fold(images: Tensor, factor: int) -> Tensor:
    """Trade resolution for channels, which is where convolutions are fast."""
    return F.pixel_unshuffle(pad(images), factor).contiguous(memory_format=torch.channels_last)


def unfold(folded: Tensor, factor: int, shape: torch.Size) -> Tensor:
    return F.pixel_shuffle(folded.contiguous(), factor)[..., : shape[-2], : shape[-1]]


def conv(inputs: int, outputs: int, kernel: int = 3, gain: float = 1.0) -> nn.Conv2d:
    """A convolution that keeps the size, or halves it when the kernel is 2."""
    layer = nn.Conv2d(inputs, outputs, kernel, stride=2 if kernel == 2 else 1, padding=(kernel - 1) // 2)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(gain)
    return layer


class Block(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = conv(width, width), conv(width, width, gain=0.3)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.silu(self.first(F.silu(features))))


class UNet(nn.Module):
    """One residual block a level, on the way up. It has no normalisation, so any image size behaves alike."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.block = Block(widths[0])
        self.below = None
        if len(widths) > 1:
            self.below = nn.Sequential(
                conv(widths[0], widths[1], 2), UNet(widths[1:]), nn.ConvTranspose2d(widths[1], widths[0], 2, 2)
            )

    def forward(self, features: Tensor) -> Tensor:
        return self.block(features if self.below is None else features + self.below(features))

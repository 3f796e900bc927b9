"""Gradients of linear maps, without recording the steps inside them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class Linear(torch.autograd.Function):
    """Applies a linear map, whose gradient is its transpose."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, apply: Any, transpose: Any) -> Tensor:
        ctx.maps = transpose, apply
        return apply(values.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Linear.apply(gradient, *ctx.maps), None, None


def symmetric(apply: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Applies a linear map that is its own transpose."""
    return Linear.apply(values, apply, apply)

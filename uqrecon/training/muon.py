"""Muon (Jordan et al., 2024) for convolution kernels."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of a batch of matrices near 1, by Newton–Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def is_kernel(parameter: Tensor) -> bool:
    """A convolution kernel with enough rows and columns to be worth orthogonalising."""
    return parameter.ndim == 4 and min(len(parameter), parameter[0].numel()) >= 16


class Muon(torch.optim.Optimizer):
    """Steps along orthogonalised momentum, scaled so that `lr` means what it does for Adam.

    torch's own takes matrices only, one at a time, which costs a fifth of a step with kernels this small.
    """

    def __init__(self, parameters: ParamsT, lr: float, momentum: float = 0.8) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    average = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
                    average.lerp_(kernel.grad, 1 - group["momentum"])
                    alike[kernel.shape].append((kernel, kernel.grad.lerp(average, group["momentum"]).flatten(1)))
            for shape, pairs in alike.items():
                steps = orthogonalise(torch.stack([direction for _, direction in pairs]))
                for (kernel, _), step in zip(pairs, steps, strict=True):
                    kernel.add_(step.reshape(shape), alpha=-0.2 * group["lr"] * max(step.shape) ** 0.5)

"""Photon counting noise."""

import torch
from torch import Tensor


def count_photons(line_integrals: Tensor, photons: float, generator: torch.Generator) -> Tensor:
    """−ln(I/I₀) for Poisson counts I. A ray that counts nothing is taken to have counted half a photon."""
    counts = torch.poisson(photons * torch.exp(-line_integrals.cpu().double()), generator=generator)
    return (-torch.log(counts.clamp(min=0.5) / photons)).to(line_integrals)

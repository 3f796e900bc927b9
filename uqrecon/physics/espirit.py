"""ESPIRiT coil maps (Uecker et al., 2014), found on a small grid and then enlarged."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.fourier import Sampler, noise_level, root_sum_of_squares
from uqrecon.physics.sensitivities import (
    centre_reach,
    low_resolution,
    middle_of_kspace,
    offsets,
    resized,
    unit_maps,
    waves,
)

REGION = 32  # the side of the part of k-space that calibrates
WIDE = 12  # a centre that reaches this far is as good as any
KERNEL, GRID = 5, 40
THRESHOLD = (0.012, 0.03)  # singular values count as noise from a share of the largest that lies in this range
SECOND_SET = (0.8, 0.97)  # the eigenvalues over which the second set fades in


def espirit_maps(coils: Tensor, mask: Tensor) -> Tensor:
    """(batch, sets, coils, readout, phase). The first set carries the image's smooth phase, and has length 1.

    A second set is there if any slice needs it: where the image folds over, one pixel holds two places in the body.

    Args:
        coils: (batch, coils, readout, phase) zero-filled images.
        mask: (batch, 1 or readout, phase), centred.
    """
    noises = noise_level(Sampler(mask).sample(coils[:, :4])).tolist()
    # ESPIRiT's maps are periodic, but a body that runs out of the readout's field doesn't come back in.
    height = coils.shape[-2]
    margin = height // 10 if mask.shape[1] == 1 else 0
    slices = zip(F.pad(coils, (0, 0, margin, margin)).split(1), mask.split(1), noises, strict=True)
    maps = [slice_maps(*parts)[..., margin : margin + height, :] for parts in slices]
    sets = max(part.shape[1] for part in maps)
    return torch.cat([F.pad(part, (0, 0, 0, 0, 0, 0, 0, sets - part.shape[1])) for part in maps])


def slice_maps(coils: Tensor, mask: Tensor, noise: float) -> Tensor:
    shape, reach = coils.shape[-2:], centre_reach(mask)
    middle, blurred = middle_of_kspace(coils[0], REGION, REGION), low_resolution(coils, reach)
    rows, lines = (
        offsets(side, coils.device) + whole // 2 for side, whole in zip(middle.shape[1:], shape, strict=True)
    )
    known = mask[0].expand(shape)[rows[:, None], lines]
    operators = pixel_operators(signal_projector(middle, known, int(reach), noise), shape)
    first, second, weight = leading_vectors(operators[None], resized(blurred, (GRID, GRID)))
    first = resized(first, shape)
    first = unit_maps(first * unit_maps(inner(first, blurred)))
    if not weight.any():
        return first[:, None]
    second = orthogonal(resized(second, shape), first)
    return torch.stack([first, second * F.interpolate(weight, shape, mode="bilinear", align_corners=True)], 1)


def inner(first: Tensor, second: Tensor) -> Tensor:
    return (first.conj() * second).sum(1, keepdim=True)


def orthogonal(maps: Tensor, to: Tensor) -> Tensor:
    """The part of `maps` at right angles to the unit maps `to`, at length 1; zero where next to nothing is left."""
    rest = maps - to * inner(to, maps)
    length = root_sum_of_squares(rest)
    return rest * torch.where(length > 1e-3, 1 / length, 0)


def signal_projector(middle: Tensor, known: Tensor, reach: int, noise: float) -> Tensor:
    """(rows, lines, coils) twice over: the projector onto the patches that this k-space is made of."""
    size = KERNEL, min(KERNEL, max(1, (reach + 2) * 2 // 3))
    whole = known.unfold(0, size[0], 1).unfold(1, size[1], 1).flatten(2).all(2)
    patches = middle.unfold(1, size[0], 1).unfold(2, size[1], 1).permute(1, 2, 3, 4, 0)[whole].flatten(1)
    values, vectors = torch.linalg.eigh(patches.T @ patches.conj())
    # Noise alone gives singular values up to this edge. Few lines give few patches, which are all needed.
    noise_edge = noise * sum(side**0.5 for side in patches.shape)
    low, high = (share * min(1, reach / WIDE) * float(values[-1].clamp(min=0)) ** 0.5 for share in THRESHOLD)
    kernels = vectors[:, values > min(max(noise_edge, low), high) ** 2]
    return (kernels @ kernels.mH).view(*size, len(middle), *size, len(middle))


def pixel_operators(projector: Tensor, shape: torch.Size) -> Tensor:
    """(GRID, GRID, coils, coils): at each place, the matrix whose eigenvectors of eigenvalue 1 are the maps."""

    def differences(taps: int, pixels: int) -> Tensor:
        places = (torch.linspace(0, pixels - 1, GRID, device=projector.device) - pixels // 2) / pixels
        phases = waves(offsets(taps, projector.device), places)
        return phases[:, :, None] * phases[:, None].conj() / taps

    along_rows = torch.einsum("yab,aicbjd->yijcd", differences(projector.shape[0], shape[0]), projector)
    return torch.einsum("xij,yijcd->yxcd", differences(projector.shape[1], shape[1]), along_rows)


def leading_vectors(operators: Tensor, blurred: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Two orthogonal sets of maps by power iteration, and the second's weight.

    The first starts from the low-resolution coil images. Where two eigenvalues are 1 it keeps their mix, so it stays
    smooth and holds most of the signal.
    """

    def apply(matrices: Tensor, maps: Tensor) -> Tensor:
        return (matrices @ maps.movedim(1, -1)[..., None])[..., 0].movedim(-1, 1)

    sharp = operators
    for _ in range(4):
        sharp = sharp @ sharp
        sharp = sharp / sharp.diagonal(dim1=-2, dim2=-1).real.sum(-1).clamp(min=1e-30)[..., None, None]
    first = unit_maps(apply(sharp, unit_maps(blurred)))
    # The image's phase may wrap faster than this grid can follow, so it is taken out until the maps are enlarged.
    strongest = first.abs().mean((2, 3), keepdim=True).argmax(1, keepdim=True)
    first = first * unit_maps(first.take_along_dim(strongest, 1)).conj()
    second = orthogonal(torch.ones_like(first), first)
    for _ in range(3):
        second = orthogonal(unit_maps(apply(sharp, second)), first)
    low, high = SECOND_SET
    fade = ((inner(second, apply(operators, second)).real - low) / (high - low)).clamp(0, 1)
    return first, second, fade * fade * (3 - 2 * fade)

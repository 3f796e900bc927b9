"""From what the coils received to a `Measurement`: the scale, coil compression, coil maps and the operator."""

from dataclasses import dataclass, fields
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from uqrecon.data.kspace import KSpace
from uqrecon.data.scan import Batch
from uqrecon.modalities.base import Options
from uqrecon.physics.espirit import espirit_maps
from uqrecon.physics.fourier import Fourier, Sampler, Solving, centred_ifft, power, root_sum_of_squares
from uqrecon.physics.measurement import Measurement, centre_crop
from uqrecon.physics.sensitivities import centre_maps, centre_reach, mixed, principal_coils, resized, unit_maps
from uqrecon.physics.solvers import least_squares

BRIGHT = 0.5  # where the zero-filled image's 99th percentile lands on the network's scale


class MRIOptions(Options):
    """The fields of `Solving`, and these.

    Attributes:
        coil_maps: ESPIRiT has two sets, so its state has four channels.
        virtual_coils: More coils than this are compressed to this many.
        padding: Whether zero padding counts as measured zeros, or as unknown and left out of the image.
        training_pixels: A training step keeps about this many of a slice, as whole rows.
    """

    coil_maps: Literal["centre", "espirit"] = "centre"
    virtual_coils: int | None = Field(None, ge=2)
    padding: Literal["zeros", "unknown"] = "zeros"
    start_steps: int = Field(12, ge=1, le=100)
    penalty: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 0.2)
    step_order: int = Field(1, ge=1, le=16)
    counts_coils: bool = False
    never_negative: bool = False
    noise_from_weak_coils: bool = False
    training_pixels: int | None = Field(None, ge=1)

    @property
    def channels(self) -> int:
        return 4 if self.coil_maps == "espirit" else 2

    @property
    def solving(self) -> Solving:
        return Solving(**{field.name: getattr(self, field.name) for field in fields(Solving)})


@dataclass(frozen=True)
class Received:
    """A batch of coil images, (batch, coils, readout, phase), and which part of their k-space is measured.

    Attributes:
        mask, band: Centred: (batch, 1, phase) for whole lines, or else (batch, readout, phase). Outside the band is
            zero padding.
        maps: Coil maps that came with the scan.
        reference: The coil images of a separate calibration scan, and its mask.
    """

    coils: Tensor
    mask: Tensor
    band: Tensor
    maps: Tensor | None = None
    reference: tuple[Tensor, Tensor] | None = None


def coil_images(kspace: Tensor, scan: KSpace) -> Tensor:
    """Where every readout is whole, its oversampling can be cut off at once."""
    hybrid = centred_ifft(kspace, (-2,))
    return centred_ifft(centre_crop(hybrid, (scan.solved_rows, kspace.shape[-1])), (-1,))


def received_by(batch: Batch) -> Received:
    """A batch of a `KSpace`'s slices."""
    scan: KSpace = batch["scan"]
    coils, maps, reference = coil_images(batch["kspace"], scan), None, None
    mask, band = (torch.tensor(part, device=coils.device).expand(len(coils), -1, -1) for part in (scan.mask, scan.band))
    if "sensitivities" in batch:
        maps = centre_crop(resized(batch["sensitivities"], batch["kspace"].shape[-2:]), coils.shape[-2:])
    if "reference" in batch:
        measured = F.interpolate((batch["reference"] != 0).any(1, keepdim=True).float(), coils.shape[-2:])
        reference = coil_images(batch["reference"], scan), measured[:, 0] > 0
    return Received(coils, mask, band, maps, reference)


def measure(received: Received, options: MRIOptions, rows: slice = slice(None)) -> Measurement:
    """With whole lines each readout row is a problem of its own, so training can keep some `rows` only."""
    sampler = Sampler(received.mask)
    filled = sampler.invert(sampler.sample(received.coils))
    direct = root_sum_of_squares(filled[..., ::2, ::2]).flatten(1)
    scale = torch.maximum(direct.quantile(0.99, dim=1), 0.05 * direct.amax(1)) / BRIGHT * filled.flatten(1).any(1)
    filled = filled * (1 / divisor(scale))

    mix, left_out = None, None
    if options.virtual_coils and filled.shape[1] > 1:
        mix, everything = principal_coils(filled)[:, : options.virtual_coils], filled
        filled = mixed(mix, everything)
        if filled.shape != everything.shape:
            left_out = (power(everything) - power(filled)).clamp(min=0)[:, :, rows]
    maps = coil_maps(received, filled, mix, options)[..., rows, :]
    data, band = sampler.sample(filled[:, :, rows]), received.band
    if options.padding == "zeros":
        sampler, band = Sampler(with_zeros(received.mask, band)), torch.ones_like(band)
    return Measurement(data, Fourier(sampler, maps, options.solving, band, left_out, options.channels), scale)


def with_zeros(mask: Tensor, band: Tensor) -> Tensor:
    """The mask with the padding as measured. Networks trained so diverge on plain partial Fourier, unless it is too."""
    lines = mask.any(1).int()
    unbroken = ((lines - lines.roll(1, 1)).abs().sum(1) <= 2) & (lines.float().mean(1) > 0.55) & (mask.shape[1] == 1)
    return mask | ~band | unbroken.view(-1, 1, 1)


def divisor(scale: Tensor) -> Tensor:
    """An empty slice has a scale of 0."""
    return torch.where(scale > 0, scale, 1).view(-1, 1, 1, 1)


def coil_maps(received: Received, filled: Tensor, mix: Tensor | None, options: MRIOptions) -> Tensor:
    """(batch, sets, coils, readout, phase), for the zero-filled images of the virtual coils that `mix` made."""

    def virtual(coils: Tensor) -> Tensor:
        coils = coils / coils.abs().amax().clamp(min=1e-30)
        return coils if mix is None else mixed(mix, coils)

    def estimate(coils: Tensor, mask: Tensor) -> Tensor:
        if options.coil_maps == "espirit" and coils.shape[1] > 1:
            return espirit_maps(coils, mask)
        return centre_maps(coils, mask)[:, None]

    if received.maps is not None:
        maps = unit_maps(virtual(received.maps))[:, None]
    elif (
        received.reference is not None and centre_reach(received.reference[1]).min() > centre_reach(received.mask).min()
    ):
        maps = estimate(virtual(received.reference[0]), received.reference[1])
    else:
        return estimate(filled, received.mask)
    return maps * smooth_phase_of(filled, received.mask, maps)[:, None]


def smooth_phase_of(filled: Tensor, mask: Tensor, maps: Tensor) -> Tensor:
    """The image's own smooth phase, which the network expects the maps to carry, and which other scans' maps lack."""
    if centre_reach(mask).min() >= 2:
        return centre_maps((filled * maps[:, 0].conj()).sum(1, keepdim=True), mask)
    # Without a centre the low-resolution image is aliased, so it is unfolded first.
    sampler = Sampler(mask)
    state = least_squares(Measurement(sampler.sample(filled), Fourier(sampler, maps), torch.ones(len(filled))))
    return centre_maps(torch.complex(state[:, :1], state[:, 1:2]), torch.ones_like(mask))

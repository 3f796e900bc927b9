"""MRI: any Cartesian sampling of k-space, from one coil or many."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.linear import Linear, symmetric
from uqrecon.physics.measurement import Physics
from uqrecon.physics.solvers import chebyshev


def centred_fft(image: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    return torch.fft.fftshift(torch.fft.fftn(torch.fft.ifftshift(image, dim), dim=dim, norm="ortho"), dim)


def centred_ifft(kspace: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    return torch.fft.fftshift(torch.fft.ifftn(torch.fft.ifftshift(kspace, dim), dim=dim, norm="ortho"), dim)


def power(coils: Tensor) -> Tensor:
    """The sum of squared magnitudes over the coils: (..., coils, height, width) to (..., 1, height, width)."""
    squares = torch.view_as_real(coils).square().sum(-4, keepdim=True)
    return squares[..., 0] + squares[..., 1]


def root_sum_of_squares(coils: Tensor) -> Tensor:
    """(batch, coils, height, width) to (batch, 1, height, width), with a finite gradient at zero."""
    return power(coils).clamp(min=1e-36).sqrt()


def noise_level(data: Tensor) -> Tensor:
    """(batch,), from the lowest tenth of the first coils' measured magnitudes, taken as Rayleigh noise."""
    measured = [part[part != 0].abs() for part in data[:, :4].detach()]
    return torch.stack([part.quantile(0.1) if len(part) else part.new_zeros(()) for part in measured]) / 0.3246


def weak_coil_noise(data: Tensor) -> Tensor:
    """The noise level of virtual coils that come strongest first. The last hold the least signal to inflate it.

    It is the median of three, so a dead coil doesn't mislead it. Of four coils or fewer, none is free
    of signal, so all are used.
    """
    if data.shape[1] <= 4:
        return noise_level(data)
    weak = data[:, -3:]
    return noise_level(weak.flatten(0, 1)[:, None]).view(-1, 3).median(1).values


@dataclass(frozen=True)
class Solving:
    """How the state starts and moves.

    Attributes:
        penalty: The start's Tikhonov weights on the real and the imaginary part.
        step_order: How often a data step applies AᴴA, at most.
        counts_coils: Whether the network is told how many coils there are, or only that there are several.
        never_negative: Whether a network's negative magnitudes are raised to zero.
        noise_from_weak_coils: Whether the noise is estimated by `weak_coil_noise`, which needs virtual coils.
    """

    start_steps: int = 8
    penalty: tuple[float, float] = (0.01, 0.01)
    step_order: int = 3
    counts_coils: bool = True
    never_negative: bool = True
    noise_from_weak_coils: bool = False


class Sampler:
    """Coil images to data, and back. The data are (batch, coils, readout, phase), and not centred.

    Where whole lines are sampled, the readout axis stays in image space: a unitary change that saves half of every FFT.
    """

    def __init__(self, mask: Tensor) -> None:
        """`mask` is centred: (batch, 1, phase) for whole lines, or else (batch, readout, phase)."""
        self.dim = (-1,) if mask.shape[1] == 1 else (-2, -1)
        self.mask = self.uncentred(mask)
        self.share = (mask != 0).float().mean((1, 2))

    def uncentred(self, mask: Tensor) -> Tensor:
        return torch.fft.ifftshift(mask, self.dim)[:, None].to(torch.complex64)

    def copies(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, len(self.mask)))

    def transform(self, coils: Tensor) -> Tensor:
        return torch.fft.fftn(coils, dim=self.dim, norm="ortho")

    def invert(self, data: Tensor) -> Tensor:
        return torch.fft.ifftn(data, dim=self.dim, norm="ortho")

    def masked(self, data: Tensor) -> Tensor:
        return (self.copies(data) * self.mask).flatten(0, 1)

    def sample(self, coils: Tensor) -> Tensor:
        return self.masked(self.transform(coils))


class Fourier(Physics):
    """y = M·F·Σ S·x, summed over sets of coil maps S. Each set's image x is two channels: real, then imaginary.

    Args:
        maps: (batch, sets, coils, readout, phase). A pixel's sets are orthogonal and at most 1 long, so ‖A‖ ≤ 1.
        band: The part of k-space that the image is made of, shaped like the mask. The rest is zero padding.
        left_out: (batch, 1, readout, phase): the zero-filled power of coils that compression dropped.
        channels: The state's. Those of sets that the maps lack stay zero.
    """

    def __init__(
        self,
        sampler: Sampler,
        maps: Tensor,
        solving: Solving | None = None,
        band: Tensor | None = None,
        left_out: Tensor | None = None,
        channels: int | None = None,
    ) -> None:
        self.sampler, self.solving, self.left_out = sampler, solving or Solving(), left_out
        self.start_steps, self.channels = self.solving.start_steps, channels or 2 * maps.shape[1]
        self.magnitude = self.solving.never_negative
        self.maps = [part.contiguous() for part in maps.unbind(1)]
        seen = (power(maps)[:, :, 0] > 0).float().repeat_interleave(2, 1)
        self.support = F.pad(seen, (0, 0, 0, 0, 0, self.channels - seen.shape[1]))
        self.band = None if band is None else sampler.uncentred(band)
        self.share = sampler.share if band is None else sampler.share / band.float().mean((1, 2))

    @cached_property
    def conjugates(self) -> list[Tensor]:
        return [part.conj().resolve_conj() for part in self.maps]

    def expand(self, state: Tensor) -> Tensor:
        """(copies, batch, coils, readout, phase) coil images."""
        real, imaginary, *more = self.sampler.copies(state).split(1, 2)
        coils = torch.complex(real, imaginary) * self.maps[0]
        for real, imaginary, maps in zip(more[::2], more[1::2], self.maps[1:], strict=False):
            coils.addcmul_(torch.complex(real, imaginary), maps)
        return coils

    def combine(self, coils: Tensor) -> Tensor:
        """The adjoint of `expand`."""
        images = [(coils * conjugates).sum(2).flatten(0, 1) for conjugates in self.conjugates]
        parts = [part for image in images for part in (image.real, image.imag)]
        return torch.stack(parts + [torch.zeros_like(parts[0])] * (self.channels - len(parts)), 1)

    def forward(self, state: Tensor) -> Tensor:
        return self.sampler.transform(self.expand(state)).mul_(self.sampler.mask).flatten(0, 1)

    def adjoint(self, data: Tensor) -> Tensor:
        return self.combine(self.sampler.invert(self.sampler.copies(data) * self.sampler.mask))

    def unmasked_adjoint(self, data: Tensor) -> Tensor:
        """`adjoint`, for data that are already zero outside the mask."""
        return self.combine(self.sampler.invert(self.sampler.copies(data)))

    def normal(self, state: Tensor) -> Tensor:
        return self.unmasked_adjoint(self.forward(state))

    def data_step(self, state: Tensor, data: Tensor) -> Tensor:
        """With several coils the gradient is slow to unfold aliasing, so a polynomial in AᴴA strengthens it."""
        residual = data - Linear.apply(state, self.forward, self.adjoint)
        step = Linear.apply(residual, self.unmasked_adjoint, self.forward)
        if self.solving.step_order == 1 or data.shape[1] == 1:
            return step
        # A few coils unfold little, so there a strong step mostly amplifies noise.
        order = min(self.solving.step_order, max(2, data.shape[1] // 2))
        return symmetric(partial(chebyshev, self.normal, order=order), step)

    def penalty(self, state: Tensor) -> Tensor:
        return state * state.new_tensor(self.solving.penalty * (self.channels // 2)).view(-1, 1, 1)

    def constrain(self, state: Tensor) -> Tensor:
        return (self.sampler.copies(state) * self.support).flatten(0, 1)

    def image(self, state: Tensor, data: Tensor) -> Tensor:
        """Each coil's measured samples are put back first, which keeps whatever the maps fail to explain."""
        unmeasured = (1 if self.band is None else self.band) - self.sampler.mask
        return self.direct(self.sampler.transform(self.expand(state)).mul_(unmeasured).flatten(0, 1) + data)

    def lift(self, image: Tensor, like: Tensor) -> Tensor:
        return image * like / like.square().sum(1, keepdim=True).sqrt().clamp(min=1e-12)

    def direct(self, data: Tensor) -> Tensor:
        total = power(self.sampler.invert(data))
        if self.left_out is not None:
            total = (self.sampler.copies(total) + self.left_out).flatten(0, 1)
        return total.clamp(min=1e-36).sqrt()

    def noise(self, data: Tensor, generator: torch.Generator) -> Tensor:
        return self.sampler.masked(super().noise(data, generator))

    def deviation(self, data: Tensor) -> Tensor:
        mean_power = self.sampler.copies(power(data).mean((1, 2, 3))) / (data.shape[1] * self.sampler.share)
        return mean_power.sqrt().view(-1, 1, 1, 1)

    def noise_level(self, data: Tensor) -> Tensor:
        return weak_coil_noise(data) if self.solving.noise_from_weak_coils else noise_level(data)

    def doubt(self, data: Tensor) -> Tensor:
        """It fades over the last quarter of k-space, so that full sampling gives the root sum of squares itself."""
        return (4 * (1 - self.share)).clamp(0, 1).sqrt().repeat(len(data) // len(self.share))

    def describe(self, data: Tensor) -> Tensor:
        noise, coils = torch.log1p(self.noise_level(data) / 0.003), data.shape[1]
        sparsity = -torch.log(4 * self.share).repeat(len(data) // len(self.share))
        kind = math.log(coils, 8) if self.solving.counts_coils else float(coils > 1)
        return torch.stack([noise, sparsity, torch.full_like(noise, kind)], 1)

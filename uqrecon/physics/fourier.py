"""MRI: undersampled Cartesian lines, from one coil or many."""

import torch
from torch import Tensor

from uqrecon.physics.measurement import Physics


def centred_fft(image: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    return torch.fft.fftshift(torch.fft.fftn(torch.fft.ifftshift(image, dim), dim=dim, norm="ortho"), dim)


def centred_ifft(kspace: Tensor, dim: tuple[int, ...] = (-2, -1)) -> Tensor:
    return torch.fft.fftshift(torch.fft.ifftn(torch.fft.ifftshift(kspace, dim), dim=dim, norm="ortho"), dim)


def root_sum_of_squares(coils: Tensor) -> Tensor:
    """(batch, coils, height, width) to (batch, 1, height, width), with a finite gradient at zero."""
    return (coils.real.square() + coils.imag.square()).sum(1, keepdim=True).clamp(min=1e-36).sqrt()


def unit_maps(maps: Tensor) -> Tensor:
    """Coil maps scaled to a root sum of squares of 1; uniform where no coil sees anything."""
    norm = root_sum_of_squares(maps)
    return torch.where(norm > 1e-12, maps / norm, maps.shape[1] ** -0.5)


def centre_reach(mask: Tensor) -> Tensor:
    """For centred (batch, phase) masks, the distance from the middle to the nearest missing line."""
    width = mask.shape[-1]
    return torch.where(mask, width // 2, (torch.arange(width, device=mask.device) - width // 2).abs()).amin(1)


def estimate_sensitivities(coils: Tensor, mask: Tensor) -> Tensor:
    """Coil maps from the unbroken run of centre lines. They carry the image's smooth phase too.

    Args:
        coils: (batch, coils, readout, phase) zero-filled images.
        mask: (batch, phase) centred sampled lines.
    """
    height, width = coils.shape[-2:]
    lines = (torch.arange(width, device=coils.device) - width // 2).abs()
    rows = (torch.arange(height, device=coils.device) - height // 2).abs()[:, None]
    reach = centre_reach(mask).clamp(1, max(12, width // 12)).view(-1, 1, 1, 1) + 1

    def hann(distance: Tensor) -> Tensor:
        return torch.cos(torch.pi / 2 * distance.clamp(max=1)) ** 2

    window = hann(lines / reach) * hann(rows / (reach.clamp(min=width / 16) * height / width))
    return unit_maps(torch.fft.ifft2(torch.fft.fft2(coils) * torch.fft.ifftshift(window, (-2, -1))))


class Fourier(Physics):
    """The `Physics` y = M·F·S·x, with x's real and imaginary parts as two channels.

    Whole lines are sampled, so the readout axis stays in image space. The data are (batch, coils, readout, phase),
    transformed along phase only and not centred: a unitary change from k-space that saves half of every FFT.
    """

    start_steps = 12

    def __init__(self, mask: Tensor, sensitivities: Tensor) -> None:
        """`mask` is (batch, phase), centred. `sensitivities` have a root sum of squares of 1."""
        self.lines = mask
        self.mask = torch.fft.ifftshift(mask, -1)[:, None, None].float()
        self.maps = sensitivities
        self.conjugates = sensitivities.conj().resolve_conj()

    def copies(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, len(self.mask)))

    def sample(self, coils: Tensor) -> Tensor:
        """The data that coil images give."""
        return (self.copies(torch.fft.fft(coils, norm="ortho")) * self.mask).flatten(0, 1)

    def expand(self, state: Tensor) -> Tensor:
        return (self.copies(torch.complex(state[:, :1], state[:, 1:])) * self.maps).flatten(0, 1)

    def forward(self, state: Tensor) -> Tensor:
        return self.sample(self.expand(state))

    def adjoint(self, data: Tensor) -> Tensor:
        coils = torch.fft.ifft(self.copies(data) * self.mask, norm="ortho")
        combined = (coils * self.conjugates).sum(2).flatten(0, 1)
        return torch.stack([combined.real, combined.imag], 1)

    def precondition(self, data: Tensor) -> Tensor:
        return data

    def penalty(self, state: Tensor) -> Tensor:
        """The maps carry the smooth phase, so the imaginary part that is left should be small."""
        return state * state.new_tensor([0, 0.2]).view(2, 1, 1)

    def constrain(self, state: Tensor) -> Tensor:
        return state

    def image(self, state: Tensor, data: Tensor) -> Tensor:
        """Each coil's measured lines are put back first, which keeps whatever the maps fail to explain."""
        coils = self.expand(state)
        return root_sum_of_squares(coils + torch.fft.ifft(data - self.sample(coils), norm="ortho"))

    def lift(self, image: Tensor, like: Tensor) -> Tensor:
        return image * like / torch.hypot(like[:, :1], like[:, 1:]).clamp(min=1e-12)

    def direct(self, data: Tensor) -> Tensor:
        return root_sum_of_squares(torch.fft.ifft(data, norm="ortho"))

    def noise(self, data: Tensor, generator: torch.Generator) -> Tensor:
        noise = torch.randn(data.shape, dtype=data.dtype, generator=generator).to(data)
        return (self.copies(noise) * self.mask).flatten(0, 1)

    def deviation(self, data: Tensor) -> Tensor:
        power = self.copies(data).abs().square().mean((2, 3, 4), keepdim=True) / self.mask.mean(-1, keepdim=True)
        return power.flatten(0, 1).sqrt()

    def noise_level(self, data: Tensor) -> Tensor:
        """From the lowest tenth of the measured magnitudes, taken as Rayleigh noise."""
        magnitudes = data[:, :4].abs().flatten(1)
        return torch.where(magnitudes > 0, magnitudes, torch.nan).nanquantile(0.1, dim=1).nan_to_num() / 0.3246

    def describe(self, data: Tensor) -> Tensor:
        noise = torch.log1p(self.noise_level(data) / 0.003)
        sparsity = -torch.log(4 * self.mask.mean((1, 2, 3))).repeat(len(data) // len(self.mask))
        return torch.stack([noise, sparsity, torch.full_like(noise, float(data.shape[1] > 1))], 1)

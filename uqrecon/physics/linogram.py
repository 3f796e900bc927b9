"""Line integrals through the Fourier slice theorem, in a time that hardly depends on the number of rays."""

import math
from functools import lru_cache

import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.geometry import Geometry, crossings

FINER = 2  # the table's samples for each pixel that a line moves
PIXELS_AT_ONCE = {"cpu": 0, "cuda": 2**21}  # the cache holds one image's table; a card is quicker with many


class Linogram:
    """A table of g(m, s) = Σ_k row_k(s + m·k), for slopes m from −1 to 1 and every position s.

    Rows and positions count from the image's middle. Shifting a row multiplies its spectrum by a phase, and for even
    steps of m the sum over rows is a chirp-z transform, so the table takes four FFTs and is exact.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.slopes = size, FINER * size + 1
        self.period = 2 * scipy.fft.next_fast_len(size + 2, real=True)
        self.length = scipy.fft.next_fast_len(size + self.slopes - 1, real=True)
        frequency = torch.fft.rfftfreq(self.period, dtype=torch.float64)[:-1, None]
        row = torch.arange(size, dtype=torch.float64) - (size - 1) / 2
        slope = torch.arange(self.slopes, dtype=torch.float64) - (self.slopes - 1) / 2
        lag = (torch.arange(self.length) + size - 1) % self.length - (size - 1) + (slope[0] - row[0])
        step = 2 / (self.slopes - 1)

        def turned(cycles: Tensor) -> Tensor:
            return torch.exp(2j * math.pi * cycles).to(device, torch.complex64)

        # Joseph's interpolation along a row, less the blur that reading the table adds along each of its axes.
        response = (frequency.sinc() / (frequency / FINER).sinc() / (frequency * step * row).sinc()) ** 2
        self.before = turned(frequency * step * row**2 / 2) * response.to(device, torch.float32)
        self.chirp = torch.fft.fft(turned(-frequency * step * lag**2 / 2))
        self.after = FINER * turned(frequency * (step * slope**2 / 2 + (size - 1) / 2 - self.period / 2))

    def tabulate(self, images: Tensor) -> Tensor:
        """(batch, size, size) to (batch, slopes, positions)."""
        rows = torch.fft.rfft(images, self.period)[..., :-1].mT * self.before
        sums = torch.fft.ifft(torch.fft.fft(rows, self.length).mul_(self.chirp))[..., : self.slopes]
        return torch.fft.irfft(sums.mul_(self.after).mT, FINER * self.period)

    def transpose(self, table: Tensor) -> Tensor:
        sums = torch.fft.rfft(table)[..., : self.period // 2].mT * self.after.conj()
        rows = torch.fft.ifft(torch.fft.fft(sums, self.length).mul_(self.chirp.conj()))[..., : self.size]
        return torch.fft.irfft(rows.mul_(self.before.conj()).mT, self.period)[..., : self.size] / FINER

    def places(self, slope: Tensor, position: Tensor) -> Tensor:
        """Where lines lie in the table, as `grid_sample` counts."""
        across = 2 * (position + self.period / 2) * FINER / (FINER * self.period - 1) - 1
        return torch.stack([across, slope], -1).float()[None, None]


@lru_cache(maxsize=16)
def linogram(size: int, device: torch.device) -> Linogram:
    return Linogram(size, device)


class LinogramProjector:
    """Reads each ray from the table of the image, or from that of its transpose where the ray is nearer to level."""

    def __init__(self, geometry: Geometry, device: torch.device) -> None:
        self.table = linogram(geometry.size, device)
        start, slope, length, steep = (
            torch.as_tensor(part, device=device) for part in crossings(*geometry.rays(), geometry.size)
        )
        position = start + (slope - 1) * (geometry.size - 1) / 2
        self.rays = [chosen.nonzero()[:, 0] for chosen in (steep, ~steep)]
        self.places = [self.table.places(slope[rays], position[rays]) for rays in self.rays]
        self.length, self.nbytes = length.float(), 20 * len(length)
        self.batch = max(1, PIXELS_AT_ONCE[device.type] // geometry.size**2)

    def project(self, images: Tensor) -> Tensor:
        sums = images.new_empty(len(images), len(self.length))
        for part, own in zip(images.split(self.batch), sums.split(self.batch), strict=True):
            for turned, rays, places in zip((part, part.mT), self.rays, self.places, strict=True):
                own[:, rays] = F.grid_sample(self.table.tabulate(turned)[None], places, align_corners=True)[0, :, 0]
        return sums * self.length

    def transpose(self, rays: Tensor) -> Tensor:
        return torch.cat(
            [self.spread(own, 0) + self.spread(own, 1).mT for own in (rays * self.length).split(self.batch)]
        )

    def spread(self, sums: Tensor, half: int) -> Tensor:
        like = sums.new_empty(1, len(sums), self.table.slopes, FINER * self.table.period)
        table, _ = torch.ops.aten.grid_sampler_2d_backward(
            sums[None, :, None, self.rays[half]], like, self.places[half], 0, 0, True, [True, False]
        )
        return self.table.transpose(table[0])

"""Generated MRI scans, with NumPy's FFT."""

import numpy as np
import torch

from tests.support import brain, centred_fft
from uqrecon.data.scan import Volume, read_batch
from uqrecon.modalities.mri import MRI
from uqrecon.physics.acquisition import Acquisition


def ring(coils, rows, columns):
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    away = np.abs(x + 1j * y - 1.3 * np.exp(2j * np.pi * np.arange(coils) / coils)[:, None, None])
    maps = np.exp(2j * away) / (0.4 + away**2) ** 1.5
    return maps / np.linalg.norm(maps, axis=0)


def head(size=64, coils=6, noise=0.002):
    """(coils, size, size) k-space of a head whose brightest tissue is 1."""
    image = brain(size, 1).T[0] / brain(size, 1).max()
    real, imaginary = np.random.default_rng(0).normal(0, noise, (2, coils, size, size))
    phase = np.exp(1j * np.linspace(-1, 1, size) ** 2)
    return centred_fft(image * phase * ring(coils, size, size) + real + 1j * imaginary).astype(np.complex64)


def magnitude(kspace):
    images = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (-2, -1)), norm="ortho"), (-2, -1))
    return np.linalg.norm(images, axis=0)


def lines(size, step=2, centre=12):
    return (np.arange(size) % step == 0) | (abs(np.arange(size) - size // 2 + 0.5) < centre / 2)


def measured(scan, options=None, **acquisition):
    """The sample of a scan's first slice."""
    batch = read_batch([(Volume.of(scan), 0)]) | {"keys": [("scan", 0)]}
    return MRI(options=options).measure(batch, scan.grid, Acquisition(**acquisition), True)


def solved(scan, options=None, **acquisition):
    """(readout, phase): the image that twenty plain data steps give, with no network."""
    measurement = measured(scan, options, **acquisition).measurement
    state = torch.zeros_like(measurement.physics.adjoint(measurement.data))
    for _ in range(20):
        state = state + measurement.data_step(state)
    stack = measurement.in_units(measurement.physics.image(state, measurement.data))[:, 0].numpy()
    return scan.grid.to_file(stack)[..., 0].T


def psnr(image, truth):
    return 20 * np.log10(truth.max() / np.sqrt(np.mean((image - truth) ** 2)))

import numpy as np
import pytest
import torch

from tests.kspace_support import head, lines, magnitude, measured, psnr, ring, solved
from tests.support import brain, centred_fft
from uqrecon.data.kspace import KSpace
from uqrecon.modalities.mri import MRI
from uqrecon.modalities.mri_flaws import scanner_coils
from uqrecon.model.architecture import Architecture
from uqrecon.model.split import SplitDenoiser
from uqrecon.physics.espirit import espirit_maps
from uqrecon.physics.fourier import Sampler, noise_level
from uqrecon.physics.sensitivities import centre_maps, middle_of_kspace

IMAGE = brain(96, 1).T[0] / brain(96, 1).max()


def estimated(method, coils, mask):
    mask = torch.tensor(mask)[None, None]
    sampler = Sampler(mask)
    return method(sampler.invert(sampler.sample(torch.tensor(coils, dtype=torch.complex64)[None])), mask)[0].numpy()


def unexplained(maps, coils):
    """The share of the coil images' amplitude that lies outside the (sets, coils, rows, columns) maps."""
    explained = np.einsum("scij,sdij,dij->cij", maps, maps.conj(), coils)
    return np.linalg.norm(coils - explained) / np.linalg.norm(coils)


@pytest.mark.parametrize("shape", [(40, 33), (17, 64)])
def test_the_middle_of_kspace_equals_numpys(shape):
    coils = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.complex64)
    row, line = shape[0] // 2, shape[1] // 2
    expected = centred_fft(coils)[:, row - 4 : row + 5, line - 3 : line + 3]
    np.testing.assert_allclose(middle_of_kspace(torch.tensor(coils), 9, 6), expected, atol=1e-4)


def test_centre_maps_match_the_true_ones_inside_the_head():
    maps = ring(8, 96, 96)
    agreement = np.abs((estimated(centre_maps, IMAGE * maps, lines(96, 2, 8)) * maps.conj()).sum(0))
    assert agreement[IMAGE > 0.1].mean() > 0.98


def test_espirit_explains_the_coils_where_a_wrapping_phase_spoils_centre_maps():
    coils = IMAGE * np.exp(14j * np.linspace(-1, 1, 96) ** 2) * ring(8, 96, 96)
    ours = unexplained(estimated(espirit_maps, coils, lines(96, 4, 12)), coils)
    assert ours < 0.04
    assert ours < unexplained(estimated(centre_maps, coils, lines(96, 4, 12))[None], coils) / 2


def test_a_second_set_explains_an_image_that_folds_over():
    wide = IMAGE * ring(8, 96, 96)
    coils = wide[..., 24:72] + np.concatenate([wide[..., 72:], wide[..., :24]], -1)
    maps = estimated(espirit_maps, coils, lines(48, 2, 20))
    assert unexplained(maps, coils) < 0.04 < unexplained(maps[:1], coils)
    assert np.linalg.norm(maps.transpose(2, 3, 0, 1), 2, axis=(2, 3)).max() < 1 + 1e-4


@pytest.mark.parametrize("centre", [1, 2, 3, 5])
def test_few_centre_lines_still_give_maps_of_length_one(centre):
    maps = estimated(espirit_maps, IMAGE * ring(4, 96, 96), lines(96, 8, centre))
    np.testing.assert_allclose(np.linalg.norm(maps[0], axis=0), 1, atol=1e-4)


def test_compressed_coils_keep_the_zero_filled_image_and_the_quality():
    full = head(coils=32)
    scan = KSpace((full * lines(64, 3))[None])
    measurement = measured(scan).measurement
    assert measurement.data.shape[1] == 12
    direct = measurement.in_units(measurement.physics.direct(measurement.data))[0, 0]
    np.testing.assert_allclose(direct, magnitude(full * lines(64, 3)), atol=1e-4)
    assert psnr(solved(scan), magnitude(full)) > psnr(direct.numpy(), magnitude(full)) + 8


def test_an_empty_slice_gives_an_empty_image():
    assert not solved(KSpace(np.stack([0 * head(), head() * lines(64)]))).any()


@pytest.mark.parametrize("dead", [0, 1])
def test_the_weakest_coils_show_the_noise_where_texture_fills_the_image(dead):
    rng = np.random.default_rng(0)
    real, imaginary = rng.normal(0, 0.0005, (2, 16, 96, 96))
    kspace = (
        centred_fft(rng.random((96, 96)) * scanner_coils(16, (96, 96), rng).numpy()) + real + 1j * imaginary
    ) * lines(96, 3)
    kspace[:dead] = 0
    measurement = measured(KSpace(kspace[None])).measurement
    found = float(measurement.physics.noise_level(measurement.data) * measurement.scale)
    from_strongest = float(noise_level(measurement.data) * measurement.scale)
    assert 0.7 * 0.0005 * 2**0.5 < found < from_strongest / 5


def test_with_every_line_a_network_gives_the_root_sum_of_squares_whatever_its_weights():
    full = head(coils=16)
    measurement = measured(KSpace(full[None]), acceleration=1).measurement
    denoiser = SplitDenoiser(Architecture(stages=2, widths=(4,), **MRI().architecture))
    with torch.no_grad():
        mean = denoiser.condition(denoiser.encode(measurement)).mean
    np.testing.assert_allclose(measurement.in_units(mean)[0, 0], magnitude(full), atol=1e-4)

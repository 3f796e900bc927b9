from dataclasses import replace

import numpy as np
import pytest
import skimage.transform
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import measured
from uqrecon.modalities.lesions import disc
from uqrecon.physics import projector
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.noise import count_photons
from uqrecon.physics.radon import Radon
from uqrecon.physics.solvers import least_squares, total_variation

CENTRE, RADIUS = np.array([24.5, 40.5]), 12  # (row, column) on 64 pixels: x = 9, y = −7


def angles(count, arc=2 * np.pi):
    return tuple(np.arange(count) * arc / count)


def disc_image():
    return torch.tensor(disc((64, 64), CENTRE, RADIUS))[None, None]


@st.composite
def geometries(draw):
    size, views = draw(st.integers(16, 33)), draw(st.integers(2, 16))
    even = Geometry.equiangular(size, views, fan=draw(st.booleans()))
    uneven = tuple(np.random.default_rng(views).uniform(-7, 7, views))
    changes = draw(st.sampled_from([{}, {"angles": uneven}, {"offset": 0.3}, {"curved": even.source is not None}]))
    return replace(even, **changes)


@given(geometries())
def test_adjoint_is_exact_and_is_the_gradient(geometry):
    physics, generator = Radon(geometry), torch.Generator().manual_seed(0)
    x = torch.rand(3, 1, geometry.size, geometry.size, generator=generator, requires_grad=True)
    y = torch.rand(3, len(geometry.angles), geometry.detectors, generator=generator)
    product = (physics.forward(x) * y).sum()
    assert product.item() == pytest.approx((x * physics.adjoint(y)).sum().item(), rel=1e-5)
    torch.testing.assert_close(torch.autograd.grad(product, x)[0], physics.adjoint(y))


@given(geometries(), st.sampled_from([1, 2, 9]))
def test_stored_and_matrix_free_projectors_agree(geometry, batch):
    stored, free = (
        projector.make_projector(geometry, torch.device("cpu")),
        projector.SamplingProjector(geometry.size, *geometry.rays(), torch.device("cpu")),
    )
    x = torch.rand(batch, geometry.size, geometry.size, generator=torch.Generator().manual_seed(0))
    y = stored.project(x)
    torch.testing.assert_close(free.project(x), y, atol=2e-3, rtol=1e-4)
    torch.testing.assert_close(free.transpose(y), stored.transpose(y), atol=2e-2, rtol=1e-4)


def test_too_many_rays_for_a_matrix_take_the_other_route(monkeypatch):
    monkeypatch.setattr(projector, "MATRIX_LIMIT", 100)
    physics, x = Radon(Geometry.equiangular(32, 9)), torch.ones(1, 1, 32, 32, requires_grad=True)
    assert isinstance(physics.projector, projector.SamplingProjector)
    sinogram = physics.forward(x)
    assert sinogram[0, 0].sum().item() == pytest.approx(32 * 32)
    torch.testing.assert_close(torch.autograd.grad(sinogram.sum(), x)[0], physics.adjoint(torch.ones_like(sinogram)))


def test_disc_projects_to_its_chord_lengths():
    geometry = Geometry(64, angles(7), 80, spacing=1.2, offset=2.0)
    t, u = np.array(geometry.angles)[:, None], (np.arange(80) - 39.5) * 1.2 + 2.0
    chords = 2 * np.sqrt(np.maximum(RADIUS**2 - (u - (9 * np.cos(t) + 7 * np.sin(t))) ** 2, 0))
    assert np.abs(Radon(geometry).forward(disc_image())[0].numpy() - chords).mean() < 0.06


def test_curved_fan_projects_a_disc_to_its_chord_lengths():
    geometry = Geometry(64, angles(7), 100, spacing=2.0, source=90.0, detector=60.0, curved=True)
    t, gamma = np.array(geometry.angles)[:, None], (np.arange(100) - 49.5) * 2.0 / 150
    across, depth = 9 * np.cos(t) + 7 * np.sin(t), 90 - 9 * np.sin(t) + 7 * np.cos(t)
    miss = np.hypot(across, depth) * np.sin(gamma - np.arctan2(across, depth))
    chords = 2 * np.sqrt(np.maximum(RADIUS**2 - miss**2, 0))
    assert np.abs(Radon(geometry).forward(disc_image())[0].numpy() - chords).mean() < 0.06


@pytest.mark.parametrize("fan", [False, True])
def test_off_centre_point_lands_where_the_geometry_says(fan):
    geometry, image = Geometry.equiangular(64, 12, fan), torch.tensor(disc((64, 64), np.array([10, 45]), 2))
    x, y, t = 45 - 31.5, 10 - 31.5, np.array(geometry.angles)
    expected = x * np.cos(t) - y * np.sin(t)
    if fan:
        expected *= (geometry.source + geometry.detector) / (geometry.source - x * np.sin(t) - y * np.cos(t))
    sinogram = Radon(geometry).forward(image[None, None])[0].numpy()
    np.testing.assert_allclose(sinogram @ geometry.positions / sinogram.sum(1), expected, atol=0.15)


def test_corners_are_on_the_detector():
    image = torch.zeros(1, 1, 33, 33)
    image[..., :3, :3] = image[..., -3:, :3] = 1
    np.testing.assert_allclose(Radon(Geometry.equiangular(33, 16)).forward(image)[0].sum(1), 18, rtol=0.06)


@pytest.mark.parametrize("fan", [False, True])
def test_projection_equals_astras(fan):
    astra = pytest.importorskip("astra")
    views, image = np.random.default_rng(0).uniform(0, 6.28, 20), disc_image()
    geometry = Geometry(64, tuple(views), 110, 1.4, source=120.0 if fan else None, detector=50.0)
    beam = astra.create_proj_geom(*(("fanflat", 1.4, 110, views, 120, 50) if fan else ("parallel", 1.4, 110, views)))
    kernel = astra.create_projector("line_fanflat" if fan else "linear", beam, astra.create_vol_geom(64, 64))
    theirs, ours = astra.create_sino(image[0, 0].numpy(), kernel)[1], Radon(geometry).forward(image)[0].numpy()
    assert np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < (
        0.02 if fan else 1e-4
    )  # its fan kernel interpolates less


def test_projection_is_close_to_scikit_images_at_an_odd_size():
    image = disc((65, 65), CENTRE, RADIUS)
    theirs = skimage.transform.radon(image, np.degrees(angles(9))).T
    ours = Radon(Geometry(65, angles(9), 65)).forward(torch.tensor(image)[None, None])[0].numpy()
    assert np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) < 0.01


FAN = {"detectors": 140, "spacing": 1.5, "source": 100.0, "detector": 80.0}


@pytest.mark.parametrize(
    "geometry",
    [
        Geometry.equiangular(64, 90),
        Geometry.equiangular(64, 91),
        Geometry(64, angles(80, np.pi), 190, spacing=0.5, offset=1.3),
        Geometry(64, tuple(np.random.default_rng(0).uniform(0, 6.28, 200)), 92),
        Geometry(64, angles(180), **FAN),
        Geometry(64, angles(180), **FAN, curved=True),
        Geometry(64, angles(140, 4.5), **FAN),
    ],
    ids=["even", "odd", "half turn", "uneven", "flat fan", "curved fan", "short scan"],
)
def test_fbp_has_the_right_units_and_the_data_step_converges(geometry):
    physics, image = Radon(geometry), disc_image()
    measurement = Measurement(physics.forward(image), physics, torch.ones(1))
    inside = torch.tensor(disc((64, 64), CENTRE, RADIUS - 3)) == 1
    assert (physics.direct(measurement.data)[0, 0][inside] - 1).abs().max() < 0.03
    state = torch.zeros_like(image)
    for _ in range(60):
        state = state + measurement.data_step(state)
    assert (state - image).square().mean().sqrt() < 0.03


def test_total_variation_beats_least_squares_which_beats_fbp():
    measurement, truth = measured(64, views=15)
    images = (
        total_variation(measurement, 3e-4),
        least_squares(measurement),
        measurement.physics.direct(measurement.data),
    )
    tv, cg, fbp = ((image - truth).square().mean() for image in images)
    assert tv < 0.7 * cg < 0.7 * fbp


def test_photon_noise_has_the_poisson_variance():
    noisy = count_photons(torch.full((100_000,), 3.0), 1e4, torch.Generator().manual_seed(0))
    assert noisy.var().item() == pytest.approx(np.exp(3) / 1e4, rel=0.03)
    assert count_photons(torch.full((10,), 40.0), 1e4, torch.Generator()).isfinite().all()


def test_gaussian_noise_has_the_asked_size_and_is_estimated_from_the_data():
    measurement, _ = measured(128, views=45)
    noisy, expected = (
        measurement.with_noise(0.1, 2, torch.Generator().manual_seed(0)),
        0.1 * measurement.data.std().item(),
    )
    assert (noisy.data - measurement.data).std().item() == pytest.approx(expected, rel=0.03)
    np.testing.assert_allclose(noisy.physics.noise_level(noisy.data), expected, rtol=0.1)

from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse.linalg
import skimage.transform
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import measured
from uqrecon.modalities.lesions import disc
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.linogram import LinogramProjector
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.noise import count_photons
from uqrecon.physics.radon import RELEASED, Radon, Tuning
from uqrecon.physics.solvers import least_squares, total_variation

LINOGRAM = Tuning(matrix_limit=0)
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


@given(geometries(), st.sampled_from([RELEASED, LINOGRAM]))
def test_adjoint_is_exact_and_is_the_gradient(geometry, tuning):
    physics, generator = Radon(geometry, tuning=tuning), torch.Generator().manual_seed(0)
    x = torch.rand(3, 1, geometry.size, geometry.size, generator=generator, requires_grad=True)
    y = torch.rand(3, len(geometry.angles), geometry.detectors, generator=generator)
    product = (physics.forward(x) * y).sum()
    assert product.item() == pytest.approx((x * physics.adjoint(y)).sum().item(), rel=1e-5)
    torch.testing.assert_close(torch.autograd.grad(product, x)[0], physics.adjoint(y))


@given(geometries(), st.sampled_from([1, 2, 9]))
def test_linogram_agrees_with_the_stored_matrix(geometry, batch):
    stored, free = Radon(geometry), Radon(geometry, tuning=LINOGRAM)
    assert isinstance(free.projector, LinogramProjector)
    noise = np.random.default_rng(0).random((batch, 1, geometry.size - 8, geometry.size - 8))
    x = torch.tensor(scipy.ndimage.gaussian_filter(np.pad(noise, [(0, 0), (0, 0), (4, 4), (4, 4)]), (0, 0, 1.5, 1.5)))
    y = stored.forward(x.float())
    assert (free.forward(x.float()) - y).abs().max() < 0.012 * y.max()


def test_linogram_gives_the_same_for_many_images_at_once():
    singly, together = (LinogramProjector(Geometry.equiangular(24, 31), torch.device("cpu")) for _ in range(2))
    together.batch, images = 3, torch.rand(5, 24, 24, generator=torch.Generator().manual_seed(0))
    rays = singly.project(images)
    torch.testing.assert_close(together.project(images), rays)
    torch.testing.assert_close(together.transpose(rays), singly.transpose(rays))


def test_many_views_need_no_more_memory_than_their_rays():
    geometry = Geometry.equiangular(256, 1152)
    assert Radon(geometry).projector.nbytes <= 20 * 1152 * geometry.detectors


@st.composite
def scanners(draw):
    size, views = draw(st.integers(16, 28)), round(2 ** draw(st.floats(3, 13)))
    source = draw(st.sampled_from([None, 0.9 * size, 3.0 * size]))
    pitch, arc = draw(st.sampled_from([0.4, 1.0, 1.7])), draw(st.sampled_from([1.5, np.pi, 4.5, 2 * np.pi]))
    cells = round(size / pitch * draw(st.sampled_from([0.6, 1.5])))
    uneven = draw(st.sampled_from([0, 1])) * np.random.default_rng(views).uniform(0, 0.2, views)
    offset = cells * pitch * draw(st.sampled_from([0, 0.02, 0.4]))
    curved = source is not None and draw(st.booleans())
    return Geometry(size, tuple(angles(views, arc) + uneven), cells, pitch, offset, source, curved=curved)


@given(scanners())
@example(Geometry.equiangular(16, 8192))
@example(Geometry.equiangular(24, 8, fan=True))
def test_no_step_that_a_stage_can_take_grows_an_error(geometry):
    physics, size = Radon(geometry, tuning=Tuning()), geometry.size

    def normal(vector):
        image = torch.tensor(vector, dtype=torch.float32).view(1, 1, size, size)
        return physics.adjoint(physics.precondition(physics.forward(image))).flatten().double().numpy()

    operator = scipy.sparse.linalg.LinearOperator((size**2, size**2), normal, dtype=float)
    (largest,), _ = scipy.sparse.linalg.eigsh(operator, 1, v0=np.random.default_rng(0).normal(size=size**2), tol=1e-2)
    assert 0.85 < largest <= 1  # so ‖I − ηAᵀWA‖ ≤ 1 for every η up to 2
    assert physics.spectrum.min() >= 0


@pytest.mark.parametrize("views", [20, 21, 30, 45, 64])
def test_simulated_views_are_distinct_directions(views):
    geometry = Geometry.equiangular(64, views)
    np.testing.assert_allclose(geometry.gaps()[0], [np.pi / views] * views)
    assert geometry.angles[1] == pytest.approx((2 if views % 2 else 1) * np.pi / views)


@pytest.mark.parametrize(("arc", "source"), [(np.pi, None), (2 * np.pi, None), (2.0, None), (4.0, 100.0)])
def test_thinning_keeps_exactly_the_asked_number_of_directions(arc, source):
    geometry = Geometry(64, angles(180, arc), 92, source=source)
    for count in (20, 45):
        gaps = np.sort(geometry.with_views(geometry.nearest_views(count)).gaps()[0])
        assert len(gaps) == count
        assert gaps[-2] < 2.1 * gaps[0]


@pytest.mark.parametrize("tuning", [RELEASED, LINOGRAM])
def test_disc_projects_to_its_chord_lengths(tuning):
    geometry = Geometry(64, angles(7), 80, spacing=1.2, offset=2.0)
    t, u = np.array(geometry.angles)[:, None], (np.arange(80) - 39.5) * 1.2 + 2.0
    chords = 2 * np.sqrt(np.maximum(RADIUS**2 - (u - (9 * np.cos(t) + 7 * np.sin(t))) ** 2, 0))
    assert np.abs(Radon(geometry, tuning=tuning).forward(disc_image())[0].numpy() - chords).mean() < 0.06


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
        Geometry(64, angles(180), 50, offset=19.0),
        Geometry(64, angles(240), **FAN | {"detectors": 80}, offset=-45.0),
    ],
    ids=["even", "odd", "half turn", "uneven", "flat fan", "curved fan", "short scan", "half beam", "half fan"],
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


def test_fbp_drops_what_its_grid_cannot_hold():
    fine = Geometry(32, angles(200, np.pi), 200, spacing=0.25)
    ripple = torch.tensor(np.cos(2 * np.pi * 0.9 * fine.positions) * np.hanning(200)).float().expand(1, 200, -1)
    assert Radon(fine).direct(ripple).abs().max() < 1e-3  # 0.9 cycles a pixel would alias to rings of about 1


def test_fbp_of_truncated_views_has_no_bright_rim():
    geometry = Geometry(64, angles(100, np.pi), 44)
    chords = 2 * np.sqrt(29**2 - geometry.positions**2)
    image = Radon(geometry).direct(torch.tensor(chords).float().expand(1, 100, -1))[0, 0]
    assert (image[torch.tensor(disc((64, 64), np.array([31.5, 31.5]), 20)) == 1] - 1).abs().max() < 0.1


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

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support import centred_fft
from uqrecon.model.architecture import Architecture
from uqrecon.model.split import SplitDenoiser
from uqrecon.physics import fourier
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.masks import line_mask, point_mask
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import chebyshev, least_squares

sides = st.integers(16, 37)


def operator(coils, shape, share=0.3, batch=1, whole_lines=True, sets=1, **solving):
    """Random masks, and maps that are orthonormal at each pixel but not at all smooth."""
    generator = torch.Generator().manual_seed(0)
    mask = torch.rand(batch, 1 if whole_lines else shape[0], shape[1], generator=generator) < share
    vectors = torch.randn(batch, *shape, coils, min(sets, coils), dtype=torch.complex64, generator=generator)
    maps = torch.linalg.qr(vectors).Q.permute(0, 4, 3, 1, 2)
    return fourier.Fourier(fourier.Sampler(mask), maps, fourier.Solving(**solving), channels=2 * sets)


@given(sides, sides)
def test_centred_fft_equals_numpys_and_inverts(height, width):
    image = torch.randn(2, height, width, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(fourier.centred_fft(image), centred_fft(image.numpy()), atol=1e-5)
    torch.testing.assert_close(fourier.centred_ifft(fourier.centred_fft(image)), image)


@given(sides, sides, st.integers(1, 5), st.booleans(), st.integers(1, 2))
def test_adjoint_is_exact_also_on_stacked_copies(height, width, coils, whole_lines, sets):
    physics, generator = operator(coils, (height, width), 0.3, 2, whole_lines, sets), torch.Generator().manual_seed(1)
    x = torch.randn(4, 2 * sets, height, width, generator=generator)
    y = torch.randn(4, coils, height, width, dtype=torch.complex64, generator=generator)
    assert (physics.forward(x) * y.conj()).sum().real.item() == pytest.approx(
        (x * physics.adjoint(y)).sum().item(), abs=1e-3
    )
    torch.testing.assert_close(physics.forward(x)[2:], physics.forward(x[2:]))


@given(sides, sides, st.booleans())
def test_sampling_and_back_equals_numpys_zero_filling(height, width, whole_lines):
    rng = np.random.default_rng(0)
    coils, mask = (
        rng.normal(size=(1, 2, height, width)) + 0j,
        rng.random((1, 1 if whole_lines else height, width)) < 0.4,
    )
    sampler = fourier.Sampler(torch.tensor(mask))
    filled = sampler.invert(sampler.sample(torch.tensor(coils, dtype=torch.complex64)))
    np.testing.assert_allclose(centred_fft(filled.numpy()), centred_fft(coils) * mask, atol=1e-5)


def test_the_gradient_of_the_misfit_is_the_adjoint_of_the_residual():
    physics = operator(3, (16, 20), sets=2)
    state = torch.randn(1, 4, 16, 20, requires_grad=True)
    (physics.forward(state).abs().square().sum() / 2).backward()
    torch.testing.assert_close(state.grad, physics.adjoint(physics.forward(state)), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("coils", "whole_lines"), [(1, True), (3, True), (8, True), (8, False)])
def test_the_data_steps_gradient_equals_its_differences(coils, whole_lines):
    """The step is affine in the state and the data, so a difference is exact."""
    physics, generator = operator(coils, (16, 20), whole_lines=whole_lines, sets=2), torch.Generator().manual_seed(1)
    state, change, truth, other, probe = torch.randn(5, 2, 4, 16, 20, generator=generator)
    data, data_change = physics.forward(truth).requires_grad_(), physics.forward(other)
    before = (physics.data_step(state.requires_grad_(), data) * probe).sum()
    by_state, by_data = torch.autograd.grad(before, (state, data))
    after = (physics.data_step(state + change, data + data_change) * probe).sum()
    expected = (by_state * change).sum() + (by_data.conj() * data_change).real.sum()
    assert (after - before).item() == pytest.approx(expected.item(), abs=1e-3)


@pytest.mark.parametrize("brightness", [1, 0])
def test_least_squares_stops_at_the_closed_form_once_it_has_converged(brightness):
    physics, state = operator(1, (32, 32), 1, start_steps=50, penalty=(0, 0.2)), brightness * torch.rand(1, 2, 32, 32)
    solution = least_squares(Measurement(physics.forward(state), physics, torch.ones(1)))
    torch.testing.assert_close(solution, state / torch.tensor([1, 1.2]).view(2, 1, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("order", range(2, 17))
def test_the_polynomial_step_never_overshoots_and_is_strong_where_the_gradient_is_weak(order):
    eigenvalues = torch.linspace(0, 1, 2001, dtype=torch.float64)
    inverse = chebyshev(lambda x: eigenvalues * x, torch.ones_like(eigenvalues), order)
    assert inverse.min() > 0
    assert (inverse * eigenvalues).max() <= 1
    assert inverse[0] == pytest.approx(2 / 3 * order * (order + 1) / 1.25)


@given(st.integers(1, 6), st.floats(0.1, 1), st.booleans())
def test_stages_stay_bounded_whatever_their_weights(coils, share, whole_lines):
    physics, generator = operator(coils, (16, 24), share, 1, whole_lines, 2), torch.Generator().manual_seed(1)
    truth = physics.constrain(torch.rand(1, 4, 16, 24, generator=generator))
    measurement = Measurement(physics.forward(truth), physics, torch.ones(1))
    denoiser = SplitDenoiser(Architecture(channels=4, stages=8, varied_stages=1, widths=(4,), correction_limit=0.01))
    with torch.no_grad():
        for parameter in denoiser.parameters():
            parameter.normal_(0, 2, generator=generator)
        error = (denoiser.encode(measurement).state - truth).norm()
    assert error <= (least_squares(measurement) - truth).norm() + 7 * 0.01 * truth.numel() ** 0.5


@pytest.mark.parametrize("whole_lines", [True, False])
def test_perturbations_fall_on_measured_samples_only(whole_lines):
    physics = operator(2, (32, 32), whole_lines=whole_lines)
    measurement = Measurement(physics.forward(torch.rand(1, 2, 32, 32)), physics, torch.ones(1))
    noisy = measurement.with_noise(0.1, 3, torch.Generator().manual_seed(0))
    assert torch.equal(noisy.data != 0, (measurement.data != 0).expand(3, -1, -1, -1))
    assert (noisy.data - measurement.data).norm() / noisy.data.norm() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("seed", range(6))
def test_point_masks_have_a_full_centre_and_about_their_acceleration(seed):
    mask = point_mask((96, 128), 6, 12, np.random.default_rng(seed))
    assert mask[42:54, 58:70].all()
    assert 1 / mask.mean() == pytest.approx(6, rel=0.15)


@pytest.mark.parametrize("kind", ["random", "equispaced", "equispaced_fraction"])
@pytest.mark.parametrize(("acceleration", "fraction"), [(4, 0.08), (8, 0.04)])
@pytest.mark.parametrize("lines", [320, 368, 213])
def test_masks_equal_fastmris(kind, acceleration, fraction, lines):
    subsample = pytest.importorskip("fastmri.data.subsample")
    for name in ("file1000000.h5", "file_brain_AXT1_201.h5", "a.h5"):
        seed = tuple(map(ord, name))
        theirs, _ = subsample.create_mask_for_mask_type(kind, [fraction], [acceleration])((1, lines, 2), seed=seed)
        np.testing.assert_array_equal(
            line_mask(lines, Acquisition(acceleration=acceleration, mask=kind), seed), theirs.ravel()
        )


def test_acceleration_one_keeps_every_line_and_a_full_centre_is_refused():
    assert line_mask(33, Acquisition(acceleration=1), 0).all()
    with pytest.raises(ValidationError, match="line budget"):
        Acquisition(acceleration=4, center_fraction=0.25)

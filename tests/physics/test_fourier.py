import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support import brain, centred_fft
from uqrecon.physics import fourier
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.coils import coil_maps
from uqrecon.physics.masks import line_mask
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.solvers import least_squares

sides = st.integers(16, 37)


def operator(coils, shape, acceleration=4, batch=1):
    generator = torch.Generator().manual_seed(0)
    masks = [line_mask(shape[1], Acquisition(acceleration=acceleration), seed) for seed in range(batch)]
    return fourier.Fourier(
        torch.tensor(np.stack(masks)), torch.stack([coil_maps(coils, shape, generator) for _ in masks])
    )


@given(sides, sides)
def test_centred_fft_equals_numpys_and_inverts(height, width):
    image = torch.randn(2, height, width, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(fourier.centred_fft(image), centred_fft(image.numpy()), atol=1e-5)
    torch.testing.assert_close(fourier.centred_ifft(fourier.centred_fft(image)), image)


@given(sides, sides, st.integers(1, 5))
def test_adjoint_is_exact_also_on_stacked_copies(height, width, coils):
    physics, generator = operator(coils, (height, width), batch=2), torch.Generator().manual_seed(1)
    x = torch.randn(4, 2, height, width, generator=generator)
    y = torch.randn(4, coils, height, width, dtype=torch.complex64, generator=generator)
    assert (physics.forward(x) * y.conj()).sum().real.item() == pytest.approx(
        (x * physics.adjoint(y)).sum().item(), abs=1e-3
    )
    torch.testing.assert_close(physics.forward(x)[2:], physics.forward(x[2:]))


@pytest.mark.parametrize("brightness", [1, 0])
def test_least_squares_stops_at_the_closed_form_once_it_has_converged(brightness):
    physics, state = operator(1, (32, 32), acceleration=1), brightness * torch.rand(1, 2, 32, 32)
    physics.start_steps = 50
    solution = least_squares(Measurement(physics.forward(state), physics, torch.ones(1)))
    torch.testing.assert_close(solution, state / torch.tensor([1, 1.2]).view(2, 1, 1), atol=1e-4, rtol=0)


def test_estimated_maps_match_the_true_ones_inside_the_head():
    image, physics = torch.tensor(brain(96, 1).T[None]), operator(8, (96, 96), acceleration=2)
    filled = torch.fft.ifft(physics.sample(image * physics.maps), norm="ortho")
    agreement = (fourier.estimate_sensitivities(filled, physics.lines) * physics.maps.conj()).sum(1, keepdim=True).abs()
    assert agreement[image > 100].mean() > 0.98


def test_perturbations_fall_on_sampled_lines_only():
    physics = operator(2, (32, 32))
    measurement = Measurement(physics.forward(torch.rand(1, 2, 32, 32)), physics, torch.ones(1))
    noisy = measurement.with_noise(0.1, 3, torch.Generator().manual_seed(0))
    assert torch.equal(noisy.data != 0, (measurement.data != 0).expand(3, -1, -1, -1))
    assert (noisy.data - measurement.data).norm() / noisy.data.norm() == pytest.approx(0.1, rel=0.1)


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

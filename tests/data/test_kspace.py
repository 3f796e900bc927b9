"""However k-space was saved, it gives the right image or a refusal that names the cause."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.kspace_support import head, lines, magnitude, measured, psnr, ring, solved
from tests.support import brain, centred_fft
from uqrecon.data.kspace import KSpace
from uqrecon.data.kspace_pattern import band
from uqrecon.data.scan import Volume
from uqrecon.errors import InputError
from uqrecon.modalities.mri import MRI

FULL, LINES, INDEX = head(), lines(64), np.arange(64)
TRUTH = magnitude(FULL)
POINTS = (np.random.default_rng(0).random((64, 64)) < 0.5) | np.outer(abs(INDEX - 32) < 8, abs(INDEX - 32) < 8)
INCOMPLETE = {
    "gaps": LINES,
    "single samples": POINTS,
    "partial Fourier": INDEX >= 16,
    "asymmetric echo": (INDEX >= 12)[:, None],
    "asymmetric echo with gaps": (INDEX >= 12)[:, None] & LINES,
    "phase first": LINES[:, None],
}
both_physics = pytest.mark.parametrize("options", [None, {}], ids=["fresh", "released"])


def scan(kspace, **keys):
    return KSpace(kspace[None], **keys)


@both_physics
@pytest.mark.parametrize("with_key", [False, True])
@pytest.mark.parametrize("mask", INCOMPLETE.values(), ids=INCOMPLETE)
def test_any_mask_is_found_and_used_whole(mask, with_key, options):
    value = scan(FULL * mask, mask=mask if with_key else None)
    sample = measured(value, options)
    assert not value.complete
    assert (sample.source, sample.truth) == ("measured", None)
    assert MRI().observe(sample)[1]["acceleration"] == pytest.approx(1 / mask.mean(), rel=0.03)
    assert psnr(solved(value, options), TRUTH) > max(28, psnr(magnitude(FULL * mask), TRUTH) - 0.01)


def test_undersampling_along_the_other_axis_gives_the_transposed_image():
    plain = scan(FULL[:, 4:-4] * LINES, pixel_spacing=(1, 2))
    swapped = scan((FULL[:, 4:-4] * LINES).swapaxes(1, 2), pixel_spacing=(2, 1))
    np.testing.assert_allclose(solved(swapped).T, solved(plain), atol=1e-4)
    assert np.abs(np.diag(swapped.grid.affine))[:2].tolist() == [1, 2]


@both_physics
@pytest.mark.parametrize("shift", [(8, 0), (-13, 9), (32, 32)], ids=["readout", "both axes", "uncentred"])
@pytest.mark.parametrize("mask", [LINES, INDEX >= 0], ids=["undersampled", "complete"])
def test_an_echo_off_centre_costs_nothing(shift, mask, options):
    moved, plain = scan(np.roll(FULL * mask, shift, (1, 2))), scan(FULL * mask)
    assert moved.complete == mask.all()
    np.testing.assert_allclose(solved(moved, options), solved(plain, options), atol=1e-4)


@pytest.mark.parametrize("size", [64, 63])
def test_an_image_left_in_the_corners_is_moved_back(size):
    images = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(head(size), (1, 2)), norm="ortho"), (1, 2))
    value = scan(np.fft.fftshift(np.fft.fft2(images, norm="ortho"), (1, 2)) * lines(size))
    np.testing.assert_allclose(solved(value), solved(scan(head(size) * lines(size))), atol=1e-3)
    assert "corners" in value.notes[-1]


def test_an_image_split_along_one_axis_is_left_and_named():
    assert "fftshift may be missing" in scan(FULL * (-1) ** INDEX).notes[-1]
    assert not any("fftshift" in note for note in scan(FULL).notes)


@both_physics
@pytest.mark.parametrize("floor", [0, 1e-16], ids=["zero", "nearly zero"])
def test_padding_is_no_part_of_the_image(floor, options):
    padded = FULL * np.where((INDEX >= 9) & (INDEX < 56), 1, floor)
    assert scan(padded).complete
    assert scan(padded).describe().endswith("47 of 47 lines")
    image = solved(scan(padded * LINES), options)
    assert psnr(image, magnitude(padded)) > psnr(image, TRUTH) + 3


def test_chance_zeros_in_integer_data_are_measurements():
    kspace = np.round(head(coils=1) * 50)
    assert (kspace == 0).any()
    assert scan(kspace).complete


@given(st.integers(48, 400), st.integers(0, 11), st.integers(1, 4))
def test_even_padding_is_found_to_within_a_step(length, pad, step):
    inside = (np.arange(length) >= pad) & (np.arange(length) < length - pad)
    found = band(inside & lines(length, step))
    assert found[inside & lines(length, step)].all()
    assert abs(found.sum() - inside.sum()) < 2 * step or (found.all() and pad <= step)


@both_physics
def test_sense_needs_no_centre_lines_with_given_maps(options):
    value = scan(FULL * (INDEX % 2 == 1), sensitivities=ring(6, 64, 64))
    assert psnr(solved(value, options), TRUTH) > 38


@both_physics
def test_a_smaller_reference_scan_of_another_contrast_gives_the_maps(options):
    other = centred_fft(TRUTH**0.5 * (TRUTH > 0.05) * ring(6, 64, 64) * 1e3j)[None, :, 16:48, 20:44]
    assert psnr(solved(scan(FULL * (INDEX % 2 == 0), reference=other), options), TRUTH) > (28 if options == {} else 34)


def test_a_larger_recon_size_zero_pads_and_a_smaller_one_crops():
    value = scan(FULL[..., 11:53], recon_size=(48, 64), pixel_spacing=2)
    expected = magnitude(FULL * ((INDEX >= 11) & (INDEX < 53)))[8:56]
    assert value.complete
    assert value.grid.shape == (64, 48, 1)
    np.testing.assert_allclose(solved(value, acceleration=1), expected, atol=1e-4)


def test_named_axes_may_come_in_any_order():
    turned = KSpace((FULL * POINTS).transpose(2, 1, 0), "phase,readout,coil", mask=POINTS.T)
    np.testing.assert_allclose(solved(turned), solved(scan(FULL * POINTS)), atol=1e-4)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ((FULL * (INDEX % 2 == 0))[None], "no centre lines"),
        ((head(coils=16) * LINES).transpose(1, 2, 0)[None], "no echo along .* phase axis.*axes="),
        (head(coils=16).transpose(1, 2, 0), "no echo along .* phase axis.*axes="),
        (FULL.transpose(1, 2, 0)[None], "readout, phase.*axes="),
        (FULL, "as coils do"),
        (FULL * LINES, "as coils do"),
        ((TRUTH * ring(6, 64, 64))[None], "images, not k-space"),
    ],
)
def test_slips_are_refused_by_name(array, cause):
    with pytest.raises(InputError, match=cause):
        KSpace(array)


def test_slices_frames_and_echoes_are_not_taken_for_coils():
    bend = np.exp(3j * np.arange(5)[:, None, None] * np.linspace(-1, 1, 64) ** 2)
    for images in (brain(64, 5).T, np.stack([TRUTH] * 5), TRUTH * bend * 0.7 ** np.arange(5)[:, None, None]):
        assert KSpace(centred_fft(images)).slices == 5


def test_a_setting_that_the_scan_cannot_use_is_refused():
    assert MRI().check(Volume.of(scan(FULL)), {"acceleration"}) == []
    for kspace, setting in ((FULL, "coils"), (FULL * LINES, "acceleration")):
        with pytest.raises(InputError, match=f"{setting} can't be set"):
            MRI().check(Volume.of(scan(kspace)), {setting})

import numpy as np
import pytest
import skimage.transform
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.sinograms import WATER, spread, torso, torso_keys, torso_scan
from uqrecon import InputError
from uqrecon.data.sinogram import Sinogram

HALF, FULL = spread(45), spread(45, 2 * np.pi)
SCANNERS = {
    "half turn": (HALF, {}),
    "full turn": (FULL, {}),
    "dense": (spread(361, np.pi * 361 / 360), {}),
    "fan": (FULL, {"source": 500.0, "cells": 110}),
    "short fan": (spread(60, 4.2), {"source": 500.0, "cells": 110}),
    "truncated": (FULL, {"cells": 44}),
}


def offset_of(scan):
    return scan.geometry.offset / scan.geometry.spacing


def fbp_of(scan):
    return scan.fbp(torch.as_tensor(scan.read(scan.load(True), 0)["sinogram"])[None], scan.geometry.size)[0, 0].numpy()


def said(scan, words):
    return any(words in note for note in scan.notes)


@given(st.sampled_from(list(SCANNERS)), st.floats(0.5, 6), st.sampled_from([-1, 1]))
def test_centre_of_rotation_is_found_and_reported(name, distance, side):
    angles, scanner = SCANNERS[name]
    scan = torso_scan(angles, scanner=scanner | {"offset": side * distance, "photons": 1e5})
    assert offset_of(scan) == pytest.approx(side * distance, abs=0.2)
    assert said(scan, "centre of rotation was found")


@pytest.mark.parametrize("name", SCANNERS)
@pytest.mark.parametrize("photons", [None, 1e4])
def test_centred_scan_stays_exactly_centred(name, photons):
    angles, scanner = SCANNERS[name]
    scan = torso_scan(angles, scanner=scanner | {"photons": photons})
    assert scan.geometry.offset == 0
    assert not said(scan, "centre")


def test_given_centre_is_used_as_it_is():
    assert torso_scan(HALF, scanner={"offset": 3}, detector_offset=0).geometry.offset == 0


def test_undeclared_half_fan_is_found():
    scan = torso_scan(spread(180, 2 * np.pi), scanner={"source": 500.0, "cells": 50, "offset": 17}, image_size=None)
    assert offset_of(scan) == pytest.approx(17, abs=0.2)
    assert scan.complete
    assert scan.geometry.size > 75


def test_scikit_images_half_cell_is_found():
    rays = skimage.transform.radon(1 + torso(64) / 1000, np.degrees(HALF)).T
    assert offset_of(Sinogram(rays / 20, HALF)) == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rays: np.exp(-rays), "transmission"),
        (lambda rays: 40 * np.exp(-rays), "counts"),
        (lambda rays: -rays, "sign"),
        (lambda rays: np.log(3e4) - rays, "−ln"),
        (lambda rays: rays - np.log(3e4 * np.linspace(0.8, 1, 92)), "flat field"),
    ],
)
@pytest.mark.parametrize("photons", [None, 1e4])
def test_data_that_are_not_line_integrals_are_refused(change, cause, photons):
    with pytest.raises(InputError, match=cause):
        torso_scan(HALF, change, {"photons": photons})


@pytest.mark.parametrize("level", [0.4, -0.3])
def test_flat_field_of_another_brightness_is_taken_off(level):
    plain, shifted = (torso_scan(spread(90), lambda rays, add=add: rays + add, {"photons": 1e5}) for add in (0, level))
    assert np.abs(fbp_of(shifted) - fbp_of(plain)).mean() < 1
    assert said(shifted, "air reads")
    assert not plain.notes


@pytest.mark.parametrize("scale", [1 / 81.4, 1 / np.log(10), 1.7, 6])
def test_another_scale_or_material_is_attenuation(scale):
    scan = torso_scan(spread(90), lambda rays: scale * rays)
    assert said(scan, "not HU")
    assert fbp_of(scan)[26:38, 31:35].mean() == pytest.approx(scale * WATER, rel=0.02)
    assert scan.units.water == pytest.approx(scale * WATER, rel=0.1)


def test_lengths_in_centimetres_are_never_called_hounsfield_units():
    centimetres = {"detector_spacing": 0.5, "pixel_spacing": 0.5}
    assert not torso_scan(HALF, **centimetres).units.hounsfield
    for keys in (centimetres | {"mu_water": WATER}, {"mu_water": 10 * WATER * 1.5}):
        with pytest.raises(InputError, match="scale looks wrong"):
            torso_scan(HALF, **keys)


@pytest.mark.parametrize("views", [8, 45])
@pytest.mark.parametrize("energy", [0.88, 1.2])
def test_a_body_is_in_hounsfield_units_at_any_tube_voltage(views, energy):
    assert torso_scan(spread(views), lambda rays: energy * rays, {"photons": 1e4}).units.hounsfield


def test_only_the_array_and_angles_are_needed():
    scan = Sinogram(torch.tensor(torso_keys(HALF)["array"]).T, HALF, "detector,view")
    assert (scan.grid.shape, scan.pixel, scan.units.hounsfield) == ((92, 92, 1), 1, False)
    assert said(scan, "spacing is unknown")


def test_pixels_are_as_wide_as_cells_unless_the_object_would_not_fit():
    assert torso_scan(HALF, pixel_spacing=None).pixel == 5
    assert torso_scan(HALF, pixel_spacing=None, image_size=40).pixel == pytest.approx(5 * 92 / 40)
    assert torso_scan(HALF, pixel_spacing=10, image_size=None).geometry.size == 46
    assert torso_scan(FULL, scanner={"source": 500.0}, pixel_spacing=None, image_size=None).pixel == pytest.approx(5)


def test_truncation_is_named_and_has_no_truth():
    scan = torso_scan(spread(90), scanner={"field": 0.7, "cells": 64})
    assert said(scan, "truncated")
    assert (scan.complete, scan.air, scan.units.hounsfield) == (False, 0, True)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_empty_scan_is_accepted(noise):
    scan = Sinogram(np.random.default_rng(0).normal(0, noise, (45, 64)), HALF, detector_spacing=1)
    assert (scan.geometry.offset, scan.truncated, scan.radius) == (0, False, 0)

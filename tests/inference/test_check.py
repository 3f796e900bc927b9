"""A measurement that isn't what it claims to be fails, with its likely causes."""

import numpy as np
import pytest
import torch

import uqrecon
from tests.support import ROOT, SHARED, brain, centred_fft, chest, needs_shared
from uqrecon import InputError
from uqrecon.data.scan import Volume
from uqrecon.inference.check import complaint, least_misfit
from uqrecon.physics.coils import coil_maps

# A chest of discs: x, y and radius in mm, and density.
DISCS = [(-45, 0, 90, 0.6), (50, 15, 85, 0.6), (-70, -10, 40, -0.5), (80, 5, 35, -0.5), (5, 70, 14, 0.7)]
TURN = np.arange(45) * 2 * np.pi / 45


def sinogram(angles, source=None, offset=0.0, photons=1e4):
    """Closed-form line integrals on 184 cells that are 2.8 mm apart at the axis."""
    p, t = np.broadcast_arrays((np.arange(184) - 91.5) * 2.8 + offset, angles[:, None])
    if source:
        p, t = source * np.sin(np.arctan(p / source)), t - np.arctan(p / source)
    chords = sum(
        2 * d * np.sqrt(np.maximum(r**2 - (p - x * np.cos(t) + y * np.sin(t)) ** 2, 0)) for x, y, r, d in DISCS
    )
    return -np.log(np.random.default_rng(0).poisson(photons * np.exp(-0.0192 * chords)) / photons)


def scan(rays, angles, source=None):
    fan = {"source_distance": source, "detector_distance": source, "detector_spacing": 5.6} if source else {}
    return uqrecon.Sinogram(rays, angles, pixel_spacing=2.8, image_size=128, detector_offset=0, **fan)


def opened(value, **settings):
    return uqrecon.load().reconstructor(value, settings).open(Volume.of(value))


SLIPS = {
    "end point included": lambda: scan(sinogram(TURN), np.linspace(0, 2 * np.pi, 45)),
    "half a turn called a whole one": lambda: scan(sinogram(TURN / 2), TURN),
    "axis off centre": lambda: scan(sinogram(TURN, offset=9), TURN),
    "fan called parallel": lambda: scan(sinogram(TURN, 400), TURN),
    "distances doubled": lambda: scan(sinogram(TURN, 300), TURN, 600),
    "turning the other way": lambda: scan(sinogram(TURN, 400), -TURN, 400),
}


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
def test_wrong_geometry_fails_and_names_the_angles_and_distances(slip):
    with pytest.raises(InputError, match="no image explains this measurement.*angles.*distance"):
        uqrecon.load().reconstruct(slip())


@pytest.mark.parametrize("photons", [2e3, 1e7])
@pytest.mark.parametrize("source", [None, 400])
def test_the_right_geometry_passes_at_any_noise(source, photons):
    assert complaint(opened(scan(sinogram(TURN, source, photons=photons), TURN, source))) is None


def test_unchecked_it_gives_an_image_with_the_warning_and_no_error_bar():
    result = uqrecon.load().reconstruct(SLIPS["end point included"](), check=False)
    assert result.halfwidth is None
    assert "no image explains" in result.summary["warnings"][-1]


def test_another_scans_coil_maps_fail():
    maps = coil_maps(8, (64, 64), torch.Generator().manual_seed(0)).numpy()
    kspace = centred_fft(brain(64, 1).T[:, None] * maps) * (np.arange(64) % 2 == 0)
    assert complaint(opened(uqrecon.KSpace(kspace, sensitivities=maps))) is None
    with pytest.raises(InputError, match="no image explains this measurement.*sensitivities"):
        uqrecon.load().reconstruct(uqrecon.KSpace(kspace, sensitivities=maps[::-1].copy()))


def test_a_model_that_diverges_fails(tmp_path):
    content = torch.load(ROOT / "tests" / "released" / "ct.pt")
    content["denoiser.top.head.bias"] += 40
    torch.save(content, tmp_path / "model.pt")
    with pytest.raises(InputError, match="fits the measurement worse than a blank image"):
        uqrecon.load(tmp_path / "model.pt").reconstruct(scan(sinogram(TURN), TURN))


@pytest.mark.parametrize("image", [uqrecon.Image(chest(64, 1)), uqrecon.Image(brain(64, 1), modality="mri")])
def test_flawed_but_sound_scanners_pass(image):
    measured = opened(image, simulator="broad")
    draws = (measured.redrawn(draw, 64) for draw in range(25))
    limit = measured.modality.misfit_limit
    assert max(least_misfit(draw.sample(draw.batch([0])).measurement, limit) for draw in draws) < limit


@needs_shared
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("raw_ct/rods_neutron.tif", {"angles": "0:360.786"}),
        ("raw_ct/pin", {}),
        ("raw_mri/brain_gre_16_coils.dat", {}),
        ("raw_mri/brain_prescan_16_coils.npy", {"axes": "coil,readout,phase"}),
    ],
)
def test_the_least_tidy_real_scans_pass(name, options):
    assert complaint(opened(uqrecon.read(SHARED / name, **options))) is None

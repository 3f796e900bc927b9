"""Twix and ISMRMRD files of a known object."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pytest
import twixtools
from scipy.spatial.transform import Rotation

from scripts.raw_files import AXIAL, Protocol, Readout, write_ismrmrd, write_twix
from tests.support import LPS, SHARED, needs_shared, run, write_fastmri
from uqrecon.data.case import Case
from uqrecon.data.datalist import find_dataset
from uqrecon.data.formats import ReadOptions
from uqrecon.data.readers import open_scan, raw_mri
from uqrecon.errors import InputError

SIDE, COILS = 32, 4
PLAIN = Protocol((SIDE, SIDE, 1), (64, 64, 5))
WRITERS = {"scan.h5": write_ismrmrd, "scan.dat": write_twix, "vb.dat": partial(write_twix, vb=True)}


@pytest.fixture(params=WRITERS)
def write(request, tmp_path):
    return partial(WRITERS[request.param], tmp_path / request.param)


@pytest.fixture
def handed(monkeypatch):
    """What the reader hands to `KSpace`."""

    def keys_of(path):
        keys, real = {}, raw_mri.KSpace
        with monkeypatch.context() as patch:
            patch.setattr(
                raw_mri,
                "KSpace",
                lambda array, axes, **given: keys.update(given, array=array) or real(array, axes, **given),
            )
            open_scan(find_dataset([path]).cases[0] if hasattr(path, "stat") else path)
        return keys

    return keys_of


def transform(values, axes, inverse=False):
    function = np.fft.ifftn if inverse else np.fft.fftn
    return np.fft.fftshift(function(np.fft.ifftshift(values, axes), axes=axes, norm="ortho"), axes)


def kspace(shape=(2 * SIDE, SIDE), seed=0):
    """(coils, *shape) of a lumpy blob."""
    rng = np.random.default_rng(seed)
    grid = np.meshgrid(*[np.arange(n) - n // 2 for n in shape], indexing="ij")
    blob = np.exp(-sum(axis**2 for axis in grid) / 60) * rng.uniform(0.8, 1, shape)
    coils = np.stack([blob * np.exp(0.05j * k * grid[0] + 0.02 * k * grid[1]) for k in range(COILS)])
    return transform(coils, tuple(range(1, 1 + len(shape)))).astype(np.complex64)


def lines(values, numbers=None, flags=(), **rest):
    counters = {name: rest.pop(name) for name in list(rest) if name not in ("centre", "position", "directions")}
    numbers = range(values.shape[-1]) if numbers is None else numbers
    return [Readout(values[..., n], counters | {"line": int(n)}, flags, **rest) for n in numbers]


def noise_lines(mixing, count=40):
    white = np.random.default_rng(1).normal(size=(count, COILS, 256, 2)) @ [1, 1j]
    return [Readout(mixing @ one, flags=("noise",)) for one in white]


def scans(path, **options):
    return {case.name: open_scan(case) for case in find_dataset([path], ReadOptions(**options)).cases}


def only(path, **options):
    (scan,) = scans(path, **options).values()
    return scan


def images(scan):
    """(phase, readout, slice), as the output file has them."""
    stacks, (width, height, _) = scan.load(False), scan.grid.shape
    full = np.stack([scan.read(stacks, index)["kspace"] for index in range(scan.slices)])
    magnitude = np.sqrt((np.abs(transform(full, (2, 3), inverse=True)) ** 2).sum(1))
    top, left = (magnitude.shape[1] - height) // 2, (magnitude.shape[2] - width) // 2
    return magnitude[:, top : top + height, left : left + width].T


def test_twixtools_reads_the_generated_file_as_we_do(tmp_path, handed):
    path = write_twix(tmp_path / "scan.dat", PLAIN, lines(kspace()))
    blocks = twixtools.read_twix(str(path), verbose=False, parse_pmu=False, parse_geometry=False)[-1]["mdb"]
    theirs = np.stack([block.data for block in blocks if block.is_image_scan()], -1)
    assert np.array_equal(handed(path)["array"][0], theirs)


def test_averages_are_averaged_and_other_lines_left_out(write, handed):
    full, other = kspace(), kspace(seed=1)
    extras = [
        line for flag in ("phase correction", "navigator", "feedback") for line in lines(9 * other, [16], (flag,))
    ]
    path = write(PLAIN, extras + lines(full + other)[::-1] + lines(full - other, average=1))
    assert np.allclose(handed(path)["array"][0], full, atol=1e-5)
    scan = pickle.loads(pickle.dumps(only(path)))
    assert scan.complete and scan.grid.shape == (SIDE, SIDE, 1) and scan.grid.pixel_spacing == pytest.approx(2)
    assert images(scan).max() == pytest.approx(np.linalg.norm(transform(full, (1, 2), True), axis=0).max(), rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("partitions", [1, 20])
def test_a_point_comes_out_where_it_lay_in_the_patient(write, partitions, seed):
    """From the signal equation, in Siemens' sign, with oblique, off-centre and interleaved slices or one slab."""
    rng = np.random.default_rng(seed)
    directions = Rotation.random(random_state=seed).apply(np.array(AXIAL))
    middle, slab = rng.uniform(-50, 50, 3), partitions > 1
    offset = rng.integers(-6, 7, 3) * [2, 2, 3 * slab]
    point = middle + offset @ directions + (0 if slab else 12) * directions[2]
    steps = [(np.arange(n) - n // 2) / field for n, field in ((64, 128), (40, 80), (partitions, 60))]
    signal = np.exp(2j * np.pi * sum(k * r for k, r in zip(np.meshgrid(*steps, indexing="ij"), offset, strict=True)))
    signal = signal + 0.9 * signal.size**0.5 * kspace(signal.shape)[0] / np.abs(kspace(signal.shape)[0]).max()
    readouts = []
    for number, depth in enumerate([0] if slab else [0, 12, 6, 18]):
        place = {"position": tuple(middle + depth * directions[2]), "directions": tuple(map(tuple, directions))}
        for z in range(partitions):
            strength = 1 if slab or depth == 12 else 0.1
            readouts += lines(strength * signal[None, ..., z], slice=number, partition=z, **place)
    protocol = Protocol((32, 32, partitions), (64, 64, 60 if slab else 5), (40, partitions), oversampling=0.25)
    scan = only(write(protocol, readouts))
    assert scan.grid.shape == (32, 32, partitions if slab else 4)
    brightest = np.unravel_index(images(scan).argmax(), scan.grid.shape)
    assert np.allclose((LPS @ scan.grid.affine @ [*brightest, 1])[:3], point, atol=0.01)


def test_reading_ismrmrd_prints_nothing_and_leaves_the_warning_filters_alone(tmp_path):
    write_ismrmrd(tmp_path / "scan.h5", PLAIN, lines(kspace()))
    show_all = "('default', None, Warning, None, 0)"
    code = f"import uqrecon, warnings; uqrecon.read('scan.h5'); print({show_all} in warnings.filters)"
    result = run([sys.executable, "-c", code], cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("False\n", "")


def test_other_makers_keep_the_directions_of_the_standard(tmp_path):
    scan = only(write_ismrmrd(tmp_path / "scan.h5", PLAIN, lines(kspace()), vendor="other"))
    assert np.allclose((LPS @ scan.grid.affine)[:3, :3], [[0, -2, 0], [2, 0, 0], [0, 0, 5]])


def test_asymmetric_echo_and_partial_fourier_are_placed_by_their_centres(write, handed):
    full = kspace()
    path = write(replace(PLAIN, centres=(8, 0)), lines(full[:, 16:, 8:], centre=16))
    keys, measured = handed(path), np.outer(np.arange(64) >= 16, np.arange(32) >= 8)
    assert np.array_equal(keys["array"][0], full * measured)
    assert np.array_equal(keys["mask"], measured) and keys["acquired"].all() and not only(path).complete


def test_a_lower_phase_resolution_is_padded_to_square_pixels(write):
    full = kspace()
    scan = only(write(replace(PLAIN, steps=(24, 1)), lines(full[..., 4:28])))
    full[..., :4] = full[..., 28:] = 0
    expected = np.linalg.norm(transform(full, (1, 2), True), axis=0)[16:48].T * (32 / 24) ** 0.5
    assert scan.complete and scan.grid.pixel_spacing == pytest.approx(2)
    assert np.allclose(images(scan)[..., 0], expected, atol=1e-5)


@pytest.mark.parametrize("centre", [16, 31])
def test_each_echo_is_a_case_and_reversed_ones_are_turned_round(write, handed, centre):
    full = kspace()[:, 16:]
    path = write(
        PLAIN, lines(full, centre=16) + lines(full[:, ::-1] / 2, None, ("reverse",), centre=centre, contrast=1)
    )
    first, second = find_dataset([path]).cases
    assert [case.name.partition("_")[2] for case in (first, second)] == ["contrast1", "contrast2"]
    assert np.allclose(handed(first)["array"][0], 2 * handed(second)["array"][0])
    assert first.patient == second.patient and "SECRET" not in repr((first, second))
    assert first.stamp() != second.stamp() and first.digest() != second.digest() and first.marks() & second.marks()
    with pytest.raises(InputError, match="holds 2 scans; choose a `part` from contrast1, contrast2"):
        open_scan(Case("scan", path))


def test_embedded_reference_lines_are_image_data(write, handed):
    full, block = kspace(), np.arange(12, 20)
    readouts = lines(full, np.setdiff1d(np.arange(1, 32, 2), block))
    readouts += lines(full, block[1::2], ("reference", "both")) + lines(full, block[::2], ("reference",))
    keys, measured = handed(write(PLAIN, readouts)), np.isin(np.arange(32), block) | (np.arange(32) % 2 == 1)
    assert np.array_equal(keys["mask"], measured) and keys["acquired"].all() and "reference" not in keys
    assert np.array_equal(keys["array"][0], full * measured)


@pytest.mark.parametrize("first", [0, 8])
def test_a_separate_reference_scan_stays_apart_and_serves_every_repetition(write, handed, first):
    full, other = kspace(), kspace(seed=1)[:, 16:48, 8:24]
    reference = [Readout(other[..., n], {"line": first + n}, ("reference",)) for n in range(16)]
    path = write(PLAIN, reference + lines(full, range(0, 32, 2)) + lines(full, range(0, 32, 2), repetition=1))
    for keys in map(handed, find_dataset([path]).cases):
        assert np.array_equal(keys["array"][0], full * (np.arange(32) % 2 == 0))
        assert np.array_equal(keys["reference"][0], np.pad(other, ((0, 0), (0, 0), (8, 8))))


def test_interleaved_repetitions_are_each_others_reference(write, handed):
    full = kspace()
    path = write(PLAIN, lines(full, range(0, 32, 2)) + lines(full, range(1, 32, 2), repetition=1))
    assert np.array_equal(handed(find_dataset([path]).cases[1])["reference"][0], full)


def test_a_slab_accelerated_both_ways_is_cut_along_its_readout(write, handed):
    full = kspace((64, 32, 16))
    measured = (np.add.outer(np.arange(16), np.arange(32)) % 2 == 0) | np.outer(
        abs(np.arange(16) - 8) < 4, abs(np.arange(32) - 16) < 7
    )
    readouts = [line for z in range(16) for line in lines(full[..., z], np.flatnonzero(measured[z]), partition=z)]
    keys = handed(write(Protocol((32, 32, 16), (64, 64, 48)), readouts))
    expected = transform(full, (1,), True).transpose(1, 0, 3, 2)[16:48] * measured
    assert np.array_equal(keys["mask"], measured) and keys["pixel_spacing"] == (3, 2)
    assert np.allclose([keys["array"][index] for index in range(32)], expected, atol=1e-5)
    assert np.allclose(LPS @ keys["affine"] @ [16, 8, 16, 1], [0, 0, 0, 1])


def test_noise_scans_whiten_the_coils(write, handed):
    mixing, full = np.eye(COILS) * [1, 2, 3, 1] + 0.4j * np.eye(COILS, k=1), kspace()
    read = handed(write(PLAIN, noise_lines(mixing) + lines(np.einsum("ab,b...->a...", mixing, full))))["array"][0]
    ratio = np.linalg.norm(read, axis=0) / np.linalg.norm(full, axis=0)  # whitening undoes the mixing, up to a rotation
    assert np.allclose(ratio, np.linalg.norm(mixing) / COILS**0.5, rtol=0.04)
    assert np.allclose(handed(write(PLAIN, noise_lines(np.eye(COILS), 1) + lines(full)))["array"][0], full, atol=0.2)


def test_the_last_measurement_is_the_scan_and_takes_the_noise_of_the_first(tmp_path, handed):
    noise, scan = noise_lines(np.diag([1.0, 2, 3, 4])), lines(kspace())
    two = write_twix(tmp_path / "two.dat", PLAIN, noise + lines(kspace(seed=5)), scan)
    one = write_twix(tmp_path / "one.dat", PLAIN, noise + scan)
    assert np.array_equal(handed(two)["array"][0], handed(one)["array"][0])


def test_a_localiser_gives_a_case_for_each_plane(write):
    sagittal = ((0, 0, 1), (0, 1, 0), (1, 0, 0))
    found = scans(write(PLAIN, lines(kspace()) + lines(kspace(), slice=1, directions=sagittal)))
    assert [np.abs(scan.grid.affine[:3, 2]).argmax() for scan in found.values()] == [2, 0]
    uneven = [line for k, z in enumerate([0, 5, 20]) for line in lines(kspace(), slice=k, position=(0, 0, z))]
    assert [scan.grid.affine[2, 3] for scan in scans(write(PLAIN, uneven)).values()] == [0, 5, 20]


def test_a_dummy_protocol_gives_no_geometry_but_takes_the_users(tmp_path):
    dummy = Protocol((64, 64, 1), (256, 256, 3), centres=(0, 0), sequence="pulseq")
    path = write_twix(tmp_path / "scan.dat", dummy, lines(kspace()))
    assert only(path).grid.shape == (32, 64, 1) and any("spacing is unknown" in note for note in only(path).notes)
    assert only(path, pixel_spacing=1.5).grid.pixel_spacing == pytest.approx(1.5)
    spokes = np.repeat(kspace()[..., 16:17], 32, -1)
    with pytest.raises(InputError, match="non-Cartesian"):
        only(write_twix(path, dummy, lines(spokes)))


def test_what_cannot_be_used_is_refused_by_name(write):
    full = kspace()
    zigzag = lines(full, range(0, 32, 2)) + lines(full, range(1, 32, 2), ("reverse",))
    for protocol, readouts, cause in [
        (PLAIN, zigzag, "EPI"),
        (replace(PLAIN, radial=True), lines(full), "radial"),
        (PLAIN, noise_lines(np.eye(COILS)), "no image lines"),
        (PLAIN, lines(full) + lines(full), "repeat without a counter"),
        (Protocol((30000, 30000, 1), (64, 64, 5), centres=(16, 0)), lines(full), "next to none of the matrix"),
    ]:
        with pytest.raises(InputError, match=cause):
            only(write(protocol, readouts))
    with pytest.raises(InputError, match="no use for 'angles'"):
        only(write(PLAIN, lines(full)), angles="0:180")


def test_a_damaged_file_is_one_case_that_fails_without_naming_the_patient(write):
    path = write(PLAIN, lines(kspace()) + lines(kspace(), contrast=1))
    whole = path.read_bytes()
    for length in (20000, len(whole) // 2, len(whole) - 3000):
        path.write_bytes(whole[:length])
        (case,) = find_dataset([path.parent]).cases
        with pytest.raises(InputError, match="truncated") as error:
            open_scan(case)
        assert "SECRET" not in str(error.value)


@pytest.mark.skipif(not shutil.which("ismrmrd_generate_cartesian_shepp_logan"), reason="needs ismrmrd-tools")
def test_the_reference_generator_gives_back_its_own_coil_images(tmp_path):
    command = ["ismrmrd_generate_cartesian_shepp_logan", "-m", "64", "-c", "4", "-n", "0.001", "-C", "-o"]
    subprocess.run([*command, tmp_path / "full.h5"], check=True, capture_output=True)
    with h5py.File(tmp_path / "full.h5") as file:
        coils = file["dataset/coil_images"][0].view(np.complex64)
    assert np.allclose(images(only(tmp_path / "full.h5"))[..., 0], np.linalg.norm(coils, axis=0)[:, 32:96], atol=0.06)
    subprocess.run([*command, tmp_path / "fast.h5", "-a", "2", "-w", "16"], check=True, capture_output=True)
    assert [scan.complete for scan in scans(tmp_path / "fast.h5").values()] == [False, False]


def test_fastmri_spacing_follows_the_encoded_matrix_and_gaps_need_no_mask(tmp_path):
    path = write_fastmri(tmp_path / "file.h5", shape=(32, 32), recon=(64, 64), mask=np.ones(32))
    with h5py.File(path, "r+") as file:
        view = "<fieldOfView_mm><x>32</x><y>48</y><z>3</z></fieldOfView_mm></encodedSpace>"
        header = file["ismrmrd_header"][()].decode().replace("</encodedSpace>", view)
        del file["ismrmrd_header"], file["mask"]
        file["ismrmrd_header"] = header
    assert only(path).complete and only(path).grid.shape == (64, 64, 2)
    assert np.allclose(np.abs(np.diag(only(path).grid.affine))[:3], [0.75, 0.5, 3])
    with h5py.File(path, "r+") as file:
        file["kspace"][..., 1:10:2] = 0
    assert not only(path).complete


@needs_shared
def test_the_real_phantom_lies_as_its_protocol_says_with_its_bubble_on_top():
    scan = only(SHARED / "raw_mri" / "phantom_oversampled.dat")
    lps, image = LPS @ scan.grid.affine, images(scan)[..., 0]
    assert np.allclose((lps @ [80, 80, 0, 1])[:3], [-2.5897, 53.9224, -53.9995], atol=1e-3)
    assert np.allclose(np.abs(lps[:3, 2]) / 4, [0, 0.03839, 0.99926], atol=1e-4)
    water = image > 0.3 * np.median(image[image > image.mean()])
    rows = np.flatnonzero(water.sum(1) > 8)
    flat_end = max((rows[0], rows[-1]), key=lambda row: water[min(max(row, rows[0] + 2), rows[-1] - 2)].sum())
    assert (lps @ [flat_end, 80, 0, 1])[1] < 53.9 - 50  # air floats, and the front is up
    with pytest.raises(InputError, match="EPI"):
        only(SHARED / "raw_mri" / "epi.dat")

"""Bare arrays, their sidecars and options, and what else a folder may hold."""

import json
import pickle
import shutil
import subprocess

import h5py
import nibabel as nib
import numpy as np
import pytest
import scipy.io
import tifffile

from tests.support import brain, centred_fft, chest, save
from uqrecon.data.datalist import find_dataset
from uqrecon.data.formats import ReadOptions
from uqrecon.data.readers import open_scan
from uqrecon.data.sidecar import is_sidecar
from uqrecon.errors import InputError
from uqrecon.label.guards import self_contained

SHADING = np.exp(-((np.arange(32) - 12 * np.arange(3)[:, None, None]) ** 2) / 900)
KSPACE = centred_fft((brain(32, 2).T[:, None] + 1) * SHADING)[..., 4:28].astype(np.complex64)  # (2, 3, 32, 24)
SINOGRAM = np.tile(np.sqrt(np.maximum(1 - np.linspace(-2, 2, 40) ** 2, 0)), (20, 1))
MATLAB_ORDER = "readout,phase,coil,slice"


def cases(path, **options):
    return find_dataset([path], ReadOptions(**options)).cases


def only(path, **options):
    (case,) = cases(path, **options)
    return pickle.loads(pickle.dumps(open_scan(case)))


def kspace_of(scan):
    return np.stack([scan.kspace[index] for index in range(scan.slices)])


def write_pairs(path, name, values, **others):
    """As MATLAB 7.3 writes: HDF5 after a text block, with reversed axes and (real, imag) pairs."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file[name] = np.rec.fromarrays([values.T.real, values.T.imag], names="real,imag")
        file.update(others)


def write_cfl(path, values):
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, values.shape))} \n")
    values.astype(np.complex64).T.tofile(path)


WRITERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, values: np.save(path, np.asfortranarray(values, ">c16")),
    "a.mat": lambda path, values: scipy.io.savemat(path, {"scan": {"raw": {"data": values}, "TR": 5.0}, "by": "me"}),
    "v73.mat": lambda path, values: write_pairs(path, "scan/data", values, TR=5.0),
    "a.h5": lambda path, values: write_pairs(path, "kspace", values.T),
    "a.cfl": write_cfl,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_kspace_by_options_or_sidecar(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, KSPACE.transpose(2, 3, 1, 0))
    assert np.array_equal(kspace_of(only(path, axes=MATLAB_ORDER)), KSPACE)
    plain = cases(path)[0].digest()
    path.with_suffix(".json").write_text(json.dumps({"axes": MATLAB_ORDER.split(","), "pixel_spacing": 0.5}))
    assert np.array_equal(kspace_of(only(tmp_path)), KSPACE) and only(path).grid.pixel_spacing == 0.5
    assert is_sidecar(path.with_suffix(".json"))
    assert only(path, pixel_spacing="2,8").grid.pixel_spacing == pytest.approx(4)
    assert len({plain, cases(path)[0].digest(), cases(path, pixel_spacing=2)[0].digest()}) == 3


def test_a_variable_is_chosen_by_name_and_brings_the_keys_beside_it(tmp_path):
    angles = np.arange(20) * np.pi / 20
    scipy.io.savemat(tmp_path / "a.mat", {"one": {"p": SINOGRAM, "angles": angles}, "two": 2 * SINOGRAM})
    with pytest.raises(InputError, match=r"one.p \(20, 40\), two \(20, 40\); name .* --variable"):
        only(tmp_path / "a.mat")
    assert np.allclose(only(tmp_path / "a.mat", variable="one.p").geometry.angles, angles)
    scan = only(tmp_path / "a.mat", variable="two", angles="0:180")
    assert np.allclose(scan.geometry.angles, angles) and np.array_equal(scan.sinogram[0], 2 * SINOGRAM)


def test_bart_dimensions_keep_their_meanings(tmp_path):
    echoes = np.stack([KSPACE, 2 * KSPACE]).transpose(3, 4, 2, 0, 1).reshape(32, 24, 1, 3, 1, 2, *[1] * 7, 2)
    write_cfl(tmp_path / "a.cfl", echoes)
    found = find_dataset([tmp_path / "a.hdr", tmp_path / "a.cfl"]).cases
    assert [case.name for case in found] == ["a_frame1", "a_frame2"] and len(found[0].files()) == 2
    assert np.array_equal(kspace_of(open_scan(found[1])), 2 * KSPACE)
    write_cfl(tmp_path / "a.cfl", KSPACE.transpose(2, 3, 0, 1))
    with pytest.raises(InputError, match="--axes"):
        only(tmp_path)


@pytest.mark.skipif(not shutil.which("bart"), reason="needs BART")
def test_barts_own_3d_phantom_is_cut_into_slices(tmp_path):
    for command in ("phantom -3 -x 24 -s 2 image", "fft -u 7 image scan", "fft -u 3 image slices"):
        subprocess.run(["bart", *command.split()], cwd=tmp_path, check=True)
    expected = np.fromfile(tmp_path / "slices.cfl", np.complex64).reshape(2, 24, 24, 24).transpose(1, 0, 3, 2)
    assert np.allclose(kspace_of(only(tmp_path / "scan.cfl")), expected, atol=1e-4 * np.abs(expected).max())


def test_a_key_or_option_that_is_not_used_is_named(tmp_path):
    np.save(tmp_path / "k.npy", KSPACE)
    np.save(tmp_path / "s.npy", SINOGRAM)
    (tmp_path / "s.json").write_text(json.dumps({"det_offset": 3}))
    scipy.io.savemat(tmp_path / "m.mat", {"sinogram": SINOGRAM, "source_origin": 500})
    with h5py.File(tmp_path / "h.h5", "w") as file:
        file["sinogram"], file.attrs["det_offset"] = SINOGRAM, 3
    save(tmp_path / "image.nii", chest())
    for name, options, word in [
        ("k.npy", {"angles": "0:180"}, "'angles'"),
        ("k.npy", {"variable": "x"}, "'variable'"),
        ("k.npy", {"flats": tmp_path / "s.npy"}, "'flats'"),
        ("s.npy", {"angles": "0:180"}, "'det_offset'"),
        ("m.mat", {"angles": "0:180"}, "'source_origin'"),
        ("h.h5", {"angles": "0:180"}, "'det_offset'"),
        ("image.nii", {"pixel_spacing": 2}, "--pixel_spacing"),
    ]:
        with pytest.raises(InputError, match=f"no use for.* {word}"):
            only(tmp_path / name, **options)


def test_sizes_are_refused_before_anything_is_allocated_and_nothing_is_unpickled(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<c8", "fortran_order": False, "shape": (10**6, 10**6)})
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("exchange/data", (10**5, 10**4, 10**5), "f4", chunks=(1, 1, 100))
        file["exchange/theta"] = [0, 1]
    np.save(tmp_path / "objects.npy", np.array([{}, []], dtype=object))
    for name, cause in (("huge.npy", "must be from"), ("huge.h5", "must be from"), ("objects.npy", "object")):
        with pytest.raises(InputError, match=cause):
            only(tmp_path / name)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_an_npz_is_read_lazily_and_its_damage_is_found(tmp_path, write):
    path = tmp_path / "a.npz"
    write(path, pixel_spacing=0.5, kspace=np.asfortranarray(KSPACE))
    assert np.array_equal(kspace_of(only(path)), KSPACE) and only(path).grid.pixel_spacing == 0.5
    assert len(pickle.dumps(only(path))) < KSPACE.nbytes / 4
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        only(path)


def test_stray_files_beside_scans_are_passed_over(tmp_path):
    save(tmp_path / "scan.nii.gz", chest())
    np.savez(tmp_path / "k.npz", kspace=KSPACE)
    nib.save(nib.Nifti1Pair(chest(), np.eye(4)), tmp_path / "pair.img")
    (tmp_path / "k.json").write_text('{"operator": "A", "pixel_spacing": 3}')
    np.save(tmp_path / "weights.npy", np.ones((64, 64)))
    scipy.io.savemat(tmp_path / "notes.mat", {"age": 40})
    tifffile.imwrite(tmp_path / "figure.tif", np.zeros((32, 32, 3), np.uint8))
    for name in ("log.dat", "lonely.hdr", "P12345.7", "flirt.mat"):
        (tmp_path / name).write_text("some words")
    found = {case.name: [file.name for file in case.files()] for case in cases(tmp_path)}
    assert found == {"k": ["k.npz"], "pair": ["pair.hdr", "pair.img"], "scan": ["scan.nii.gz"]}
    assert np.array_equal(kspace_of(only(tmp_path / "k.npz")), KSPACE)


@pytest.mark.parametrize(("name", "maker"), [("P12345.7", "GE"), ("fid", "Bruker"), ("rawdata.job0", "Bruker")])
def test_other_makers_files_are_refused_by_name(tmp_path, name, maker):
    (tmp_path / name).write_bytes(bytes(1000))
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=f"is {maker} raw data; convert it"):
            only(path)


@pytest.mark.parametrize("name", ["a.nxs", "a.mat", "a.h5"])
def test_an_upload_may_not_lead_to_another_file(tmp_path, name):
    layout = h5py.VirtualLayout((4,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "data", (4,))
    for link in (
        lambda group: group.update(data=h5py.ExternalLink("other.h5", "data")),
        lambda group: group.create_virtual_dataset("data", layout),
        lambda group: group.create_dataset("data", (4,), "f4", external=[("other.raw", 0, 16)]),
    ):
        with h5py.File(tmp_path / name, "w", userblock_size=512) as file:
            link(file.create_group("entry/instrument"))
        with pytest.raises(InputError, match="link to other data"):
            self_contained(tmp_path / name)
    write_pairs(tmp_path / name, "kspace", KSPACE)
    assert self_contained(tmp_path / name) == tmp_path / name

"""Counts of a known cylinder, in each CT format."""

import json
import pickle
import tracemalloc

import h5py
import numpy as np
import PIL.Image
import pytest
import tifffile

from tests.support import SHARED, needs_shared
from uqrecon.data.datalist import find_dataset
from uqrecon.data.formats import ReadOptions
from uqrecon.data.readers import open_scan, rows
from uqrecon.errors import InputError

VIEWS, ROWS, CELLS = 24, 6, 80
DEGREES = np.arange(VIEWS) * 7.5


def chords(radius=20.0):
    """(views, rows, cells) of a cylinder beside the axis, which is denser in each row."""
    away = np.arange(CELLS) - (CELLS - 1) / 2 - 8 * np.cos(np.deg2rad(DEGREES))[:, None, None]
    return 2 * np.sqrt(np.maximum(radius**2 - away**2, 0)) * (0.02 + 0.004 * np.arange(ROWS)[:, None])


TRUTH = chords().transpose(1, 0, 2)
DARK = np.random.default_rng(0).integers(90, 110, (ROWS, CELLS)).astype(np.uint16)
FLAT = np.random.default_rng(1).integers(40000, 50000, (ROWS, CELLS)).astype(np.uint16)


def counts(integrals=None):
    return np.round(DARK + (FLAT - DARK) * np.exp(-(chords() if integrals is None else integrals))).astype(np.uint16)


def only(path, **options):
    (case,) = find_dataset([path], ReadOptions(**options)).cases
    return pickle.loads(pickle.dumps(open_scan(case)))


def integrals(scan):
    return np.stack([scan.sinogram[index] for index in range(scan.slices)])


def assert_is_the_cylinder(scan, tolerance=1e-3):
    assert np.abs(integrals(scan) - TRUTH).max() < tolerance
    assert np.allclose(np.rad2deg(scan.geometry.angles), DEGREES)


def write_exchange(path, data=None, flat=FLAT, **arrays):
    with h5py.File(path, "w") as file:
        stored = {"data": counts() if data is None else data, "data_white": [flat - 5, flat + 5], "data_dark": [DARK]}
        file.create_group("exchange").update(stored | {"theta": DEGREES} | arrays)
    return path


def write_folder(folder, inner=".", **how):
    (folder / inner).mkdir(parents=True)
    for view, frame in enumerate(counts()):
        tifffile.imwrite(folder / inner / f"tomo_{view}.tif", frame, **how)
    tifffile.imwrite(folder / "flat_1.tif", FLAT)
    tifffile.imwrite(folder / "dark_1.tif", np.stack([DARK, DARK]))
    np.savetxt(folder / "angles.txt", np.pad(DEGREES, 3, "edge"))
    return folder


def write_nxtomo(folder, virtual=False):
    (folder / "frames").mkdir()
    frames = np.concatenate([[DARK, FLAT], counts()[:9], [FLAT, 0 * FLAT], counts()[9:]])
    with h5py.File(folder / "frames" / "camera.h5", "w") as file:
        file["data"] = frames
    with h5py.File(folder / "scan.nxs", "w") as file:
        detector = file.create_group("entry/instrument/detector")
        if virtual:
            layout = h5py.VirtualLayout(frames.shape, frames.dtype)
            layout[:] = h5py.VirtualSource("frames/camera.h5", "data", frames.shape)
            detector.create_virtual_dataset("data", layout)
        else:
            detector["data"] = h5py.ExternalLink("frames/camera.h5", "data")
        detector["image_key"], detector["x_pixel_size"] = [2, 1, *[0] * 9, 1, 3, *[0] * 15], 6.5
        detector["x_pixel_size"].attrs["units"] = "micron"
        file["entry/sample/rotation_angle"] = np.deg2rad(np.insert(DEGREES, [0, 0, 9, 9], 0))
        file["entry/sample/rotation_angle"].attrs["units"] = "rad"
    return folder / "scan.nxs"


def test_data_exchange_in_either_order(tmp_path):
    assert_is_the_cylinder(only(write_exchange(tmp_path / "a.h5")))
    turned = {"data_white": FLAT[:, None], "data_dark": DARK[:, None]}
    with h5py.File(write_exchange(tmp_path / "b.h5", counts().transpose(1, 0, 2), **turned), "r+") as file:
        file["exchange/data"].attrs["axes"] = "y:theta:x"
    assert_is_the_cylinder(only(tmp_path / "b.h5"))


@pytest.mark.parametrize("virtual", [False, True])
def test_nxtomo_follows_its_links_and_names_a_missing_one(tmp_path, virtual):
    path = write_nxtomo(tmp_path, virtual)
    assert_is_the_cylinder(only(tmp_path))
    assert only(path).grid.pixel_spacing == pytest.approx(0.0065)
    assert find_dataset([path]).cases[0].files() == [path, tmp_path / "frames" / "camera.h5"]
    (tmp_path / "frames" / "camera.h5").unlink()
    with pytest.raises(InputError, match="camera.h5, which is missing"):
        only(path)


def test_a_near_source_makes_a_cone_beam(tmp_path):
    with h5py.File(write_nxtomo(tmp_path), "r+") as file:
        file["entry/instrument/source/distance"] = -0.01
        file["entry/instrument/source/distance"].attrs["units"] = "m"
    write_exchange(tmp_path / "cone.h5")
    (tmp_path / "cone.json").write_text(json.dumps({"source_distance": 400, "detector_distance": 100}))
    for name in ("scan.nxs", "cone.h5"):
        with pytest.raises(InputError, match="cone-beam"):
            only(tmp_path / name)


@pytest.mark.parametrize("how", [{}, {"inner": "tiffs"}, {"byteorder": ">"}, {"compression": "zlib"}])
def test_a_folder_of_projections_is_one_case(tmp_path, how, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 4 * VIEWS * CELLS * 2)
    folder = write_folder(tmp_path / "pin", **how)
    for place in (tmp_path, folder, folder / how.get("inner", ".")):
        assert_is_the_cylinder(only(place))
    (case,) = find_dataset([tmp_path]).cases
    before = case.stamp(), case.digest(whole=True)
    tifffile.imwrite(folder / "flat_1.tif", FLAT + 1)
    assert case.name == "pin" and len(case.files()) == VIEWS + 3
    assert not {case.stamp(), case.digest(whole=True)} & set(before)


def test_a_missing_or_broken_projection_is_named(tmp_path):
    folder = write_folder(tmp_path / "pin")
    (folder / "tomo_5.tif").write_bytes(b"II*\0")
    with pytest.raises(InputError, match="tomo_5.tif"):
        only(folder)
    (folder / "tomo_5.tif").unlink()
    with pytest.raises(InputError, match="missing before tomo_6.tif"):
        only(folder, angles="0:180")


@pytest.mark.parametrize("how", [{}, {"imagej": True, "truncate": True}, {"bigtiff": True}, {"compression": "zlib"}])
def test_a_stack_of_pages_is_read_whole_or_refused(tmp_path, how):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, (5e4 * np.exp(-chords())).astype(np.uint16), **how)
    assert_is_the_cylinder(only(path, angles="0:180", axes="view,slice,detector"))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        only(path, angles="0:180", axes="view,slice,detector")


def test_two_scans_in_one_folder_are_refused_and_a_neighbour_is_not_a_flat(tmp_path):
    for name in ("white_pine", "oak"):
        write_folder(tmp_path / name)
    (tmp_path / "oak" / "flat_1.tif").unlink()
    oak, pine = find_dataset([tmp_path]).cases
    assert len(oak.files()) == VIEWS + 2
    for view in range(VIEWS):
        tifffile.imwrite(pine.path / f"again_{view}.tif", FLAT)
    with pytest.raises(InputError, match="more than one series"):
        open_scan(pine)


def test_flats_and_darks_come_from_options_or_a_sidecar_and_are_not_cases(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", counts())
    np.save(tmp_path / "bright.npy", [FLAT, FLAT])
    PIL.Image.fromarray(DARK).save(tmp_path / "night.tif", compression="tiff_lzw")
    files = {"flats": tmp_path / "bright.npy", "darks": tmp_path / "night.tif"}
    assert_is_the_cylinder(only(tmp_path, angles="0:180", **files))
    (tmp_path / "list.csv").write_text("angle\r\n" + "\r\n".join(map(str, DEGREES)), encoding="utf-8-sig")
    keys = {key: path.name for key, path in files.items()} | {"angles_degrees": "list.csv"}
    (tmp_path / "stack.json").write_text(json.dumps(keys))
    assert_is_the_cylinder(only(tmp_path))
    with pytest.raises(InputError, match="swapped"):
        only(tmp_path, flats=files["darks"], darks=files["flats"])


def test_dead_stuck_and_dark_rays_are_filled_from_their_neighbours(tmp_path):
    data, flat = counts(), FLAT.copy()
    data[:, 2, 40], flat[2, 40] = DARK[2, 40], DARK[2, 40]
    data[:, 3, 35], data[7, 4, 42], data[::3, 1, 38], data[1::3, 1, 38] = 65535, 0, 0, 300
    assert_is_the_cylinder(only(write_exchange(tmp_path / "a.h5", data, flat)), 0.01)


def test_air_corrects_a_bright_flat_and_a_fading_beam(tmp_path):
    fading = 0.3 + np.linspace(0, 0.1, VIEWS)[:, None, None]
    scan = only(write_exchange(tmp_path / "a.h5", counts(chords() + fading)))
    assert_is_the_cylinder(scan)
    assert any("rescaled" in note for note in scan.notes)


def test_an_object_wider_than_the_detector_is_not_taken_for_air(tmp_path):
    for radius in (52, 90):
        wide = chords(radius) / 2
        scan = only(write_exchange(tmp_path / "a.h5", counts(wide)))
        assert np.abs(integrals(scan) - wide.transpose(1, 0, 2)).max() < 2e-3
    tifffile.imwrite(tmp_path / "a.tif", (5e4 * np.exp(-wide[:, 0])).astype(np.uint16))
    with pytest.raises(InputError, match="give --flats"):
        only(tmp_path / "a.tif", angles="0:180")


@pytest.mark.parametrize("stored", [TRUTH[0], np.exp(-TRUTH[0]), 3e4 * np.exp(-TRUTH[0])])
def test_a_tiff_sinogram_may_hold_integrals_transmission_or_counts(tmp_path, stored):
    tifffile.imwrite(tmp_path / "a.tif", stored.astype(np.float32))
    assert np.allclose(integrals(only(tmp_path / "a.tif", angles="0:180")), TRUTH[:1], atol=1e-4)


def test_reading_holds_one_block_of_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_BYTES", 2**16)
    tall = np.tile(counts(), (1, 100, 1))
    fields = {"data_white": [np.tile(FLAT, (100, 1))], "data_dark": [np.tile(DARK, (100, 1))]}
    scan = only(write_exchange(tmp_path / "a.h5", tall, **fields))
    tracemalloc.start()
    for index in range(scan.slices):
        scan.sinogram[index]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tall.nbytes / 8


@needs_shared
def test_the_real_scans_open_with_their_own_geometry():
    cases = {case.name: case for case in find_dataset([SHARED / "raw_ct"]).cases}
    disc, pin = open_scan(cases["htc2022_ta_full"]), open_scan(cases["pin"])
    assert disc.geometry.source * disc.grid.pixel_spacing == pytest.approx(410.66)
    assert np.rad2deg(pin.geometry.angles)[[0, 1, -1]] == pytest.approx([-88.2, -86.2, 91.8], abs=1e-3)
    assert np.abs(integrals(pin)[:, :, -8:].mean((1, 2))).max() < 0.01
    assert len(open_scan(cases["k11-18014"]).geometry.angles) == 3001
    with h5py.File(SHARED / "raw_ct" / "tooth.h5") as file:
        data, flat, dark = (file[f"exchange/{name}"][:, 1] for name in ("data", "data_white", "data_dark"))
    expected = -np.log((data - dark.mean(0)) / (flat.mean(0) - dark.mean(0)))
    assert np.allclose(integrals(open_scan(cases["tooth"]))[1], expected, atol=1e-4)

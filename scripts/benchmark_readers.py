"""Times the raw readers against each format's own library: `python -m scripts.benchmark_readers [GIGABYTES]`.

The files are generated, and lie in the page cache. Times are processor times, without imports. Ours runs from the
path to every slice, checked and ready to reconstruct.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import ismrmrd
import numpy as np
import tifffile
import twixtools

from scripts.raw_files import Protocol, Readout, write_ismrmrd, write_twix
from uqrecon.data.datalist import find_dataset
from uqrecon.data.readers import open_scan

COILS, SIDE = 16, 256
VIEWS, CELLS = 2000, 1024


@dataclass(frozen=True)
class Timing:
    """Seconds for ours; for the library's reading alone; and for it to give the same k-space or line integrals."""

    name: str
    gigabytes: float
    ours: float
    library_reading: float
    library: float
    peak_megabytes: float


def readouts(slices: int) -> Iterator[Readout]:
    rng = np.random.default_rng(0)
    radius = np.hypot(*np.meshgrid(np.arange(2 * SIDE) - SIDE, np.arange(SIDE) - SIDE // 2))
    kspace = rng.normal(size=(SIDE, COILS, 2 * SIDE, 2)) @ [1, 1j] + 1e4 / (1 + radius[:, None] ** 2)
    for line in range(SIDE):  # as a scanner interleaves them
        for index in range(slices):
            yield Readout(kspace[line], {"line": line, "slice": index}, position=(0, 0, 5 * index))


def cylinder(rows: int) -> Iterator[np.ndarray]:
    """A dark frame, a flat one, and the projections."""
    noise = np.random.default_rng(0).integers(90, 110, (rows, CELLS), dtype=np.uint16)
    yield from (noise, noise + 40000)
    for angle in np.arange(VIEWS) * np.pi / VIEWS:
        chord = np.sqrt(np.maximum(0.3 - (np.linspace(-1, 1, CELLS) - 0.1 * np.cos(angle)) ** 2, 0))
        yield noise + (40000 * np.exp(-3 * chord)).astype(np.uint16)


def write_tiffs(folder: Path, rows: int) -> Path:
    folder.mkdir()
    for name, frame in zip(["dark", "flat", *(f"tomo_{k:04}" for k in range(VIEWS))], cylinder(rows), strict=True):
        tifffile.imwrite(folder / f"{name}.tif", frame)
    np.savetxt(folder / "angles.txt", np.arange(VIEWS) * 180 / VIEWS)
    return folder


def write_exchange(path: Path, rows: int) -> Path:
    with h5py.File(path, "w") as file:
        frames, group = cylinder(rows), file.create_group("exchange")
        group.update(data_dark=[next(frames)], data_white=[next(frames)], theta=np.arange(VIEWS) * 180 / VIEWS)
        data = group.create_dataset("data", (VIEWS, rows, CELLS), np.uint16, chunks=(1, rows, CELLS))
        for view, frame in enumerate(frames):
            data[view] = frame
    return path


def by_ismrmrd(path: Path, finish: bool) -> None:
    with ismrmrd.File(str(path), "r") as file:
        lines = file["dataset"].acquisitions[:]
    if finish:
        kspace = np.zeros((len(lines) // SIDE, SIDE, COILS, 2 * SIDE), np.complex64)
        for line in lines:
            kspace[line.idx.slice, line.idx.kspace_encode_step_1] = line.data


def by_twixtools(path: Path, finish: bool) -> None:
    scan = twixtools.read_twix(str(path), verbose=False, parse_pmu=False, parse_geometry=False)[-1]
    lines = [line for line in scan["mdb"] if line.is_image_scan()]
    kspace = np.zeros((len(lines) // SIDE, SIDE, COILS, 2 * SIDE), np.complex64)
    for line in lines:
        samples = line.data
        if finish:
            kspace[line.cSlc, line.cLin] = samples


def to_integrals(dark: np.ndarray, flat: np.ndarray, counts: np.ndarray) -> None:
    dark, flat = dark.astype(np.float32), flat.astype(np.float32)
    for row in range(counts.shape[1]):
        np.negative(np.log((counts[:, row] - dark[row]) / (flat[row] - dark[row])))


def by_tifffile(folder: Path, finish: bool) -> None:
    frames = tifffile.imread(sorted(folder.glob("*.tif")), ioworkers=1)
    if finish:
        to_integrals(frames[0], frames[1], frames[2:])


def by_h5py(path: Path, finish: bool) -> None:
    with h5py.File(path, "r") as file:
        dark, flat, counts = (file[f"exchange/{name}"][()] for name in ("data_dark", "data_white", "data"))
    if finish:
        to_integrals(dark[0], flat[0], counts)


def by_us(path: Path) -> None:
    path.touch()  # so that nothing is remembered from the run before
    (case,) = find_dataset([path]).cases
    scan = open_scan(case)
    stacks = scan.load(truth=False)
    for index in range(scan.slices):
        scan.read(stacks, index)


def seconds(function: Callable[..., None], *arguments: object) -> float:
    """The better of two runs."""
    times = []
    for _ in range(2):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def reader_timings(gigabytes: float = 1.0) -> Iterator[Timing]:
    slices = max(round(gigabytes * 2**30 / (8 * COILS * 2 * SIDE * SIDE)), 1)
    rows = max(round(gigabytes * 2**30 / (2 * VIEWS * CELLS)), 1)
    protocol = Protocol((SIDE, SIDE, 1), (256, 256, 5))
    formats: dict[str, tuple[Callable[[Path], Path], Callable[[Path, bool], None]]] = {
        "ISMRMRD": (lambda folder: write_ismrmrd(folder / "scan.h5", protocol, readouts(slices)), by_ismrmrd),
        "twix": (lambda folder: write_twix(folder / "scan.dat", protocol, readouts(slices)), by_twixtools),
        f"{VIEWS:,} TIFF projections": (lambda folder: write_tiffs(folder / "scan", rows), by_tifffile),
        f"Data Exchange, {VIEWS:,} views": (lambda folder: write_exchange(folder / "scan.h5", rows), by_h5py),
    }
    for name, (write, library) in formats.items():
        with TemporaryDirectory() as folder:
            path = write(Path(folder))
            times = seconds(by_us, path), seconds(library, path, False), seconds(library, path, True)
            tracemalloc.start()
            by_us(path)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        yield Timing(name, gigabytes, *times, peak / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gigabytes", nargs="?", type=float, default=1.0)
    print("| File | Ours, s | Library: reading alone, s | To the same arrays, s | Our peak memory, MB |")
    print("|---|---|---|---|---|")
    for row in reader_timings(parser.parse_args().gigabytes):
        cells = f"{row.ours:.2f} | {row.library_reading:.2f} | {row.library:.2f} | {row.peak_megabytes:.0f}"
        print(f"| {row.name}, {row.gigabytes:g} GB | {cells} |", flush=True)


if __name__ == "__main__":
    main()

"""Scores a model beside tuned total variation and FBP on real sinograms, thinned from all of their views.

python -m scripts.real_ct RAW_CT_DIR [--checkpoint FILE] [--views 45] [--size 256] [--pictures DIR]

The truth is the FBP of all views. Total variation's weight is tuned on each scan's own truth, which favours it.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import uqrecon
from uqrecon.modalities.phantoms import chest_phantom
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.radon import Radon
from uqrecon.physics.solvers import total_variation

# Each scan's file, and what the file doesn't say.
SCANS: dict[str, tuple[str, dict[str, Any]]] = {
    **{f"disc {letter}": (f"htc2022_t{letter}_full.mat", {}) for letter in "abcd"},
    "rods": ("rods_neutron.tif", {"angles": f"0:{360 * 459 / 458:.5f}"}),
    "tooth": ("tooth.h5", {}),
    "pin": ("pin", {}),
}
TUNE = ("disc a", "disc b", "rods")  # models may be chosen on these, and never on the others
type Estimate = tuple[Tensor, Tensor]


def tv(measurement: Measurement, step: int) -> Estimate:
    """A peer gives a flat error of its own, or else our model would be run beside it for one."""
    image = total_variation(measurement, 1e-3 * 2 ** (step / 2))
    return image, torch.ones_like(image)


def svmbir(measurement: Measurement, step: int, cache_dir: str) -> Estimate:
    import svmbir as library

    assert isinstance(measurement.physics, Radon)
    geometry = measurement.physics.geometry
    slices = library.recon(
        measurement.data.transpose(0, 1).cpu().numpy(),
        -np.pi / 2 - np.array(geometry.angles),
        num_rows=geometry.size,
        num_cols=geometry.size,
        roi_radius=geometry.size,
        snr_db=50 + 5 * step,
        b_interslice=0,
        num_threads=torch.get_num_threads(),
        svmbir_lib_path=cache_dir,
        verbose=0,
    )
    image = torch.as_tensor(slices.copy())[:, None]
    return image, torch.ones_like(image)


def psnr_of(result: uqrecon.Result) -> float:
    return float(result.summary["metrics"]["psnr"])


def tuned(run: Callable[..., uqrecon.Result], peer: Callable[..., Estimate]) -> tuple[Any, uqrecon.Result]:
    """The peer at its best, and its result. Its setting climbs from step 0 for as long as the PSNR does."""
    result_at, best = cache(lambda step: run(method=partial(peer, step=step))), 0
    while (better := max((best, best - 1, best + 1), key=lambda step: psnr_of(result_at(step)))) != best:
        best = better
    return partial(peer, step=best), result_at(best)


def save_picture(path: Path, ours: uqrecon.Result, theirs: uqrecon.Result) -> None:
    """The truth, FBP, total variation and the model, side by side."""
    images = np.concatenate([ours.array("truth"), ours.array("direct"), theirs.recon, ours.recon])
    low, high = np.quantile(ours.array("truth"), [0.01, 0.999])
    middle = images[..., images.shape[-1] // 2].T
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(255 * (middle - low) / (high - low), 0, 255).astype(np.uint8)).save(path)


def score_scan(model: uqrecon.Model, folder: Path, name: str, views: int, size: int, pictures: Path | None) -> float:
    """Prints the scan's row, and returns the model's lead over total variation in dB."""
    file, options = SCANS[name]
    scan = uqrecon.read(folder / file, **options)
    settings: dict[str, Any] = {"image_size": min(size, scan.grid.shape[0]), "slice_stride": max(1, scan.slices // 4)}
    run = partial(model.reconstruct, scan, views=views, **settings)
    ours, theirs = run(), tuned(run, tv)[1]
    metrics, lead = ours.summary["metrics"], psnr_of(ours) - psnr_of(theirs)
    coverage = f"{metrics['coverage']:.0%}" if "coverage" in metrics else "no error bar"
    scores = f"{metrics['fbp_psnr']:.2f} | {psnr_of(theirs):.2f} | {psnr_of(ours):.2f} | {lead:+.2f} | {coverage}"
    print(f"| {name} | {scores} |", flush=True)
    if pictures:
        save_picture(pictures / f"{name}.png", ours, theirs)
    return lead


def against_peers(checkpoint: Path | None = None, image: np.ndarray | None = None) -> dict[str, tuple[float, float]]:
    """Seconds a slice and PSNR of the `fast` preset, total variation and svmbir, at 45 clean views.

    `image` is (x, y, slices) in HU, or else a phantom. The peers are tuned on it, and each method runs once before it
    is timed, so that its matrices are built.
    """
    image = chest_phantom(256, 4, np.random.default_rng(0)).image.T if image is None else image
    run, rows = partial(uqrecon.load(checkpoint, modality="ct").reconstruct, image, views=45), {}
    run()
    with TemporaryDirectory() as scratch:
        peers: dict[str, Callable[..., Estimate]] = {
            "total variation": tv,
            "svmbir": partial(svmbir, cache_dir=scratch),
        }
        for name, method in ({"uqrecon": None} | {name: tuned(run, peer)[0] for name, peer in peers.items()}).items():
            began = time.perf_counter()
            result = run(method=method)
            rows[name] = (time.perf_counter() - began) / image.shape[-1], psnr_of(result)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--views", type=int, default=45)
    parser.add_argument("--size", type=int, default=256, help="the most pixels across an image")
    parser.add_argument("--pictures", type=Path, help="a folder for a picture of each scan")
    options = parser.parse_args()
    model = uqrecon.load(options.checkpoint)
    print("| Scan | FBP, dB | Tuned TV | Model | Over TV | Coverage |\n|---|---|---|---|---|---|")
    for group, names in (("tuning", TUNE), ("other", [name for name in SCANS if name not in TUNE])):
        leads = [
            score_scan(model, options.folder, name, options.views, options.size, options.pictures) for name in names
        ]
        print(f"| Mean of the {group} scans | | | | {np.mean(leads):+.2f} | |")


if __name__ == "__main__":
    main()

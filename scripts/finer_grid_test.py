"""Scores a model and tuned total variation on sinograms that our own projector didn't make.

python scripts/finer_grid_test.py DATASET_DIR [--checkpoint FILE] [--views 45] [--photons 1e5]

ASTRA projects each scan's middle slice on its own grid. The detector is binned by two, photons are counted, and the
image is reconstructed at half the size.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import astra
import numpy as np
import skimage.transform

import uqrecon
from uqrecon.data.case import Case
from uqrecon.data.datalist import find_dataset
from uqrecon.data.readers import open_scan
from uqrecon.data.sinogram import MU_WATER
from uqrecon.data.transforms import LoadSliced
from uqrecon.modalities.base import Reference
from uqrecon.modalities.ct import CT, HIGHEST, LOWEST, SPAN
from uqrecon.physics.solvers import total_variation
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.scores import psnr

TV_WEIGHTS = (1e-3, 2e-3, 3e-3, 6e-3, 1e-2)
REFERENCE = Reference(LOWEST, SPAN, body_above=-500)


def write_sinogram(case: Case, path: Path, views: int, photons: float) -> np.ndarray:
    """Returns the truth, on the coarser grid."""
    scan = open_scan(case)
    image, pixel = scan.load(truth=True)["image"][scan.slices // 2].clip(LOWEST, HIGHEST), scan.grid.pixel_spacing
    angles, cells = np.arange(views) * 2 * np.pi / views, 2 * round(0.72 * len(image))
    beam = astra.create_proj_geom("parallel", 1, cells, angles)
    projector = astra.OpTomo(astra.create_projector("strip", beam, astra.create_vol_geom(*image.shape)))
    rays = projector.FP((1 + image / 1000).astype(np.float32)).reshape(views, -1, 2).mean(-1) * MU_WATER * pixel
    counts = numpy_rng(case.name).poisson(photons * np.exp(-rays)).clip(1)
    geometry: dict[str, Any] = {
        "detector_spacing": 2 * pixel,
        "pixel_spacing": 2 * pixel,
        "image_size": len(image) // 2,
    }
    np.savez(path, sinogram=-np.log(counts / photons)[None], angles=angles, **geometry)
    return np.asarray(skimage.transform.downscale_local_mean(image, 2))


def tv_of(path: Path, weight: float) -> np.ndarray:
    batch = LoadSliced(truth=False)({"slices": [(Case("case", path), 0)]})
    measurement = CT().measure(batch, batch["scan"].grid, CT.acquisitions[0], thin=False).measurement
    return measurement.in_units(total_variation(measurement, weight))[0, 0].numpy()


def mean_psnr(images: list[np.ndarray], truths: dict[Path, np.ndarray]) -> float:
    pairs = zip(images, truths.values(), strict=True)
    return float(np.mean([psnr(np.mean(((image - truth) / SPAN) ** 2)) for image, truth in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--views", type=int, default=45)
    parser.add_argument("--photons", type=float, default=1e5)
    options = parser.parse_args()
    dataset, model = find_dataset([options.dataset_dir]), uqrecon.load(options.checkpoint)
    with TemporaryDirectory() as scratch:

        def measured(split: str) -> dict[Path, np.ndarray]:
            paths = {Path(scratch) / f"{case.name}.npz": case for case in dataset.split(split)}
            return {path: write_sinogram(case, path, options.views, options.photons) for path, case in paths.items()}

        validation, test = measured("validation"), measured("test")
        weight = max(TV_WEIGHTS, key=lambda weight: mean_psnr([tv_of(path, weight) for path in validation], validation))
        print(f"TV, weight {weight:g}: {mean_psnr([tv_of(path, weight) for path in test], test):.2f} dB")
        results = [model.reconstruct(path) for path in test]
        print(f"model: {mean_psnr([result.recon[..., 0].T for result in results], test):.2f} dB")
        covered = [
            (np.abs(result.recon - truth.T[..., None]) <= result.halfwidth)[REFERENCE.body(truth).T].mean()
            for result, truth in zip(results, test.values(), strict=True)
            if result.halfwidth is not None
        ]
        print(f"{len(covered)} of {len(test)} scans got a half-width; it covers {np.mean(covered or [np.nan]):.1%}")


if __name__ == "__main__":
    main()

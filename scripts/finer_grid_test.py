"""Scores a model and tuned total variation on sinograms that our own projector didn't make.

python -m scripts.finer_grid_test DATASET_DIR [--checkpoint FILE] [--views 45] [--photons 1e5] [--no-tv]

ASTRA projects each scan's middle slice on its own grid. The detector is binned by two, photons are counted, and the
image is reconstructed at half the size.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import astra
import numpy as np
import skimage.transform

import uqrecon
from uqrecon.data.attenuation import MU_WATER
from uqrecon.data.case import Case
from uqrecon.data.datalist import find_dataset
from uqrecon.data.readers import open_scan
from uqrecon.data.sinogram import Sinogram
from uqrecon.modalities.base import Reference
from uqrecon.modalities.ct import HIGHEST, LOWEST, SPAN
from uqrecon.physics.solvers import total_variation
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.scores import psnr

TV_WEIGHTS = (1e-3, 2e-3, 3e-3, 6e-3, 1e-2)
REFERENCE = Reference(LOWEST, SPAN, body_above=-500)


def measure(case: Case, views: int, photons: float) -> tuple[Sinogram, np.ndarray]:
    """The sinogram, and the truth on its coarser grid."""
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
    sinogram = Sinogram(-np.log(counts / photons), angles, detector_offset=0, mu_water=MU_WATER, **geometry)
    return sinogram, np.asarray(skimage.transform.downscale_local_mean(image, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset_dir", type=Path)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--views", type=int, default=45)
    parser.add_argument("--photons", type=float, default=1e5)
    parser.add_argument("--no-tv", action="store_true", help="its score is the same for every checkpoint")
    options = parser.parse_args()
    dataset, model = find_dataset([options.dataset_dir]), uqrecon.load(options.checkpoint)
    validation, test = (
        [measure(case, options.views, options.photons) for case in dataset.split(split)]
        for split in ("validation", "test")
    )

    def mean_psnr(scans: list[tuple[Sinogram, np.ndarray]], weight: float | None) -> float:
        method = weight and partial(total_variation, weight=weight)
        errors = [model.reconstruct(scan, method=method).recon[..., 0].T - truth for scan, truth in scans]
        return float(np.mean([psnr(np.mean((error / SPAN) ** 2)) for error in errors]))

    if not options.no_tv:
        weight = max(TV_WEIGHTS, key=partial(mean_psnr, validation))
        print(f"TV, weight {weight:g}: {mean_psnr(test, weight):.2f} dB")
    print(f"Model: {mean_psnr(test, None):.2f} dB")
    results = [(model.reconstruct(scan), truth) for scan, truth in test]
    covered = [
        (np.abs(result.recon - truth.T[..., None]) <= result.halfwidth)[REFERENCE.body(truth).T].mean()
        for result, truth in results
        if result.halfwidth is not None
    ]
    print(f"{len(covered)} of {len(test)} scans got a half-width; it covers {np.mean(covered or [np.nan]):.1%}")


if __name__ == "__main__":
    main()

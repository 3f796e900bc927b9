"""Regions whose true means are known: discs, organs and inserted nodules. They calibrate and test intervals."""

from collections.abc import Iterator

import numpy as np
import scipy.ndimage
import skimage

from uqrecon.inference.measured import MeasuredScan
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.slices import SliceResult
from uqrecon.modalities.lesions import Nodule, disc, place_nodules
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.regions import Region, Trial

DISCS, RADII, SUPERPIXELS, SMALLEST_ORGAN, LESIONS = 16, (3, 8), 40, 20, 6


def discs(body: np.ndarray, count: int, radii: tuple[float, float], rng: np.random.Generator) -> list[np.ndarray]:
    centres = np.argwhere(body)
    return [disc(body.shape, rng.choice(centres), rng.uniform(*radii)) for _ in range(count if len(centres) else 0)]


def organs(measured: MeasuredScan, truth: np.ndarray, body: np.ndarray) -> Iterator[np.ndarray]:
    """Patches that follow the anatomy's edges, and each connected piece of a tissue."""
    smooth = scipy.ndimage.gaussian_filter(truth, 1)
    maps = [body * skimage.segmentation.slic(smooth, SUPERPIXELS, compactness=0.1, channel_axis=None)]
    maps += [scipy.ndimage.label(body & tissue)[0] for tissue in measured.modality.tissues(smooth).values()]
    for labels in maps:
        yield from (
            labels == label for label, size in enumerate(np.bincount(labels.flat)) if label and size >= SMALLEST_ORGAN
        )


def lesions(measured: MeasuredScan, truth: np.ndarray, rng: np.random.Generator) -> list[Nodule]:
    """The scorecard's lung nodules where there is lung, and elsewhere small discs brighter than their surroundings."""
    body, span = measured.reference.body(truth), measured.reference.span
    if measured.modality.has_lungs and (nodules := place_nodules(truth, body, measured.grid.pixel_spacing, rng)):
        return nodules
    shares = discs(body, LESIONS, (1.5, 5), rng)
    return [Nodule("lesion", share, truth[share > 0].mean() + span * rng.uniform(0.03, 0.25)) for share in shares]


def region_trials(
    reconstructor: Reconstructor, measured: MeasuredScan, result: SliceResult, difficulty: tuple[float, ...]
) -> list[Trial]:
    """Those of a reconstructed slice. An image is measured and reconstructed once more, with nodules in it."""
    rng, body = numpy_rng(measured.name, result.index, "regions"), measured.reference.body(result.maps["truth"])
    found = [("discs", share >= 0.5, result) for share in discs(body, DISCS, RADII, rng)]
    found += [("organs", region, result) for region in organs(measured, result.maps["truth"], body)]
    if not measured.scan.is_measurement:
        batch = measured.batch([result.index])
        image = measured.modality.truth(batch, measured.grid)
        nodules = lesions(measured, image[0, 0].numpy(), rng)
        for nodule in nodules:
            image = nodule.insert(image)
        (inserted,) = reconstructor.reconstruct(measured, measured.sample(batch | {"image": image}))
        found += [("nodules", nodule.share >= 0.5, inserted) for nodule in nodules]
    trials = []
    for kind, inside, shown in found:
        if inside.any():
            recon, truth = shown.maps["recon"], shown.maps["truth"]
            differences = recon[inside] - truth[inside]
            error = abs(float(differences.mean()))
            trials.append(Trial(kind, error, Region.of(inside, recon, shown.predicted), difficulty))
    return trials

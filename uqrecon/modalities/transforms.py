"""Slices to measurements."""

from dataclasses import replace

import torch

from uqrecon.data.grid import Grid
from uqrecon.data.scan import Batch, Scan
from uqrecon.errors import naming
from uqrecon.modalities.base import Modality
from uqrecon.seeds import numpy_rng


class Augmentd:
    """Flips, quarter turns where they keep the shape, and the modality's own changes. Real measurements pass by."""

    def __init__(self, modality: Modality) -> None:
        self.modality = modality

    def __call__(self, data: Batch) -> Batch:
        if data["scan"].is_measurement:
            return data
        rng, images = numpy_rng(*data["keys"][0], "augment"), data["image"]
        images = images.flip([axis for axis in (2, 3) if rng.random() < 0.5])
        if images.shape[2] == images.shape[3] and rng.random() < 0.5:
            images = images.mT.contiguous()
        return data | {"image": self.modality.vary(images, rng)}


class Measured:
    """The physics: adds the `sample` that the batch's `acquisition` gives, on the device.

    Args:
        image_size: Pixels along a slice's longer side; None keeps the scan's own grid.
        thin: Whether a fully sampled sinogram is undersampled, to be scored against its full reconstruction.
    """

    def __init__(self, modality: Modality, device: torch.device, image_size: int | None, thin: bool = True) -> None:
        self.modality, self.device, self.image_size, self.thin = modality, device, image_size, thin

    def grid(self, scan: Scan) -> Grid:
        with naming(scan.path):
            return scan.grid.resized(self.image_size)

    def __call__(self, data: Batch) -> Batch:
        moved = {
            key: value.to(self.device) if isinstance(value, torch.Tensor) else value for key, value in data.items()
        }
        with naming(data["scan"].path):
            sample = self.modality.measure(moved, self.grid(data["scan"]), data["acquisition"], self.thin)
        return data | {"sample": replace(sample, measurement=replace(sample.measurement, keys=tuple(data["keys"])))}

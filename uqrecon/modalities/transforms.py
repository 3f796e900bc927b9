"""Slices to measurements."""

from dataclasses import replace

import torch

from uqrecon.data.grid import Grid
from uqrecon.data.scan import Batch, Scan
from uqrecon.devices import choose_device, full_precision
from uqrecon.errors import naming
from uqrecon.modalities.acquisitions import Acquisitions
from uqrecon.modalities.base import Modality
from uqrecon.seeds import numpy_rng


class Augmentd:
    """Flips, quarter turns where they keep the shape, and the modality's own changes."""

    def __init__(self, modality: Modality) -> None:
        self.modality = modality

    def __call__(self, data: Batch) -> Batch:
        rng, images = numpy_rng(*data["keys"][0], "augment"), data["image"]
        images = images.flip([axis for axis in (2, 3) if rng.random() < 0.5])
        if images.shape[2] == images.shape[3] and rng.random() < 0.5:
            images = images.mT.contiguous()
        return data | {"image": self.modality.vary(images, rng)}


class Measured:
    """The physics: adds the `sample` that the batch's `modality` and `acquisition` give, on the device.

    Args:
        image_size: Pixels along a slice's longer side; None keeps the scan's own grid.
        scoring: Whether a fully sampled sinogram is undersampled unasked, to be scored against its full image.
    """

    def __init__(
        self,
        modality: Modality,
        acquisitions: Acquisitions,
        device: str | torch.device = "auto",
        image_size: int | None = None,
        scoring: bool = True,
    ) -> None:
        self.modality, self.acquisitions, self.image_size = modality, acquisitions, image_size
        self.device, self.thin = choose_device(device), scoring or bool(acquisitions.asked)

    def grid(self, scan: Scan) -> Grid:
        with naming(scan.path):
            return scan.grid.resized(self.image_size)

    def __call__(self, data: Batch) -> Batch:
        moved = {key: part.to(self.device) if isinstance(part, torch.Tensor) else part for key, part in data.items()}
        with naming(data["scan"].path), full_precision(self.device):
            sample = data["modality"].measure(
                moved, data.get("grid") or self.grid(data["scan"]), data["acquisition"], self.thin
            )
        return data | {"sample": replace(sample, measurement=replace(sample.measurement, keys=tuple(data["keys"])))}

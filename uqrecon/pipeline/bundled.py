"""The network as MONAI's bundle tools expect it: an image in, maps out."""

from typing import Any

import torch
from torch import Tensor

from uqrecon.data.grid import LPS, Grid
from uqrecon.inference.sampling import reconstruct
from uqrecon.modalities import modality_named
from uqrecon.model.architecture import Architecture
from uqrecon.model.network import PRESETS, HyperDM, Sampling
from uqrecon.pipeline.job import SAMPLER_STEPS


class BundledNetwork(HyperDM):
    """What `monai.bundle.load` returns. Files, real measurements and error bars need the configs or `uqrecon.load`."""

    def __init__(self, modality: str, architecture: dict[str, Any]) -> None:
        super().__init__(Architecture(**architecture))
        self.modality = modality_named(modality)

    def forward(self, image: Tensor) -> Tensor:
        """(batch, 1, height, width) in real units, measured the default way, to the reconstruction, AU and EU."""
        keys = [("image", index) for index in range(len(image))]
        grid = Grid((image.shape[3], image.shape[2], len(image)), LPS)
        batch = {"image": image, "keys": keys, "scan": None}
        measurement = self.modality.measure(batch, grid, self.modality.acquisitions[0], thin=False).measurement
        result = reconstruct(self, measurement, keys, Sampling(*PRESETS["fast"], SAMPLER_STEPS), seed=0)
        variances = measurement.crop(torch.cat([result.aleatoric, result.epistemic], 1))
        return torch.cat([measurement.in_units(result.mean), variances * measurement.scale.view(-1, 1, 1, 1) ** 2], 1)

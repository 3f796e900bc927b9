"""Turns a reconstruction and its AU and EU maps into a network's input channels."""

import json
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from monai.transforms import MapTransform
from pydantic import BaseModel
from torch import Tensor


class ChannelScaling(BaseModel):
    """Standardises an image, and the logarithms of any variances after it, which can be as small as 1e-11.

    With `relative` (MRI), each case is first divided by its image's 99th percentile.
    """

    relative: bool
    floors: list[float]
    means: list[float]
    deviations: list[float]

    @classmethod
    def fit(cls, pixels: Tensor, relative: bool) -> Self:
        """From (channels, pixels) of training cases, each already through `in_own_unit`."""
        floors = [1e-3 * float(row[row > 0].median().nan_to_num(1.0)) for row in pixels[1:]]
        plain = cls(relative=relative, floors=floors, means=[0.0] * len(pixels), deviations=[1.0] * len(pixels))
        deviations, means = torch.std_mean(plain(pixels.double()), 1)
        return cls(
            relative=relative, floors=floors, means=means.tolist(), deviations=deviations.clamp(min=1e-6).tolist()
        )

    def __call__(self, maps: Tensor) -> Tensor:
        """(channels, ...) to the same shape."""
        channels = [maps[0], *(part.add(floor).log() for part, floor in zip(maps[1:], self.floors, strict=True))]
        return torch.stack([(c - m) / d for c, m, d in zip(channels, self.means, self.deviations, strict=True)])


def unit_of(image: np.ndarray, relative: bool) -> float:
    return (float(np.percentile(image, 99)) or 1.0) if relative else 1.0


def in_own_unit(maps: Tensor, unit: float) -> Tensor:
    return torch.cat([maps[:1] / unit, maps[1:] / unit**2])


class StackUncertaintyd(MapTransform):
    """Stacks channel-first `recon`, `au` and `eu` volumes as `name`, scaled as in training.

    Args:
        scaling: A `ChannelScaling`, or the `channels.json` that a setting 3 run or `fit_scaling` wrote.
    """

    def __init__(
        self, scaling: ChannelScaling | str | Path, keys: Sequence[str] = ("recon", "au", "eu"), name: str = "image"
    ) -> None:
        super().__init__(keys)
        is_path = isinstance(scaling, str | Path)
        self.scaling = ChannelScaling(**json.loads(Path(str(scaling)).read_bytes())) if is_path else scaling
        self.name = name

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        assert isinstance(self.scaling, ChannelScaling)
        maps = torch.cat([torch.as_tensor(data[key]).float() for key in self.keys])
        unit = unit_of(np.asarray(maps[0].cpu()), self.scaling.relative)
        return {**data, self.name: self.scaling(in_own_unit(maps, unit))}

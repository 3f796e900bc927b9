"""Lesion segmentation: trained on patches, run on whole slices."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uqrecon.data.map_files import write_nifti
from uqrecon.downstream.bootstrap import segmentation_scores
from uqrecon.downstream.export import Entry
from uqrecon.downstream.task import Task
from uqrecon.errors import InputError
from uqrecon.model.layers import pad
from uqrecon.seeds import numpy_rng

POSITIVE_SHARE = 0.6
ZOOM, GAIN = 0.2, 0.15  # ranges of augmentation: in log size, and in log contrast and standard deviations


class Segmentation(Task):
    name = "segmentation"

    def __init__(self, criterion: nn.Module, **values: Any) -> None:
        super().__init__(**values)
        self.criterion = criterion

    def is_labelled(self, entry: Entry) -> bool:
        return entry.label is not None

    @cached_property
    def positives(self) -> list[tuple[Entry, int]]:
        masks = ((entry, self.export.stack(entry, "label")) for entry in self.training)
        slices = [(entry, int(index)) for entry, mask in masks for index in np.flatnonzero(mask.any((1, 2)))]
        if not slices:
            raise InputError(f"{self.export.folder}: no training mask holds a lesion")
        return slices

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A patch with a lesion pixel somewhere in it, or else any patch: few whole slices hold a lesion."""
        if positive := rng.random() < POSITIVE_SHARE:
            entry, index = self.positives[rng.integers(len(self.positives))]
        else:
            entry = self.training[rng.integers(len(self.training))]
            index = int(rng.integers(self.export.grid(entry).stack_shape[0]))
        mask = (self.export.stack(entry, "label")[index] > 0).astype(np.uint8)
        side = round(self.size * np.exp(rng.uniform(-ZOOM, ZOOM)))
        room = np.maximum(np.array(mask.shape) - side, 0)
        corner = rng.choice(np.argwhere(mask)) - rng.integers(side, size=2) if positive else rng.integers(room + 1)
        top, left = np.clip(corner, 0, room)
        both = torch.cat([self.image(entry, self.training_inputs, index), torch.from_numpy(mask)[None]])
        both = both[:, top : top + side, left : left + side]
        both = F.pad(both, (0, side - both.shape[2], 0, side - both.shape[1]))
        both = F.interpolate(both[None], (self.size,) * 2, mode="bilinear")[0]
        both[0] = both[0] * np.exp(rng.uniform(-GAIN, GAIN)) + rng.uniform(-GAIN, GAIN)
        both = (both.flip(1) if rng.random() < 0.5 else both).rot90(int(rng.integers(4)), (1, 2))
        return both[:-1], both[-1:]

    def logits(self, network: nn.Module, images: Tensor) -> Tensor:
        """Padded, so that a U-Net can halve any size five times."""
        height, width = images.shape[2:]
        return super().logits(network, pad(images, 32))[..., :height, :width]

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.criterion(logits, targets)

    def window(self, entry: Entry, index: int, shape: tuple[int, ...]) -> tuple[slice, ...]:
        """The slice less `shift` pixels a side, at a seeded offset: for crops whose lesion is always centred."""
        shift = self.settings.shift
        if shift >= min(shape):
            raise InputError(f"shift is {shift}, but the slices of {entry.case} are only {min(shape)} pixels wide")
        offsets = numpy_rng(entry.case, index, "shift").integers(shift + 1, size=2)
        return tuple(slice(offset, side - shift + offset) for offset, side in zip(offsets, shape, strict=True))

    def predict(self, network: nn.Module, entries: list[Entry]) -> dict[str, Any]:
        voxels: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        for entry in entries:
            grid = self.export.grid(entry)
            found = np.zeros(grid.stack_shape, dtype=np.uint8)
            for index, mask in enumerate(found):
                window = self.window(entry, index, mask.shape)
                image = self.image(entry, self.inputs, index)[(slice(None), *window)]
                mask[window] = (self.logits(network, image[None])[0, 0] > 0).cpu().numpy()
                if entry.label is not None:
                    true = self.export.stack(entry, "label")[index][window] > 0
                    voxels[entry.patient] += [(mask[window] & true).sum(), mask.sum(), true.sum()]
            write_nifti(self.settings.output_dir / "masks" / f"{entry.case}_mask.nii.gz", found, grid, "model-labelled")
        return segmentation_scores(voxels)

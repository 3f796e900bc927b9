"""Multi-label classification of slices."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uqrecon.data.tables import write_table
from uqrecon.downstream.bootstrap import classification_scores
from uqrecon.downstream.export import Entry
from uqrecon.downstream.task import Task
from uqrecon.errors import InputError


class Classification(Task):
    name = "classification"

    def is_labelled(self, entry: Entry) -> bool:
        return entry.classes is not None or bool(entry.slice_classes)

    def find_labels(self, entries: list[Entry]) -> list[str]:
        labels = {
            label for entry in entries for label in (*(entry.classes or ()), *(name for _, name in entry.slice_classes))
        }
        if not labels:
            raise InputError(f"{self.export.folder}: no slice has a label")
        return sorted(labels)

    def targets(self, entry: Entry) -> np.ndarray:
        """(slices, labels), in the stack's order."""
        grid = self.export.grid(entry)
        targets = np.tile(np.isin(self.labels, entry.classes or ()), (grid.stack_shape[0], 1))
        for index, label in entry.slice_classes:
            targets[grid.file_index(index)] |= np.equal(self.labels, label)
        return targets

    @cached_property
    def slices(self) -> list[tuple[Entry, int, np.ndarray]]:
        return [(entry, index, row) for entry in self.training for index, row in enumerate(self.targets(entry))]

    @cached_property
    def weights(self) -> Tensor:
        """A positive counts √(negatives / positives) times, so that rare labels are learned."""
        share = np.mean([row for *_, row in self.slices], 0).clip(1e-3, 0.5)
        return torch.tensor(np.sqrt((1 - share) / share), dtype=torch.float32, device=self.device)

    def resized(self, entry: Entry, kinds: tuple[str, ...], index: int) -> Tensor:
        return F.interpolate(self.image(entry, kinds, index)[None], (self.size,) * 2, mode="bilinear", antialias=True)

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        entry, index, target = self.slices[rng.integers(len(self.slices))]
        image, turn = self.resized(entry, self.training_inputs, index), rng.uniform(-0.25, 0.25)
        linear = rng.uniform(0.75, 1.05) * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        affine = torch.tensor(np.c_[linear * [rng.choice([-1, 1]), 1], rng.uniform(-0.1, 0.1, 2)], dtype=torch.float32)
        grid = F.affine_grid(affine[None], list(image.shape), align_corners=False)
        image = F.grid_sample(image, grid, padding_mode="border", align_corners=False)[0]
        return image * rng.uniform(0.85, 1.15), torch.tensor(target, dtype=torch.float32)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The offset leaves the network's own logits unweighted, so that 0.5 stays the right threshold."""
        return F.binary_cross_entropy_with_logits(logits + self.weights.log(), targets, pos_weight=self.weights)

    def predict(self, network: nn.Module, entries: list[Entry]) -> dict[str, Any]:
        rows, scored = [], []
        for entry in entries:
            for index, target in enumerate(self.targets(entry)):
                image = self.resized(entry, self.inputs, index)
                chances = self.logits(network, torch.cat([image, image.flip(-1)])).mean(0).sigmoid().cpu().numpy()
                place = {
                    "case": entry.case,
                    "patient": entry.patient,
                    "slice": self.export.grid(entry).file_index(index),
                }
                rows.append(place | {f"p({label})": float(p) for label, p in zip(self.labels, chances, strict=True)})
                scored += [(chances, target, entry.patient)] if self.is_labelled(entry) else []
        write_table(self.settings.output_dir / "predictions.csv", rows)
        if not scored:
            return {"scores": {}}
        chances, targets, patients = zip(*scored, strict=True)
        return classification_scores(np.array(chances), np.array(targets), self.labels, list(patients))

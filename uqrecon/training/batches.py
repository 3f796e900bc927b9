"""Training batches as a function of seed, phase, step and rank."""

import copy
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable
from torch.utils.data import DataLoader, Dataset

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.data.loading import LoadSliced
from uqrecon.data.scan import Batch, Scan, read_batch
from uqrecon.modalities.base import Modality
from uqrecon.modalities.transforms import Measured
from uqrecon.physics.acquisition import Acquisition
from uqrecon.seeds import numpy_rng, seed_of, seeded
from uqrecon.training.parcels import Parcel
from uqrecon.training.trainer import Step
from uqrecon.user_code import name_of


class TrainingSlices(Dataset[Batch]):
    """A patient is drawn in proportion to the square root of its slices, so that long scans don't drown the rest.

    A batch shares one acquisition and one slice shape. Only images go through the `transform`: it would part a real
    measurement from its truth.
    """

    def __init__(
        self,
        cases: list[Case],
        load: LoadSliced,
        transform: Callable[[Batch], Batch],
        measure: Measured,
        acquisitions: Sequence[Acquisition],
        batch_size: int,
        workers: int,
        seed: int,
    ) -> None:
        self.cases, self.load, self.transform, self.acquisitions = cases, load, transform, acquisitions
        self.measure, self.batch_size, self.workers, self.seed = measure, batch_size, workers, seed
        self.modalities: dict[Case, Modality] = {}

    def recipe(self) -> dict[str, Any]:
        drawn = repr([acquisition.model_dump(exclude_defaults=True) for acquisition in self.acquisitions])
        transforms = [name_of(part).partition(":")[2] for part in getattr(self.transform, "transforms", [])]
        return {"acquisitions drawn": f"{seed_of((drawn,)):x}", "transforms": transforms}

    @cached_property
    def groups(self) -> list[tuple[list[Case], np.ndarray]]:
        """Cases that can share a batch, with each one's probability."""
        slices: Counter[str] = Counter()
        groups = defaultdict(list)
        for case in self.cases:
            slices[case.patient] += self.load.scan(case).slices
            groups[self.load.scan(case).batch_key].append(case)
        total = sum(count**0.5 for count in slices.values())
        return [
            (cases, np.array([self.load.scan(case).slices / slices[case.patient] ** 0.5 / total for case in cases]))
            for cases in groups.values()
        ]

    @cached_property
    def shares(self) -> np.ndarray:
        return np.array([weights.sum() for _, weights in self.groups])

    def pixels(self, scan: Scan) -> int:
        return max(self.measure.grid(scan).stack_shape[1:]) ** 2

    def __getitem__(self, key: tuple[str, int, int]) -> Batch:
        rng = numpy_rng(self.seed, *key, "slices")
        cases, weights = self.groups[rng.choice(len(self.groups), p=self.shares)]
        if key[1] < 0:
            cases, weights = max(self.groups, key=lambda group: self.pixels(self.load.scan(group[0][0])))
        chosen = [cases[index] for index in rng.choice(len(cases), self.batch_size, p=weights / weights.sum())]
        volumes = {case: self.load.volume(case) for case in chosen}
        if chosen[0] not in self.modalities:
            self.modalities[chosen[0]] = self.measure.modality.suited_to(volumes[chosen[0]])
        batch: Batch = read_batch(
            [(volumes[case], int(rng.integers(volumes[case].scan.slices))) for case in chosen]
        ) | {
            "keys": [(f"{self.seed} {key} {place}", 0) for place in range(self.batch_size)],
            "acquisition": self.acquisitions[int(rng.integers(len(self.acquisitions)))],
            "modality": self.modalities[chosen[0]],
            "training": True,
        }
        if batch["scan"].is_measurement:
            return batch
        if isinstance(self.transform, Randomizable):
            self.transform.set_random_state(int(rng.integers(2**32 - 1)))
        with seeded(self.seed, *key, "transform"):
            batch = self.transform(batch)
        return batch | {"image": batch["image"].as_subclass(torch.Tensor)}  # MONAI's transforms return MetaTensors

    def measured(self, batch: Batch, measure: Measured, pixels: float) -> list[Step]:
        size = int(np.clip(pixels / self.pixels(batch["scan"]), 1, self.batch_size))
        parts = [measure(part_of(batch, first, size)) for first in range(0, self.batch_size, size)]
        source = batch["scan"].path.name
        return [
            Step(part["sample"].measurement, part["sample"].truth, source, len(part["keys"]) / self.batch_size)
            for part in parts
        ]

    def parcel(self, batch: Batch, pixels: float) -> Parcel:
        """Simulating takes longer than a card's training step, so workers do it too."""
        on_cpu = copy.copy(self.measure)
        on_cpu.device = torch.device("cpu")
        return Parcel.of(self.measured(batch, on_cpu, pixels))

    def batches(self, phase: str, steps: range, pixels: float) -> Iterable[list[Step]]:
        keys, device = [(phase, step, ranks.rank()) for step in steps], self.measure.device
        assert len(self.shares)  # index once, before any worker starts
        if not self.workers or len(keys) == 1:
            return (self.measured(self[key], self.measure, pixels) for key in keys)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=keys,
            num_workers=self.workers,
            collate_fn=partial(self.parcel, pixels=pixels),
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
            prefetch_factor=4,  # some draws take ten times as long as others
            multiprocessing_context="fork" if sys.platform == "linux" else None,  # no other suits a plain script
        )
        return (parcel.open_on(device) for parcel in loader)


def part_of(batch: Batch, first: int, count: int) -> Batch:
    return {
        key: value[first : first + count] if isinstance(value, torch.Tensor) or key == "keys" else value
        for key, value in batch.items()
    }

"""Training batches as a function of seed, phase, step and rank."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import ignite.distributed as idist
import numpy as np
from torch.utils.data import DataLoader, Dataset

from uqrecon.data.case import Case
from uqrecon.data.transforms import Batch, LoadSliced
from uqrecon.physics.acquisition import Acquisition
from uqrecon.seeds import numpy_rng


class TrainingSlices(Dataset[Batch]):
    """A patient is drawn in proportion to the square root of its slices, so that long scans don't drown the rest.

    A batch shares one acquisition and one slice shape.
    """

    def __init__(
        self,
        cases: list[Case],
        load: LoadSliced,
        transform: Callable[[Batch], Batch],
        acquisitions: Sequence[Acquisition],
        batch_size: int,
        workers: int,
        seed: int,
    ) -> None:
        self.cases, self.load, self.transform, self.acquisitions = cases, load, transform, acquisitions
        self.batch_size, self.workers, self.seed = batch_size, workers, seed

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

    def __getitem__(self, key: tuple[str, int, int]) -> Batch:
        rng = numpy_rng(self.seed, *key, "slices")
        cases, weights = self.groups[rng.choice(len(self.groups), p=self.shares)]
        chosen = [cases[index] for index in rng.choice(len(cases), self.batch_size, p=weights / weights.sum())]
        batch = {
            "slices": [(case, int(rng.integers(self.load.scan(case).slices))) for case in chosen],
            "keys": [(f"{self.seed} {key} {place}", 0) for place in range(self.batch_size)],
            "acquisition": self.acquisitions[int(rng.integers(len(self.acquisitions)))],
        }
        return self.transform(self.load(batch))

    def batches(self, phase: str, steps: range) -> Iterable[Batch]:
        keys = [(phase, step, idist.get_rank()) for step in steps]
        assert len(self.shares)  # index once, before any worker forks
        return DataLoader(self, batch_size=None, sampler=keys, num_workers=self.workers, collate_fn=dict)

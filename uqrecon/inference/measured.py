"""A scan that has been checked, and can be measured a few slices at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from uqrecon.data.grid import Grid
from uqrecon.data.scan import Batch, Scan, Volume, read_batch
from uqrecon.devices import card_bytes
from uqrecon.errors import InputError, naming
from uqrecon.limits import SMALLEST_SIDE
from uqrecon.memory import require
from uqrecon.modalities.base import Reference, Sample
from uqrecon.modalities.transforms import Measured
from uqrecon.physics.acquisition import Acquisition
from uqrecon.uncertainty.calibration import ScanCondition

CACHED_PIXELS = 2**18  # on a CPU, larger batches are slower


def slice_bytes(scan: Scan, grid: Grid) -> float:
    """About what it takes to reconstruct one slice."""
    return (700 + 100 * scan.coils) * math.prod(grid.stack_shape[1:])


class MeasuredScan:
    def __init__(self, volume: Volume, measure: Measured, seed: int) -> None:
        self.volume, self.scan, self.measure = volume, volume.scan, measure
        self.acquisition, self.grid = measure.acquisitions.each[0], measure.grid(self.scan)
        self.last: tuple[list[int], Sample] | None = None
        with naming(self.scan.path):
            if self.scan.modality not in (None, measure.modality.name):
                found, wanted = str(self.scan.modality).upper(), measure.modality.name.upper()
                raise InputError(f"is {found}, but the model or the modality setting is {wanted}")
            require(slice_bytes(self.scan, self.grid))
            self.modality = measure.modality.suited_to(volume)
            noticed = self.modality.check(volume, measure.acquisitions.asked)
            name = self.scan.seed_name(volume.stacks)
        self.notes, self.name = [*self.scan.notes, *noticed], f"{name} seed {seed}" if seed else name

    @property
    def is_broad(self) -> bool:
        """Whether each slice draws its own acquisition."""
        return self.acquisition.simulator == "broad"

    def under(self, acquisition: Acquisition) -> Self:
        other = copy(self)
        other.acquisition, other.last = acquisition, None
        vars(other).pop("condition", None)
        return other

    def redrawn(self, draw: int, size: int) -> Self:
        """The same scan with other random numbers, on a grid of this size, or as near to it as the limits allow."""
        other, (height, width) = self.under(self.acquisition), self.grid.stack_shape[1:]
        smallest = math.ceil(SMALLEST_SIDE * max(height, width) / min(height, width))
        other.name, other.grid = f"{self.name} draw {draw}", self.grid.resized(max(size, smallest))
        return other

    def batch(self, indices: Sequence[int]) -> Batch:
        keys = [(self.name, index) for index in indices]
        about = {"keys": keys, "modality": self.modality, "acquisition": self.acquisition, "grid": self.grid}
        return read_batch([(self.volume, index) for index in indices]) | about

    def sample(self, batch: Batch) -> Sample:
        return self.measure(batch)["sample"]

    def sample_of(self, indices: Sequence[int]) -> Sample:
        """The last is kept, since the condition, the check and the reconstruction of one slice all ask for it."""
        if self.last is None or self.last[0] != list(indices):
            self.last = list(indices), self.sample(self.batch(indices))
        return self.last[1]

    def groups(self, indices: Sequence[int]) -> Iterator[Sequence[int]]:
        """As many slices at a time as the device works best on."""
        if card := card_bytes(self.measure.device):
            size = int(card / 4 / slice_bytes(self.scan, self.grid)) or 1
        else:
            size = min(8, CACHED_PIXELS // ((1 + self.scan.coils // 4) * max(self.grid.stack_shape[1:]) ** 2)) or 1
        size = 1 if self.is_broad else size
        return batched(indices, size, strict=False)

    @cached_property
    def condition(self) -> ScanCondition:
        """Judged on the middle slice."""
        return self.condition_of(self.scan.slices // 2)

    def condition_of(self, index: int) -> ScanCondition:
        sample = self.sample_of([index])
        (kind, observed), measurement = self.modality.observe(sample), sample.measurement
        difficulty = tuple(measurement.physics.describe(measurement.data)[0, :2].tolist())
        condition = ScanCondition(kind, sample.source, None, max(self.grid.stack_shape[1:]), observed, {}, difficulty)
        if sample.source == "measured":
            return condition
        declared = self.modality.declare(self.acquisition, sample.source)
        return replace(condition, declared=declared, applied=self.acquisition.numbers(self.modality.settings))

    def truths(self) -> Iterable[np.ndarray]:
        for indices in self.groups(range(self.scan.slices)):
            yield from self.modality.truth(self.batch(indices), self.grid)[:, 0].numpy()

    @cached_property
    def reference(self) -> Reference:
        """Only a scan with a truth has one before it is reconstructed."""
        return self.modality.reference(self.scan, self.truths)

"""A scan that has been checked, and can be measured a few slices at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from uqrecon.data.scan import Batch, Volume, read_batch
from uqrecon.errors import InputError, naming
from uqrecon.modalities.base import Reference, Sample
from uqrecon.modalities.transforms import Measured
from uqrecon.physics.acquisition import Acquisition
from uqrecon.uncertainty.calibration import ScanCondition

BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}


class MeasuredScan:
    def __init__(self, volume: Volume, measure: Measured, seed: int, acquisition: Acquisition | None = None) -> None:
        self.volume, self.scan, self.measure = volume, volume.scan, measure
        self.acquisition, self.grid = acquisition or measure.acquisitions.each[0], measure.grid(self.scan)
        with naming(self.scan.path):
            if self.scan.modality not in (None, measure.modality.name):
                found, wanted = str(self.scan.modality).upper(), measure.modality.name.upper()
                raise InputError(f"is {found}, but the model or the modality setting is {wanted}")
            self.modality = measure.modality.suited_to(volume)
            noticed = self.modality.check(volume, measure.acquisitions.asked)
            name = self.scan.seed_name(volume.stacks)
        self.notes, self.name = [*self.scan.notes, *noticed], f"{name} seed {seed}" if seed else name

    def batch(self, indices: Sequence[int]) -> Batch:
        keys = [(self.name, index) for index in indices]
        about = {"keys": keys, "modality": self.modality, "acquisition": self.acquisition}
        return read_batch([(self.volume, index) for index in indices]) | about

    def sample(self, batch: Batch) -> Sample:
        return self.measure(batch)["sample"]

    def batches(self, indices: Sequence[int]) -> Iterator[Batch]:
        pixels = (1 + self.scan.coils // 4) * max(self.grid.stack_shape[1:]) ** 2
        size = min(8, BATCH_PIXELS[self.measure.device.type] // pixels) or 1
        size = 1 if self.acquisition.simulator == "broad" else size  # each slice draws its own settings
        return (self.batch(indices[first : first + size]) for first in range(0, len(indices), size))

    @cached_property
    def condition(self) -> ScanCondition:
        """Judged on the middle slice."""
        sample = self.sample(self.batch([self.scan.slices // 2]))
        kind, observed = self.modality.observe(sample)
        size = max(self.grid.stack_shape[1:])
        if sample.source == "measured":
            return ScanCondition(kind, sample.source, None, size, observed)
        declared = self.modality.declare(self.acquisition, sample.source)
        applied = self.acquisition.numbers(self.modality.settings)
        return ScanCondition(kind, sample.source, declared, size, observed, applied)

    def truths(self) -> Iterable[np.ndarray]:
        for batch in self.batches(range(self.scan.slices)):
            yield from self.modality.truth(batch, self.grid)[:, 0].numpy()

    @cached_property
    def reference(self) -> Reference:
        """Only a scan with a truth has one before it is reconstructed."""
        return self.modality.reference(self.scan, self.truths)

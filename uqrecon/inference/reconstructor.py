"""A case's way from file to maps, a few slices at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from uqrecon.data.case import Case
from uqrecon.data.transforms import Batch, LoadSliced
from uqrecon.errors import InputError, naming
from uqrecon.inference.sampling import Reconstruction, reconstruct
from uqrecon.modalities.base import Modality, Reference, Sample
from uqrecon.modalities.transforms import Measured
from uqrecon.model.network import HyperDM, Sampling
from uqrecon.physics.acquisition import Acquisition
from uqrecon.uncertainty.calibration import ScanCondition
from uqrecon.uncertainty.novelty import EPISTEMIC, Signals, log_peak
from uqrecon.uncertainty.tally import SliceMaps

BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}


@dataclass(frozen=True)
class SliceResult:
    """`residual` is ‖y − Ax̂‖ / ‖y‖. `peak_error` is a logarithm, like the signals."""

    index: int
    maps: SliceMaps
    samples: np.ndarray
    residual: float
    signals: Signals
    peak_error: float | None


class CaseReader:
    """One case, opened and checked, that can be measured slice by slice."""

    def __init__(self, case: Case, load: LoadSliced, measure: Measured, seed: int) -> None:
        self.case, self.load, self.measure, self.modality = case, load, measure, measure.modality
        self.scan = load.scan(case)
        self.grid, self.notes = measure.grid(self.scan), list(self.scan.notes)
        with naming(case.path):
            if self.scan.modality not in (None, self.modality.name):
                found, wanted = str(self.scan.modality).upper(), self.modality.name.upper()
                raise InputError(f"is {found}, but the model or the modality setting is {wanted}")
            volume = load.volume(case)
            self.notes += self.modality.check(volume, ())
            name = self.scan.seed_name(volume.stacks)
        self.name = f"{name} seed {seed}" if seed else name

    def batch(self, indices: Sequence[int]) -> Batch:
        slices, keys = [(self.case, index) for index in indices], [(self.name, index) for index in indices]
        return self.load({"slices": slices, "keys": keys})

    def sample(self, batch: Batch, acquisition: Acquisition) -> Sample:
        return self.measure(batch | {"acquisition": acquisition})["sample"]

    def batches(self, indices: Sequence[int]) -> Iterator[Batch]:
        coils = 1 + getattr(self.scan, "coils", 1) // 4
        size = min(8, BATCH_PIXELS[self.measure.device.type] // (coils * max(self.grid.stack_shape[1:]) ** 2)) or 1
        return (self.batch(indices[first : first + size]) for first in range(0, len(indices), size))

    def condition(self, acquisition: Acquisition) -> ScanCondition:
        """Judged on the middle slice."""
        sample = self.sample(self.batch([self.scan.slices // 2]), acquisition)
        kind, observed = self.modality.observe(sample)
        size = max(self.grid.stack_shape[1:])
        if sample.source == "measured":
            return ScanCondition(kind, sample.source, None, size, observed)
        declared = self.modality.declare(acquisition, sample.source)
        return ScanCondition(kind, sample.source, declared, size, observed, acquisition.numbers(self.modality.settings))

    def truths(self) -> Iterable[np.ndarray]:
        for batch in self.batches(range(self.scan.slices)):
            yield from self.modality.truth(batch, self.grid)[:, 0].numpy()

    def reference(self) -> Reference:
        return self.modality.reference(self.scan, self.truths)


class Reconstructor:
    def __init__(self, network: HyperDM, load: LoadSliced, measure: Measured, sampling: Sampling, seed: int) -> None:
        self.network, self.load, self.measure, self.sampling, self.seed = network, load, measure, sampling, seed

    @property
    def modality(self) -> Modality:
        return self.measure.modality

    def open(self, case: Case) -> CaseReader:
        return CaseReader(case, self.load, self.measure, self.seed)

    def slices(
        self,
        reader: CaseReader,
        indices: Sequence[int],
        acquisition: Acquisition,
        sampling: Sampling | None = None,
        samples: int = 0,
    ) -> Iterator[SliceResult]:
        for batch in reader.batches(indices):
            sample = reader.sample(batch, acquisition)
            result = reconstruct(
                self.network, sample.measurement, batch["keys"], sampling or self.sampling, self.seed, samples
            )
            if not (result.mean + result.predicted_error).isfinite().all():
                raise InputError(f"{reader.case.path}: the model's output isn't finite; check the file's units")
            yield from in_real_units(sample, result, [index for _, index in batch["slices"]])


def in_real_units(sample: Sample, result: Reconstruction, indices: list[int]) -> Iterator[SliceResult]:
    measurement, physics = sample.measurement, sample.measurement.physics
    scale = measurement.scale.view(-1, 1, 1, 1)

    def images(values: Tensor) -> np.ndarray:
        return measurement.in_units(values).cpu().numpy()

    def spreads(values: Tensor, power: int) -> np.ndarray:
        return (measurement.crop(values) * scale**power)[:, 0].cpu().numpy()

    misfit = measurement.data - physics.forward(result.state)
    residuals = misfit.flatten(1).norm(dim=1) / measurement.data.flatten(1).norm(dim=1).clamp(min=1)
    signals = {
        "predicted error": log_peak(result.predicted_error),
        "data residual": log_peak(physics.adjoint(physics.precondition(misfit)).abs()),
        EPISTEMIC: log_peak(result.epistemic),
    }
    direct, recon, samples = images(physics.direct(measurement.data)), images(result.mean), images(result.samples)
    au, eu, predicted = spreads(result.aleatoric, 2), spreads(result.epistemic, 2), spreads(result.predicted_error, 1)
    truth = None if sample.truth is None else images(sample.truth)
    errors = None if sample.truth is None else log_peak((sample.truth - result.mean).abs())
    for i, index in enumerate(indices):
        maps = SliceMaps(direct[i, 0], recon[i, 0], au[i], eu[i], predicted[i], None if truth is None else truth[i, 0])
        own = {name: values[i] for name, values in signals.items()}
        yield SliceResult(index, maps, samples[i], float(residuals[i]), own, errors[i] if errors else None)

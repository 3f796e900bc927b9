"""The one way from a scan to calibrated, checked maps."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, astuple, replace
from statistics import NormalDist
from typing import Any, Self

import torch

from uqrecon.data.case import Case
from uqrecon.data.scan import Volume
from uqrecon.devices import device_name, full_precision
from uqrecon.errors import InputError, naming
from uqrecon.inference.check import DIVERGED, WORSE_THAN_NOTHING, complaint
from uqrecon.inference.measured import MeasuredScan
from uqrecon.inference.methods import Method, OtherMethod, Sampler
from uqrecon.inference.plausible import plausible_sample
from uqrecon.inference.run import ScanRun
from uqrecon.inference.sampling import Reconstruction
from uqrecon.inference.slices import SliceResult, in_real_units
from uqrecon.modalities import custom_name
from uqrecon.modalities.base import SOURCES, Sample
from uqrecon.modalities.transforms import Measured
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.model.error_head import QUANTILE
from uqrecon.model.network import PRESETS, Sampling
from uqrecon.physics.measurement import Measurement
from uqrecon.settings import LEVEL
from uqrecon.uncertainty.calibration import Calibration, ScanCondition
from uqrecon.uncertainty.conformal import patients_needed
from uqrecon.uncertainty.matching import find_calibration, why_none
from uqrecon.uncertainty.novelty import REASONS, THRESHOLD, novelty

FORMAT_VERSION = 2  # of output folders


class Reconstructor:
    """Runs the `sampler`, or else another `method`, under the `checkpoint`'s calibrations for it."""

    def __init__(
        self,
        sampler: Sampler,
        measure: Measured,
        checkpoint: Checkpoint | None = None,
        method: str | Method | None = None,
        level: float | None = None,
        slice_stride: int = 1,
        check: bool = True,
    ) -> None:
        self.sampler, self.measure, self.checkpoint, self.slice_stride = sampler, measure, checkpoint, slice_stride
        self.modality, self.method = measure.modality, None if method is None else OtherMethod(method)
        self.check = check
        self.level = level or (checkpoint.record.level if checkpoint else LEVEL)
        if self.method and sampler.draws:
            raise InputError(f"sample_kind is model, but the method {self.method.name} draws no samples")
        needed = checkpoint and checkpoint.record.custom_modality
        if needed and needed != custom_name(self.modality):
            raise InputError(f"the checkpoint was made with your own {needed}; give the overlay that names it")
        if checkpoint and checkpoint.record.method and not self.method:
            raise InputError(f"the checkpoint is calibrated for {checkpoint.record.method.name}; set method to that")

    def drawing(self, sampling: Sampling) -> Self:
        other = copy(self)
        other.sampler = self.sampler.drawing(sampling)
        return other

    def quick(self) -> Self:
        return self.drawing(self.sampler.sampling.at_most_fast())

    def open(self, volume: Volume) -> MeasuredScan:
        return MeasuredScan(volume, self.measure, self.sampler.seed)

    def verify(self, measured: MeasuredScan) -> str | None:
        """Why the measurement can't be trusted, if it is to be reconstructed all the same."""
        with naming(measured.scan.path):
            if (fault := complaint(measured)) and self.check:
                raise InputError(f"{fault}. To see an image anyway, with no error bar, set check to false")
        return fault

    def estimate(self, measurement: Measurement) -> Reconstruction:
        with full_precision(self.measure.device):
            result = self.method(measurement, self.sampler) if self.method else self.sampler(measurement)
        if not (result.mean + result.predicted_error).isfinite().all():
            raise InputError("the reconstruction isn't finite; check the scan's units")
        return result

    def reconstruct(self, measured: MeasuredScan, sample: Sample, factor: float | None = None) -> list[SliceResult]:
        with naming(measured.scan.path), full_precision(self.measure.device):
            result = self.estimate(sample.measurement)
            if count := self.sampler.samples - self.sampler.draws:
                reach = NormalDist().inv_cdf((1 + (self.level if factor else QUANTILE)) / 2)
                deviation = (result.predicted_error * (factor or 1) / reach).clamp(min=1e-12)
                samples = [plausible_sample(sample.measurement, result, deviation, n) for n in range(count)]
                result = replace(result, samples=torch.cat(samples, 1))
            return list(in_real_units(sample, result, factor, not self.method))

    def slices(
        self, measured: MeasuredScan, indices: Sequence[int] | None = None, factor: float | None = None
    ) -> Iterator[SliceResult]:
        for group in measured.groups(range(measured.scan.slices) if indices is None else indices):
            yield from self.reconstruct(measured, measured.sample_of(group), factor)

    def calibrations(self) -> list[Calibration]:
        """Those of the checkpoint, if they were made for this very method."""
        record = self.checkpoint.record if self.checkpoint else None
        if record is None or (record.method and record.method.digest) != (self.method and self.method.digest):
            return []
        return [Calibration(**stored) for stored in record.calibrations]

    def calibration_for(self, condition: ScanCondition) -> tuple[Calibration | None, str | None]:
        """The calibration that applies, and why there is no half-width if there is none."""
        known, sampling = self.calibrations(), astuple(self.sampler.sampling)
        calibration = find_calibration(known, condition, sampling)
        if self.method and not known:
            return None, f"the checkpoint has no calibration for {self.method.name} as it is now. Run calibrate with it"
        if calibration is None:
            return None, f"{why_none(known, condition, sampling)}. Run calibrate on scans like it"
        if calibration.factor(self.level) is None:
            needs = f"a level of {self.level:g} needs {patients_needed(self.level)} calibration patients"
            return calibration, f"{needs}, and the model had {calibration.patients}"
        return calibration, None

    def begin(self, volume: Volume, case: Case) -> ScanRun:
        measured = self.open(volume)
        modality, condition, sampling = measured.modality, measured.condition, self.sampler.sampling
        indices, grid = range(0, volume.scan.slices, self.slice_stride), measured.grid.thinned(self.slice_stride)
        fault = self.verify(measured)
        calibration, lack = (None, fault) if fault else self.calibration_for(condition)
        factor = calibration.factor(self.level) if calibration else None
        reference = None if condition.source == "measured" else measured.reference
        preset = next((name for name, drawn in PRESETS.items() if drawn == astuple(sampling)[:2]), None)
        summary = {
            "format_version": FORMAT_VERSION,
            **{"case": case.name, "patient": case.patient, "split": case.split, "source": SOURCES[condition.source]},
            **{"modality": modality.name, "unit": modality.unit, "model": self.describe_model()},
            "scored_in": {"unit": modality.score_unit, "range": modality.score_span},
            "settings": {"seed": self.sampler.seed, "preset": preset, **asdict(sampling), **self.describe_device()},
            "measurement": asdict(condition),
            "calibration": calibration.basis(self.level, condition) if calibration and factor else None,
            **{"metrics": {}, "flags": [], "novelty": None, "maps": {}, "files": []},
            "warnings": measured.notes + ([f"no half-width map: {lack}"] if lack else []),
        }
        return ScanRun(self, measured, case, indices, grid, calibration, factor, reference, summary=summary)

    def checked_slices(self, run: ScanRun) -> Iterator[SliceResult]:
        """The run's slices, flagged where they are unlike the calibration data."""
        images, summary = [], run.summary
        judged = self.check and run.measured.scan.is_measurement and not self.method
        for result in self.slices(run.measured, run.indices, run.factor):
            if judged and result.residual > WORSE_THAN_NOTHING:
                with naming(run.measured.scan.path):
                    raise InputError(f"slice {run.written_index(result.index)} {DIVERGED}")
            deviations = novelty(result.signals, run.calibration.norms if run.calibration else {})
            if deviations:
                summary["novelty"] = max(*deviations.values(), summary["novelty"] or -1e9)
            if high := {name: round(value, 1) for name, value in deviations.items() if value > THRESHOLD}:
                reason = REASONS[max(high, key=high.__getitem__)]
                summary["flags"].append(
                    {"slice": run.written_index(result.index), "reason": reason, "deviations": high}
                )
            images += (
                [] if run.reference else [result.maps["recon"].ravel()[:: 1 + len(run.indices) // 64][None].copy()]
            )
            yield result
        run.reference = run.reference or run.measured.modality.reference(run.measured.scan, lambda: images)

    def describe_model(self) -> dict[str, Any]:
        if self.method:
            return {"name": self.method.name, "denoiser": None, "digest": self.method.digest}
        name, digest = (self.checkpoint.record.model, self.checkpoint.digest) if self.checkpoint else (None, None)
        return {"name": name, "denoiser": self.sampler.network.architecture.denoiser, "digest": digest}

    def describe_device(self) -> dict[str, Any]:
        network = self.sampler.network
        return {"device": device_name(network.device), "mixed_precision": network.denoiser.mixed_precision}

    def identity(self) -> dict[str, Any]:
        """What decides a result, as the built parts have it. An output folder holds results of one such set."""
        used = set(self.modality.settings)
        return {
            "modality": custom_name(self.modality) or self.modality.name,
            "physics": self.modality.options.model_dump(mode="json", exclude_defaults=True),
            "checkpoint": self.checkpoint and self.checkpoint.digest,
            "method": self.method and self.method.digest,
            "acquisitions": [acquisition.model_dump(include=used) for acquisition in self.measure.acquisitions.each],
            "thin": self.measure.thin,
            "intensity_range": self.modality.intensity_range,
            "sampling": asdict(self.sampler.sampling),
            "mixed_precision": self.sampler.network.denoiser.mixed_precision,
            **{"level": self.level, "seed": self.sampler.seed, "image_size": self.measure.image_size},
            **{"slice_stride": self.slice_stride, "save_samples": self.sampler.samples},
            "samples that are the model's own draws": self.sampler.draws,
        }

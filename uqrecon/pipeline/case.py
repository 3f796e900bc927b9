"""One case, from its file to its folder of results."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from uqrecon.data.case import Case
from uqrecon.data.kspace import KSpace
from uqrecon.data.labels import lesion_mask
from uqrecon.errors import InputError, reading
from uqrecon.files import atomic, write_json
from uqrecon.inference.probes import probe_lesions, probe_noise
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.scoring import Scorer, spread_out
from uqrecon.modalities.base import SOURCES
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.outputs.panels import Panels
from uqrecon.pipeline.case_files import CaseFiles
from uqrecon.pipeline.folder import FORMAT_VERSION
from uqrecon.pipeline.held_out import split_seen, splits_by_mark
from uqrecon.pipeline.job import Job
from uqrecon.pipeline.records import CaseRecord
from uqrecon.uncertainty.calibration import Calibration, ScanCondition
from uqrecon.uncertainty.conformal import patients_needed
from uqrecon.uncertainty.matching import find_calibration
from uqrecon.uncertainty.novelty import THRESHOLD, novelty
from uqrecon.uncertainty.scores import summed_scores

PREVIEWS = 96  # slices of all cases together that the report has room for
PROBED = 32  # cases that get the noise and lesion tests


class CaseRunner:
    """Reconstructs a case unless its folder is already up to date."""

    def __init__(self, job: Job, reconstructor: Reconstructor, checkpoint: Checkpoint, cases: list[Case]) -> None:
        self.job, self.reconstructor, self.checkpoint = job, reconstructor, checkpoint
        self.calibrations = [Calibration(**stored) for stored in checkpoint.record.calibrations]
        self.previews = min(48, max(3, PREVIEWS // len(cases))) if job.settings.report else 1
        self.seen = splits_by_mark(checkpoint.record.seen)
        tested = [case for case in cases if case.split == "test" or job.settings.task != "inference"]
        self.probed = {tested[index] for index in spread_out(len(tested), PROBED * job.settings.probes)}

    def __call__(self, case: Case) -> dict[str, Any]:
        """The case's summary, as in its JSON file."""
        with reading(case.path):
            label = case.label and case.label.exists() and Case("", case.label).digest(whole=True)
            labels = repr((case.patient, case.split, label, case.spheres, case.classes, case.slice_classes))
            digest = case.path.exists() and case.digest(whole=True)
        origin = {"input": digest, "model": self.checkpoint.digest, "labels": labels, "probed": case in self.probed}
        record = CaseRecord(self.job.output / case.name)
        if record.is_current(origin):
            return dict(record.part("summary"), skipped=True)
        with atomic(record.folder) as partial:
            partial.mkdir()
            run = CaseRun(self, case, partial)
            run.reconstruct()
            return run.finish(origin)

    def calibration_for(self, condition: ScanCondition) -> tuple[Calibration | None, list[str]]:
        level = self.job.level
        calibration = find_calibration(self.calibrations, condition, astuple(self.reconstructor.sampling))
        if calibration is None:
            known = "; ".join(map(str, self.calibrations[:3])) + ("; …" if len(self.calibrations) > 3 else "")
            return None, [
                f"no half-width map: this scan ({condition}) or its sampling is outside the model's calibrations "
                f"({known or 'it has none'}). Run calibrate on scans like it"
            ]
        if calibration.factor(level) is None:
            return calibration, [
                f"no half-width map: a level of {level:g} needs {patients_needed(level)} calibration patients, "
                f"and the model had {calibration.patients}"
            ]
        return calibration, []


class CaseRun:
    """Streams a case's slices into its files, tally, flags and pictures."""

    def __init__(self, runner: CaseRunner, case: Case, folder: Path) -> None:
        self.runner, self.job, self.case, self.folder = runner, runner.job, case, folder
        job, settings = runner.job, runner.job.settings
        self.reader = reader = runner.reconstructor.open(case)
        self.condition = reader.condition(job.acquisition)
        has_truth = self.condition.source != "measured"
        if settings.task != "inference" and not has_truth:
            raise InputError(f"{case.path}: isn't fully sampled, so it has no truth to score against; use inference")
        self.calibration, self.warnings = runner.calibration_for(self.condition)
        self.factor = self.calibration.factor(job.level) if self.calibration else None
        self.indices = range(0, reader.scan.slices, settings.slice_stride)
        self.grid = reader.grid.thinned(settings.slice_stride)
        self.lesions = lesion_mask(case, reader.scan, reader.grid)
        labelled = self.lesions is not None or case.classes is not None or bool(case.slice_classes)
        for_tasks = labelled and has_truth and settings.task == "inference"
        self.files = CaseFiles(folder, case.name, self.grid, self.factor, settings.save_samples, for_tasks)
        self.scorer = Scorer(reader, self.indices, reader.reference() if has_truth else None, job.level, self.factor)
        self.panels = Panels(job.modality, self.factor, job.level)
        self.flags: list[dict[str, Any]] = []

    def written_index(self, index: int) -> int:
        """Where a slice of the scan's stack lies in the written files."""
        return self.grid.file_index(self.indices.index(index))

    def reconstruct(self) -> None:
        job, reconstructor, reference = self.job, self.runner.reconstructor, self.scorer.reference
        shown = {self.indices[place] for place in spread_out(len(self.indices), self.runner.previews)}
        for result in reconstructor.slices(self.reader, self.indices, job.acquisition, None, job.settings.save_samples):
            self.files.add(result)
            self.scorer.add(result, None if self.lesions is None else self.lesions[result.index])
            deviations = novelty(result.signals, self.calibration.norms if self.calibration else {})
            if high := {name: round(value, 1) for name, value in deviations.items() if value > THRESHOLD}:
                self.flags.append({"slice": self.written_index(result.index), "deviations": high})
            if result.index in shown or (high and len(self.flags) <= 2):
                self.panels.add(self.written_index(result.index), result.maps, bool(high))
        if reference is not None and self.case in self.runner.probed:
            for probe in (probe_noise, probe_lesions):
                probe(reconstructor, self.reader, job.acquisition, reference, self.scorer.tally)

    def finish(self, origin: dict[str, Any]) -> dict[str, Any]:
        job, case, scan, tally = self.job, self.case, self.reader.scan, self.scorer.tally
        reference = self.scorer.reference
        if reference is None:
            reference = job.modality.reference(scan, self.files.reconstruction)
            tally.sums |= {name: tally.sums[name] / reference.span**2 for name in ("au", "eu")}
        if self.calibration and self.factor:
            for part in tally.parts:
                part["level"] = self.calibration.levels(part["error"] / part["predicted"])
        if isinstance(scan, KSpace) and scan.fastmri:
            self.files.write_fastmri(job.output / "fastmri" / f"{case.name}.h5")
        statement = SOURCES[self.condition.source]
        maps = self.files.finish(statement, None if self.lesions is None else self.lesions[self.indices])
        self.panels.picture(case.name, statement, reference).save(self.folder / f"{case.name}.png", compress_level=1)
        summary = self.summary(maps)
        write_json(self.folder / f"{case.name}.json", summary)
        previews = self.panels.previews(reference) if job.settings.report else None
        CaseRecord(self.folder).write(tally, origin=origin, summary=summary, labels=self.labels(), previews=previews)
        return summary

    def labels(self) -> dict[str, Any]:
        """What the case's datalist entry says beside its maps."""
        case = self.case
        stacked = [(self.reader.grid.file_index(index), name) for index, name in case.slice_classes]
        labels = {
            "classes": case.classes,
            "slice_classes": [(self.written_index(i), name) for i, name in stacked if i in self.indices] or None,
            "seen_in": split_seen(case, self.runner.seen),
        }
        return {key: value for key, value in labels.items() if value is not None}

    def summary(self, maps: dict[str, str]) -> dict[str, Any]:
        job, case, checkpoint, calibration = self.job, self.case, self.runner.checkpoint, self.calibration
        model, modality = checkpoint.record, job.modality
        return {
            "format_version": FORMAT_VERSION,
            "case": case.name,
            "patient": case.patient,
            "split": case.split,
            "source": SOURCES[self.condition.source],
            "modality": modality.name,
            "unit": modality.unit,
            "model": {"name": model.model, "denoiser": model.architecture.denoiser, "digest": checkpoint.digest},
            "settings": {"seed": job.settings.seed, "preset": job.settings.preset, **asdict(job.sampling)},
            "measurement": asdict(self.condition),
            "calibration": calibration.basis(job.level, self.condition) if calibration and self.factor else None,
            "metrics": named_scores(summed_scores(self.scorer.tally, modality.score_span), modality.direct_name),
            "flags": self.flags,
            "warnings": self.reader.notes + self.warnings,
            "maps": maps,
            "files": [*maps.values(), f"{case.name}.png", f"{case.name}.json"],
        }


def named_scores(scores: dict[str, Any], direct_name: str) -> dict[str, Any]:
    """`direct_psnr` becomes `fbp_psnr` or `zero_filled_psnr`."""
    return {name.replace("direct", direct_name.lower().replace("-", "_")): value for name, value in scores.items()}

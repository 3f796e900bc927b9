"""One case, from its file to its folder of results."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.kspace import KspaceScan
from uqrecon.data.labels import lesion_mask
from uqrecon.data.nifti import write_nifti
from uqrecon.engines.probes import probe_lesions, probe_noise
from uqrecon.engines.reconstructor import Reconstructor
from uqrecon.engines.scoring import Scorer, spread_out
from uqrecon.errors import InputError, reading
from uqrecon.files import atomic, write_json
from uqrecon.modalities.base import SOURCES
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.case_files import CaseFiles
from uqrecon.pipeline.folder import FORMAT_VERSION
from uqrecon.pipeline.job import Job
from uqrecon.pipeline.records import CaseRecord
from uqrecon.report.panels import Panels
from uqrecon.uncertainty.calibration import Calibration, ScanCondition, find_calibration
from uqrecon.uncertainty.conformal import patients_needed
from uqrecon.uncertainty.novelty import THRESHOLD, novelty
from uqrecon.uncertainty.scores import summed_scores

PREVIEWS = 96  # slices of all cases together that the report has room for


class CaseRunner:
    """Reconstructs a case unless its folder is already up to date. `probing` adds the noise and lesion tests."""

    def __init__(
        self, job: Job, reconstructor: Reconstructor, checkpoint: Checkpoint, cases: int, probing: bool
    ) -> None:
        self.job, self.reconstructor, self.checkpoint, self.probing = job, reconstructor, checkpoint, probing
        self.calibrations = [Calibration(**stored) for stored in checkpoint.record.calibrations]
        self.previews = min(48, max(3, PREVIEWS // cases)) if job.settings.report else 1

    def __call__(self, case: Case) -> dict[str, Any]:
        """The case's summary, as in its JSON file."""
        with reading(case.path):
            label = case.label and case.label.exists() and Case("", case.label).digest(whole=True)
            labels = repr((case.patient, case.split, label, case.spheres, case.classes, case.slice_classes))
            digest = case.path.exists() and case.digest(whole=True)
        origin = {"input": digest, "model": self.checkpoint.digest, "labels": labels}
        record = CaseRecord(self.job.output / case.name)
        if record.is_current(origin):
            return dict(record.part("summary"), skipped=True)
        with atomic(record.folder) as partial:
            partial.mkdir()
            return self.write(case, partial, origin)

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

    def write(self, case: Case, folder: Path, origin: dict[str, Any]) -> dict[str, Any]:
        job, reconstructor, modality = self.job, self.reconstructor, self.job.modality
        reader = reconstructor.open(case)
        condition = reader.condition(job.acquisition)
        if self.probing and condition.source == "measured":
            raise InputError(f"{case.path}: isn't fully sampled, so it has no truth to score against; use inference")
        calibration, warnings = self.calibration_for(condition)
        factor = calibration.factor(job.level) if calibration else None
        reference = None if condition.source == "measured" else reader.reference()
        stride = job.settings.slice_stride
        indices, grid = range(0, reader.scan.slices, stride), reader.grid.thinned(stride)
        lesions = lesion_mask(case, reader.scan, reader.grid)

        files = CaseFiles(folder, case.name, grid, factor, job.settings.save_samples)
        scorer, panels, flags = (
            Scorer(reader, indices, reference, job.level, factor),
            Panels(modality, factor, job.level),
            [],
        )
        shown = {indices[place] for place in spread_out(len(indices), self.previews)}
        for result in reconstructor.slices(reader, indices, job.acquisition, samples=job.settings.save_samples):
            files.add(result)
            scorer.add(result, None if lesions is None else lesions[result.index])
            deviations = novelty(result.signals, calibration.norms if calibration else {})
            if high := {name: round(value, 1) for name, value in deviations.items() if value > THRESHOLD}:
                flags.append({"slice": grid.file_index(result.index // stride), "deviations": high})
            if result.index in shown or (high and len(flags) <= 2):
                panels.add(grid.file_index(result.index // stride), result.maps, bool(high))

        tally = scorer.tally
        if reference is None:
            reference = modality.reference(reader.scan, files.reconstruction)
            tally.sums |= {name: tally.sums[name] / reference.span**2 for name in ("au", "eu")}
        elif self.probing:
            for probe in (probe_noise, probe_lesions):
                probe(reconstructor, reader, job.acquisition, reference, tally)
        for part in tally.parts if calibration and factor else ():
            part["level"] = calibration.levels(part["error"] / part["predicted"])  # type: ignore[union-attr]
        if isinstance(reader.scan, KspaceScan) and reader.scan.fastmri:
            files.write_fastmri(job.output / "fastmri" / f"{case.name}.h5")
        statement = SOURCES[condition.source]
        files.finish(statement)
        maps = {kind: file.path.name for kind, file in files.maps.items()}
        if lesions is not None:
            maps["label"] = f"{case.name}_label.nii.gz"
            write_nifti(folder / maps["label"], np.ascontiguousarray(lesions[::stride]), grid, "label")
        panels.picture(case.name, statement, reference).save(folder / f"{case.name}.png", compress_level=1)

        record = self.checkpoint.record
        summary = {
            "format_version": FORMAT_VERSION,
            "case": case.name,
            "patient": case.patient,
            "split": case.split,
            "source": statement,
            "modality": modality.name,
            "unit": modality.unit,
            "model": {"name": record.model, "denoiser": record.architecture.denoiser, "digest": self.checkpoint.digest},
            "settings": {"seed": job.settings.seed, "preset": job.settings.preset, **asdict(reconstructor.sampling)},
            "measurement": asdict(condition),
            "calibration": calibration.basis(job.level, condition) if calibration and factor else None,
            "metrics": named_scores(summed_scores(tally, modality.score_span), modality.direct_name),
            "flags": flags,
            "warnings": reader.notes + warnings,
            "maps": maps,
            "files": [*maps.values(), f"{case.name}.png", f"{case.name}.json"],
        }
        write_json(folder / f"{case.name}.json", summary)
        stacked = [(reader.grid.file_index(index), name) for index, name in case.slice_classes]
        labels = {
            "classes": case.classes,
            "slice_classes": [(grid.file_index(i // stride), name) for i, name in stacked if i in indices],
        }
        previews = panels.previews(reference) if job.settings.report else None
        CaseRecord(folder).write(
            tally, origin=origin, summary=summary, labels=labels, previews=previews, marks=sorted(case.marks())
        )
        return summary


def named_scores(scores: dict[str, Any], direct_name: str) -> dict[str, Any]:
    """`direct_psnr` becomes `fbp_psnr` or `zero_filled_psnr`."""
    return {name.replace("direct", direct_name.lower().replace("-", "_")): value for name, value in scores.items()}

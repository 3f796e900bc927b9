"""One case, from its file to its folder of results."""

from pathlib import Path
from typing import Any

from uqrecon.data.case import Case
from uqrecon.data.labels import lesion_mask
from uqrecon.errors import InputError, reading
from uqrecon.files import atomic, write_json
from uqrecon.inference.evaluator import Evaluator
from uqrecon.inference.run import ScanRun
from uqrecon.outputs.records import CaseRecord, source_of
from uqrecon.ownership import CASE_FILE, check_replaceable
from uqrecon.pipeline.held_out import split_seen


def origin_of(case: Case, evaluator: Evaluator) -> dict[str, Any]:
    """What a finished case was made from."""
    with reading(case.path):
        label = case.label and case.label.exists() and Case("", case.label).digest(whole=True)
        labels = repr((case.patient, case.split, label, case.spheres, case.classes, case.slice_classes))
        digest = case.path.exists() and case.digest(whole=True)
    checkpoint = evaluator.reconstructor.checkpoint
    origin = {"input": digest, "model": checkpoint and checkpoint.digest, "labels": labels, "probed": False}
    for handler in evaluator.handlers:
        origin |= handler.origin(case)
    return origin


def labels_of(run: ScanRun, seen: dict[str, str]) -> dict[str, Any]:
    """What the case's datalist entry says beside its maps."""
    stacked = [(run.measured.grid.file_index(index), name) for index, name in run.case.slice_classes]
    labels = {
        "classes": run.case.classes,
        "slice_classes": [(run.written_index(i), name) for i, name in stacked if i in run.indices] or None,
        "seen_in": split_seen(run.case, seen),
    }
    return {key: value for key, value in labels.items() if value is not None}


def run_case(evaluator: Evaluator, folder: Path, seen: dict[str, str], scored: bool, case: Case) -> dict[str, Any]:
    """Reconstruct a case unless its folder is already up to date, and return its summary."""
    record, origin = CaseRecord(folder / case.name), origin_of(case, evaluator)
    if record.is_current(origin):
        return dict(record.part("summary"), skipped=True)
    for path in record.files() if (record.folder / CASE_FILE).exists() else ():
        check_replaceable(path)
    run = evaluator.reconstructor.begin(evaluator.volume(case), case)
    if scored and run.reference is None:
        raise InputError(f"{case.path}: isn't fully sampled, so it has no truth to score against; use inference")
    run.lesions = lesion_mask(case, run.measured.scan, run.measured.grid)
    with atomic(record.folder) as run.folder:
        run.folder.mkdir()
        run.feed(evaluator.reconstructor.checked_slices(run), evaluator.handlers)
        write_json(run.new_file(".json"), run.summary)
        parts: dict[str, Any] = {
            "previews": None,
            "origin": origin,
            "summary": run.summary,
            "labels": labels_of(run, seen),
        }
        parts["source"] = sorted(source_of(case))
        CaseRecord(run.folder).write(run.tally, **parts | run.kept)
    return run.summary

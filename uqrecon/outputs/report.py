"""Keeps each case's previews, and at the end writes the scorecard and the page."""

import logging
import math
from pathlib import Path

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.tables import write_table
from uqrecon.files import write_json
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.scoring import named_scores
from uqrecon.inference.slices import SliceResult
from uqrecon.outputs.findings import Findings
from uqrecon.outputs.folder_tables import score_patients
from uqrecon.outputs.page import write_report
from uqrecon.outputs.previews import FLAGGED, MASKED, Previews, spread_ranks
from uqrecon.outputs.records import records_in

log = logging.getLogger(__name__)
PIXELS, MOST_SLICES = 64 * 256**2, 48  # about what the page has room for, over all cases; and of one case
FLAGGED_SLICES, MASKED_SLICES = 2, 3


def fullest_slices(mask: np.ndarray) -> list[int]:
    """For each of the first few labels, the slice that holds most of it."""
    marked = np.flatnonzero(mask.any((1, 2)))
    labels = sorted({label for index in marked for label in np.unique(mask[index]) if label})[:MASKED_SLICES]
    return [int(marked[np.argmax([np.sum(mask[index] == label) for index in marked])]) for label in labels]


class ReportWriter(Handler):
    """The scorecard and `report.html`."""

    def plan(self, cases: list[Case]) -> None:
        self.pixels = PIXELS // len(cases)

    def start(self, run: ScanRun) -> None:
        self.previews = Previews(run.grid, run.measured.modality.unit)
        count = min(MOST_SLICES, max(1, self.pixels // math.prod(run.grid.stack_shape[1:])))
        ranks = spread_ranks(len(run.indices), count)
        if run.lesions is not None:
            ranks |= dict.fromkeys(fullest_slices(run.lesions[run.indices]), MASKED)
        self.ranks = {run.indices[place]: rank for place, rank in ranks.items()}

    def add(self, run: ScanRun, result: SliceResult) -> None:
        index, flagged = run.written_index(result.index), [flag["slice"] for flag in run.summary["flags"]]
        rank = self.ranks.get(result.index)
        if index in flagged[:FLAGGED_SLICES] and rank != MASKED:
            rank = FLAGGED
        if rank is not None:
            mask = {} if run.lesions is None else {"label": run.lesions[result.index]}
            self.previews.add(index, result.maps | mask, rank)

    def finish(self, run: ScanRun) -> None:
        assert run.reference is not None
        run.kept["previews"] = self.previews.finish(run.measured.modality.windows(run.reference))

    def conclude(self, folder: Path, reconstructor: Reconstructor) -> None:
        records, modality, level = records_in(folder), reconstructor.modality, reconstructor.level
        summaries, name = [record.part("summary") for record in records], modality.direct_name
        # Patients that the model may have trained on would flatter it.
        tested = [i for i, summary in enumerate(summaries) if summary["split"] == "test"] or range(len(records))
        usual = {"unit": modality.score_unit, "range": modality.score_span}
        scales = {tuple(summaries[i].get("scored_in", usual).values()) for i in tested}
        unit, span = scales.pop() if len(scales) == 1 else ("% of the data range", 100.0)
        scorecard = score_patients([records[i] for i in tested], [summaries[i] for i in tested], span, level)
        rows = ({"patient": patient} | named_scores(row, name) for patient, row in scorecard.patients.items())
        write_table(folder / "scorecard.csv", rows)
        scores, heading = scorecard.summary(), {"model": summaries[0]["model"], "level": level, "unit": unit}
        named = named_scores(scores, name)
        write_json(folder / "scorecard.json", heading | {"scores": named, "curves": scorecard.curves})
        findings = Findings(summaries, scores, scorecard.curves, name, unit, span, level)
        model = reconstructor.checkpoint.record if reconstructor.checkpoint and not reconstructor.method else None
        write_report(folder / "report.html", findings, records, model, trained_here=(folder / "model.pt").exists())
        log.info("\n%s", "\n".join(findings.headlines()))

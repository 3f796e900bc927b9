"""The tables, datalist and report over every case in an output folder."""

import logging
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from uqrecon.data.case import Case
from uqrecon.data.tables import write_table
from uqrecon.files import write_json
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.scoring import named_scores, spread_out
from uqrecon.inference.slices import SliceResult
from uqrecon.outputs.page import headlines, write_report
from uqrecon.outputs.panels import Panels
from uqrecon.outputs.records import CaseRecord, records_in
from uqrecon.uncertainty.scorecard import Scorecard, make_scorecard
from uqrecon.uncertainty.tally import pool

log = logging.getLogger(__name__)
PREVIEWS = 96  # slices of all cases together that the report has room for


def metrics_row(summary: dict[str, Any]) -> dict[str, Any]:
    measurement, model = summary["measurement"], summary["model"]
    return {
        **{key: summary[key] for key in ("case", "patient", "split")},
        **{"model": model["name"], "denoiser": model["denoiser"], "source": measurement["source"]},
        **{key: value for key, value in measurement["observed"].items() if key in ("views", "acceleration")},
        **summary["metrics"],
        "flagged_slices": len(summary["flags"]),
    }


def datalist_entry(record: CaseRecord, summary: dict[str, Any]) -> dict[str, Any]:
    maps = {kind: f"{summary['case']}/{name}" for kind, name in summary["maps"].items()}
    entry = {"image": maps["recon"], **maps, **{key: summary[key] for key in ("case", "patient", "split")}}
    return entry | record.part("labels")


def score_patients(records: list[CaseRecord], summaries: list[dict[str, Any]], unit: float, level: float) -> Scorecard:
    """One patient's pixels are in memory at a time."""
    patients = defaultdict(list)
    for record, summary in zip(records, summaries, strict=True):
        patients[summary["patient"]].append(record)
    tallies = ((patient, pool(record.tally() for record in own)) for patient, own in patients.items())
    return make_scorecard(tallies, unit, level)


class TableWriter(Handler):
    """`metrics.csv` and `datalist.json`."""

    def conclude(self, folder: Path, reconstructor: Reconstructor) -> None:
        records, modality = records_in(folder), reconstructor.modality
        summaries = [record.part("summary") for record in records]
        write_table(folder / "metrics.csv", map(metrics_row, summaries))
        splits = defaultdict(list)
        for record, summary in zip(records, summaries, strict=True):
            splits[summary["split"]].append(datalist_entry(record, summary))
        about = {"modality": {"0": modality.name.upper()}, "intensity_range": modality.intensity_range}
        write_json(folder / "datalist.json", about | {"model": summaries[0]["model"], **splits})


class ReportWriter(Handler):
    """The scorecard and `report.html`."""

    def plan(self, cases: list[Case]) -> None:
        self.previews = min(48, max(3, PREVIEWS // len(cases)))

    def start(self, run: ScanRun) -> None:
        self.panels = Panels(run.measured.modality, run.reconstructor.level)
        self.shown = {run.indices[place] for place in spread_out(len(run.indices), self.previews)}

    def add(self, run: ScanRun, result: SliceResult) -> None:
        index, flagged = run.written_index(result.index), [flag["slice"] for flag in run.summary["flags"]]
        if result.index in self.shown or index in flagged[:2]:
            self.panels.add(index, result.maps, index in flagged)

    def finish(self, run: ScanRun) -> None:
        assert run.reference is not None
        run.kept["previews"] = self.panels.previews(run.reference)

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
        named, lines = named_scores(scores, name), headlines(scores, summaries, name, unit, level)
        write_json(folder / "scorecard.json", heading | {"scores": named, "curves": scorecard.curves})
        previews = [partial(record.part, "previews") for record in records]
        model = reconstructor.checkpoint.record if reconstructor.checkpoint and not reconstructor.method else None
        write_report(folder / "report.html", model, lines, named, scorecard.curves, summaries, previews, unit)
        log.info("\n%s", "\n".join(lines))

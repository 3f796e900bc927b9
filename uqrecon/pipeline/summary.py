"""The tables, datalist and report over every case in an output folder."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

from uqrecon.data.tables import write_table
from uqrecon.files import write_json
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.outputs.page import headlines, write_report
from uqrecon.pipeline.case import named_scores
from uqrecon.pipeline.job import Job
from uqrecon.pipeline.records import CaseRecord, records_in
from uqrecon.uncertainty.scorecard import Scorecard, make_scorecard
from uqrecon.uncertainty.tally import pool

log = logging.getLogger(__name__)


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


def summarise(job: Job, checkpoint: Checkpoint) -> None:
    folder: Path = job.output
    modality, model = job.modality, checkpoint.record
    records = records_in(folder)
    summaries = [record.part("summary") for record in records]
    if not records:
        return
    write_table(folder / "metrics.csv", map(metrics_row, summaries))
    splits = defaultdict(list)
    for record, summary in zip(records, summaries, strict=True):
        splits[summary["split"]].append(datalist_entry(record, summary))
    about = {"modality": {"0": modality.name.upper()}, "intensity_range": modality.intensity_range}
    write_json(folder / "datalist.json", about | {"model": summaries[0]["model"], **splits})
    if not job.settings.report:
        return

    # Patients that the model may have trained on would flatter it.
    tested = [index for index, summary in enumerate(summaries) if summary["split"] == "test"] or range(len(records))
    scorecard = score_patients(
        [records[i] for i in tested], [summaries[i] for i in tested], modality.score_span, job.level
    )
    scores, name = scorecard.summary(), modality.direct_name
    write_table(
        folder / "scorecard.csv", ({"patient": p} | named_scores(s, name) for p, s in scorecard.patients.items())
    )
    heading = {"model": summaries[0]["model"], "level": job.level, "unit": modality.score_unit}
    write_json(folder / "scorecard.json", heading | {"scores": named_scores(scores, name), "curves": scorecard.curves})
    lines = headlines(scores, summaries, modality, job.level)
    previews = [lambda record=record: record.part("previews") for record in records]
    write_report(
        folder / "report.html",
        model,
        lines,
        named_scores(scores, name),
        scorecard.curves,
        summaries,
        previews,
        modality,
    )
    log.info("\n%s", "\n".join(lines))

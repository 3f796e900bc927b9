"""The tables and datalist over every case in an output folder."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from uqrecon.data.tables import write_table
from uqrecon.files import write_json
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.run import Handler
from uqrecon.outputs.records import CaseRecord, records_in
from uqrecon.uncertainty.scorecard import Scorecard, make_scorecard
from uqrecon.uncertainty.tally import pool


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

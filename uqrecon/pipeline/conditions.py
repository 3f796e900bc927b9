"""Scores a model under several acquisitions: how few views, lines or photons will do?"""

import logging
import math
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqrecon import ranks
from uqrecon.data.datalist import Dataset
from uqrecon.data.tables import write_table
from uqrecon.files import write_bytes
from uqrecon.inference.evaluator import Evaluator
from uqrecon.inference.scoring import named_scores
from uqrecon.outputs.conditions_chart import conditions_chart
from uqrecon.outputs.folder_tables import score_patients
from uqrecon.outputs.records import CaseRecord
from uqrecon.pipeline.folder import TABLES, claim
from uqrecon.pipeline.held_out import held_out
from uqrecon.pipeline.reconstruct import run_cases, seen_by

log = logging.getLogger(__name__)
SCORES = ("psnr", "direct_psnr", "ssim", "rmse", "direct_rmse", "width", "coverage")
TABLE, CHART = "conditions.csv", "conditions.png"


def evaluate_once(evaluator: Evaluator, dataset: Dataset, folder: Path) -> list[Path]:
    cases = held_out(dataset, seen_by(evaluator), "test", ("training", "calibration"))
    with claim(folder, {"task": "evaluate"} | evaluator.reconstructor.identity(), TABLES):
        return run_cases(evaluator, cases, folder)


def mean_scores(folders: list[Path], level: float, direct_name: str) -> dict[str, Any]:
    records = [CaseRecord(folder) for folder in folders]
    summaries = [record.part("summary") for record in records]
    scale = summaries[0]["scored_in"]
    scores = score_patients(records, summaries, scale["range"], level).summary()
    names = [*SCORES, *sorted(name for name in scores if name.startswith("contrast_"))]
    return named_scores({name: scores.get(name, {}).get("mean") for name in names}, direct_name) | {
        "unit": scale["unit"]
    }


def run_evaluation(evaluator: Evaluator, dataset: Dataset, output_dir: Path) -> list[Path]:
    """Several acquisitions each get a folder of their own, and a row of one table. Later runs may ask for others."""
    whole = evaluator.reconstructor
    acquisitions, rows, written = whole.measure.acquisitions, [], []
    if len(acquisitions.each) == 1:
        return evaluate_once(evaluator, dataset, output_dir)
    varied = [name for name, _ in acquisitions.each[0] if len({getattr(one, name) for one in acquisitions.each}) > 1]
    with claim(output_dir, {"task": "evaluate several"}, (TABLE, CHART)):
        for acquisition in acquisitions.each:
            values = {name: math.inf if (value := getattr(acquisition, name)) is None else value for name in varied}
            name = "_".join(
                f"{key}_{value if isinstance(value, str) else f'{value:g}'}" for key, value in values.items()
            )
            log.info("\n== %s", name.replace("_", " "))
            evaluator.reconstructor = single = copy(whole)
            single.measure = copy(whole.measure)
            single.measure.acquisitions = replace(acquisitions, each=[acquisition])
            folders = evaluate_once(evaluator, dataset, output_dir / name)
            rows.append(values | mean_scores(folders, whole.level, whole.modality.direct_name))
            written += folders
        if ranks.is_main():
            write_table(output_dir / TABLE, [row | {k: "inf" for k in varied if row[k] == math.inf} for row in rows])
            write_bytes(output_dir / CHART, conditions_chart(rows, varied))
    log.info("\nTable and plot: %s, %s", output_dir / TABLE, output_dir / CHART)
    return written

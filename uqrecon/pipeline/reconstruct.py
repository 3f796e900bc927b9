"""Inference and evaluation."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from ignite.engine import Events

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.devices import device_name
from uqrecon.errors import InputError
from uqrecon.inference.evaluator import Evaluator
from uqrecon.ownership import discard
from uqrecon.pipeline.folder import TABLES, claim
from uqrecon.pipeline.held_out import splits_by_mark, with_model_splits
from uqrecon.pipeline.one_case import run_case
from uqrecon.pipeline.placing import discard_superseded, place_cases
from uqrecon.pipeline.scans import Scans

log = logging.getLogger(__name__)


def refuse_failures(results: list[Any], outcome: str) -> None:
    """One line for each file that failed."""
    failures = [str(result) for result in results if isinstance(result, InputError)]
    if failures:
        count = f"{len(failures)} of {len(results)} cases failed; {outcome}"
        raise InputError("\n".join(failures[:50] + ([count] if len(results) > 1 else [])))


def announce(summary: Any, said: set[str]) -> None:
    """A line a case, with its own warnings. What its source and calibration mean is said once."""
    if isinstance(summary, InputError):
        return
    scores, flags, calibration = summary["metrics"], summary["flags"], summary["calibration"]
    parts = [{"undersampled": "thinned"}.get(source := summary["measurement"]["source"], source)]
    if "psnr" in scores:
        name, direct = (
            ("FBP", scores["fbp_psnr"]) if "fbp_psnr" in scores else ("zero-filled", scores["zero_filled_psnr"])
        )
        parts.append(f"PSNR {scores['psnr']:.2f} dB ({name} {direct:.2f} dB)")
    parts.append(f"{calibration['level'] * 100:g}% error bar" if calibration else "NO ERROR BAR")
    parts += ["finished earlier"] if summary.get("skipped") else []
    if flags:
        slices = ", ".join(str(flag["slice"]) for flag in flags[:8]) + (", …" if len(flags) > 8 else "")
        parts.append(f"FLAGGED slice {slices}: {flags[0].get('reason', 'unlike the calibration scans')}")
    log.info("%s: %s", summary["case"], "; ".join(parts))
    explained = [summary["source"], *([calibration["statement"]] if calibration else [])]
    for note in [*(note for note in explained if note not in said), *summary["warnings"]]:
        log.info("  %s", note)
    said.update(explained)


def seen_by(evaluator: Evaluator) -> dict[str, list[str]]:
    checkpoint = evaluator.reconstructor.checkpoint
    return checkpoint.seen if checkpoint else {}


def run_cases(evaluator: Evaluator, cases: list[Case], folder: Path, scored: bool = True) -> list[Path]:
    """Write each case's folder and then the tables. A bad file doesn't stop the others."""
    cases, said = place_cases(cases, folder), set[str]()
    log.info("Running on %s.", device_name(evaluator.reconstructor.measure.device))
    ranks.barrier()
    for handler in evaluator.handlers:
        handler.plan(cases)
    task = partial(run_case, evaluator, folder, splits_by_mark(seen_by(evaluator)), scored)
    with evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: announce(evaluator.state.output, said)):
        results = evaluator.map("reconstruction", task, cases, persevere=True)
    finished = {case: summary for case, summary in zip(cases, results, strict=True) if isinstance(summary, dict)}
    if ranks.is_main() and finished:
        if discard_superseded(list(finished), folder) or not all("skipped" in done for done in finished.values()):
            discard(*(folder / name for name in TABLES))  # those that this run doesn't write would be out of date
        for handler in evaluator.handlers:
            handler.conclude(folder, evaluator.reconstructor)
    ranks.barrier()
    refuse_failures(results, f"the others are in {folder}")
    log.info("Results: %s", folder / "report.html" if (folder / "report.html").exists() else folder)
    return [folder / case.name for case in cases]


def run_inference(evaluator: Evaluator, scans: Scans, output_dir: Path) -> list[Path]:
    cases = with_model_splits(scans.found, seen_by(evaluator))
    with claim(output_dir, {"task": "inference"} | evaluator.reconstructor.identity(), TABLES):
        return run_cases(evaluator, cases, output_dir, scored=False)

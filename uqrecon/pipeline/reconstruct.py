"""Inference and evaluation."""

import logging
from pathlib import Path
from typing import Any

from ignite.engine import Events

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.errors import InputError
from uqrecon.inference.evaluator import Evaluator
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.case import CaseRunner
from uqrecon.pipeline.folder import claim
from uqrecon.pipeline.held_out import held_out, with_model_splits
from uqrecon.pipeline.job import Job
from uqrecon.pipeline.records import place_cases
from uqrecon.pipeline.summary import summarise

log = logging.getLogger(__name__)


def refuse_failures(results: list[Any], outcome: str) -> None:
    """One line for each file that failed."""
    failures = [str(result) for result in results if isinstance(result, InputError)]
    if failures:
        count = f"{len(failures)} of {len(results)} cases failed; {outcome}"
        raise InputError("\n".join(failures[:50] + ([count] if len(results) > 1 else [])))


def announce(summary: Any, said: set[str]) -> None:
    """A line a case; each statement and warning is said once."""
    if isinstance(summary, InputError):
        return
    scores, flags = summary["metrics"], summary["flags"]
    direct = next((f" ({key[:-5]} {value:.2f})" for key, value in scores.items() if key.endswith("_psnr")), "")
    parts = [f"{scores['psnr']:.2f} dB{direct}" if "psnr" in scores else "done"]
    parts += ["finished earlier"] if summary.get("skipped") else []
    if flags:
        slices = ", ".join(str(flag["slice"]) for flag in flags[:8]) + (", …" if len(flags) > 8 else "")
        parts.append(f"FLAGGED as unlike the calibration data: slice {slices}")
    log.info("%s: %s", summary["case"], "; ".join(parts))
    for note in [
        summary["source"],
        *([summary["calibration"]["statement"]] if summary["calibration"] else []),
        *summary["warnings"],
    ]:
        if note not in said:
            said.add(note)
            log.info("  %s", note)


def run_cases(job: Job, evaluator: Evaluator, checkpoint: Checkpoint, cases: list[Case]) -> list[Path]:
    """Write each case's folder and then the tables. A bad file doesn't stop the others."""
    cases = place_cases(cases, job.output)
    ranks.barrier()
    runner, said = CaseRunner(job, evaluator.reconstructor, checkpoint, cases), set[str]()
    with evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: announce(evaluator.state.output, said)):
        results = evaluator.map("reconstruction", runner, cases, persevere=True)
    if ranks.is_main():
        summarise(job, checkpoint)
    ranks.barrier()
    refuse_failures(results, f"the others are in {job.output}")
    log.info("Results: %s", job.output / "report.html" if job.settings.report else job.output)
    return [job.output / case.name for case in cases]


def reconstruct(job: Job, evaluator: Evaluator) -> list[Path]:
    assert job.checkpoint is not None
    with claim(job.output, job.identity() | {"thin": evaluator.reconstructor.measure.thin}):
        return run_cases(job, evaluator, job.checkpoint, with_model_splits(job))


def evaluate(job: Job, evaluator: Evaluator) -> list[Path]:
    assert job.checkpoint is not None
    cases = held_out(job, "test", ("training", "calibration"))
    with claim(job.output, job.identity()):
        return run_cases(job, evaluator, job.checkpoint, cases)

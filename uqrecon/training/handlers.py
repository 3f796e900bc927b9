"""Ignite handlers for the trainer and the evaluator."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from ignite.engine import Events
from tqdm import tqdm

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.inference.evaluator import Evaluator
from uqrecon.inference.scoring import Scorer, spread_out
from uqrecon.training.trainer import Trainer
from uqrecon.uncertainty.scores import summed_scores
from uqrecon.uncertainty.tally import Tally, pool


def is_due(trainer: Trainer, times: int) -> bool:
    """True `times` times a phase, the last at its end."""
    step = trainer.state.iteration
    return step * times // trainer.steps > (step - 1) * times // trainer.steps


class ProgressHandler:
    """A bar with the time left. In a log file it is redrawn twice a minute."""

    def attach(self, engine: Any) -> None:
        bars: list[tqdm] = []

        def start() -> None:
            quiet = not ranks.is_main() or engine.name == "validation"
            total, done = engine.state.epoch_length, engine.state.iteration
            bars.append(tqdm(desc=engine.name, total=total, initial=done, disable=quiet, delay=2, smoothing=0.05))
            if not quiet and not bars[-1].fp.isatty():
                bars[-1].mininterval = bars[-1].maxinterval = 30

        def advance() -> None:
            if isinstance(engine, Trainer) and (scored := [row for row in engine.history if "psnr" in row]):
                bars[-1].set_postfix_str(f"validation {scored[-1]['psnr']:.2f} dB", refresh=False)
            bars[-1].update()

        engine.add_event_handler(Events.STARTED, start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, advance)
        engine.add_event_handler(Events.COMPLETED, lambda: bars.pop().close())


class ValidationHandler:
    """Scores a few slices of up to `most` validation cases, `times` times a phase, into the trainer's history."""

    def __init__(self, evaluator: Evaluator, cases: list[Case], times: int, most: int) -> None:
        self.evaluator, self.times = evaluator, times
        self.cases = [cases[index] for index in spread_out(len(cases), most)]

    def attach(self, trainer: Trainer) -> None:
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.validate)

    def tally(self, case: Case) -> Tally:
        reconstructor = self.evaluator.reconstructor.quick()
        measured = reconstructor.open(self.evaluator.volume(case))
        indices = spread_out(measured.scan.slices, 4)
        scorer = Scorer(measured, indices)
        for result in reconstructor.slices(measured, indices):
            scorer.add(result)
        return scorer.tally

    def validate(self, trainer: Trainer) -> None:
        if self.cases and is_due(trainer, min(self.times, 1 + trainer.steps // 50)):
            patients = defaultdict(list)
            for case, tally in zip(self.cases, self.evaluator.map("validation", self.tally, self.cases), strict=True):
                patients[case.patient].append(tally)
            scores = [summed_scores(pool(tallies), 1.0) for tallies in patients.values()]
            means = {name: float(np.mean([row[name] for row in scores])) for name in ("psnr", "ssim", "au", "eu")}
            trainer.history.append({"step": trainer.state.iteration} | means)


class LogHandler:
    """Averages the loss terms into the trainer's history, and copies the history to TensorBoard."""

    def __init__(self, log_dir: Path, times: int = 100) -> None:
        self.log_dir, self.times = log_dir, times

    def attach(self, trainer: Trainer) -> None:
        if ranks.is_main():
            trainer.add_event_handler(Events.STARTED, self.start)
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self.log)
            trainer.add_event_handler(Events.COMPLETED, lambda: self.writer.close())

    def start(self, trainer: Trainer) -> None:
        from torch.utils.tensorboard import SummaryWriter  # slow to import, and inference has no use for it

        self.writer = SummaryWriter(str(self.log_dir / trainer.name), purge_step=trainer.start + 1)
        self.outputs: list[Any] = []
        self.written, self.began = len(trainer.history), time.monotonic()
        self.earlier = max((row.get("seconds", 0.0) for row in trainer.history), default=0.0)

    def log(self, trainer: Trainer) -> None:
        self.outputs.append(trainer.state.output)
        if is_due(trainer, self.times):
            means = {name: float(np.mean([terms[name] for terms in self.outputs])) for name in self.outputs[0]}
            seconds = self.earlier + time.monotonic() - self.began
            trainer.history.append({"step": trainer.state.iteration, "seconds": seconds} | means)
            self.outputs = []
        for row in trainer.history[self.written :]:
            for name in row.keys() - {"step"}:
                self.writer.add_scalar(name, row[name], row["step"])
        self.written = len(trainer.history)

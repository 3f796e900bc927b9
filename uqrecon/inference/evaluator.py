"""The engine that takes cases through a task: validation, calibration, evaluation or inference."""

from collections.abc import Callable, Sequence
from typing import Any

from ignite.engine import Engine

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.data.loading import LoadSliced
from uqrecon.data.scan import Volume
from uqrecon.errors import InputError, enough_memory
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.run import Handler


class Evaluator(Engine):
    """One iteration is one case, and each case goes to one rank. `state.output` is the task's result.

    A `Handler` scores or writes the cases that are reconstructed. Any other handler is attached as in Ignite.
    """

    def __init__(self, reconstructor: Reconstructor, load: LoadSliced, handlers: Sequence[Any] = ()) -> None:
        super().__init__(lambda engine, case: self.iterate(case))
        self.reconstructor, self.load, self.name = reconstructor, load, ""
        self.task: Callable[[Case], Any]
        self.results: list[Any] = []
        self.persevere = False
        self.handlers = [handler for handler in handlers if isinstance(handler, Handler)]
        for handler in handlers:
            if handler not in self.handlers:
                handler.attach(self)

    def volume(self, case: Case) -> Volume:
        return self.load.volume(case, truth=self.reconstructor.measure.thin)

    def iterate(self, case: Case) -> Any:
        try:
            with enough_memory(case.path):
                result = self.task(case)
        except InputError as error:
            if not self.persevere:
                raise
            result = InputError(str(error))  # without the traceback, which holds the volume
        self.results.append(result)
        return result

    def map[T](self, name: str, task: Callable[[Case], T], cases: list[Case], persevere: bool = False) -> list[T]:
        """Every case's result, in order, on every rank. With `persevere`, a bad file's result is its `InputError`."""
        self.name, self.task, self.results, self.persevere = name, task, [], persevere
        if own := ranks.share(cases):
            self.state.max_epochs = None  # start afresh, even after a failure
            self.run(own, max_epochs=1, epoch_length=len(own))
        return ranks.gather(self.results)

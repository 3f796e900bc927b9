"""What is known of one scan while it is reconstructed, and the handlers that score and write it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.grid import Grid
from uqrecon.inference.measured import MeasuredScan
from uqrecon.inference.slices import SliceResult
from uqrecon.modalities.base import Reference
from uqrecon.uncertainty.calibration import Calibration
from uqrecon.uncertainty.tally import Tally

if TYPE_CHECKING:
    from uqrecon.inference.reconstructor import Reconstructor


@dataclass
class ScanRun:
    """
    Attributes:
        indices, grid: The slices that are reconstructed, and their grid.
        summary: What becomes the case's JSON. Handlers add their scores and files to it.
        reference: How the scan is scored and shown. Without a truth, it is known only after the last slice.
        folder: Where writers put the case's files.
        kept: Plain data that handlers want back when the whole run concludes.
    """

    reconstructor: Reconstructor
    measured: MeasuredScan
    case: Case
    indices: Sequence[int]
    grid: Grid
    calibration: Calibration | None = None
    factor: float | None = None
    reference: Reference | None = None
    lesions: np.ndarray | None = None
    tally: Tally = field(default_factory=lambda: Tally(1.0))
    summary: dict[str, Any] = field(default_factory=dict)
    folder: Path = Path()
    kept: dict[str, Any] = field(default_factory=dict)

    def written_index(self, index: int) -> int:
        """Where a slice of the scan's stack lies in the written files."""
        return self.grid.file_index(self.indices.index(index))

    def new_file(self, ending: str) -> Path:
        self.summary["files"].append(self.case.name + ending)
        return self.folder / (self.case.name + ending)

    def feed(self, results: Iterable[SliceResult], handlers: Sequence[Handler]) -> None:
        for handler in handlers:
            handler.start(self)
        for result in results:
            for handler in handlers:
                handler.add(self, result)
        for handler in handlers:
            handler.finish(self)


class Handler:
    """Sees a run's cases, each case's slices as they come, and at the end the output folder."""

    def plan(self, cases: list[Case]) -> None:
        pass

    def origin(self, case: Case) -> dict[str, Any]:
        """Whatever makes a finished case out of date when it changes."""
        return {}

    def start(self, run: ScanRun) -> None:
        pass

    def add(self, run: ScanRun, result: SliceResult) -> None:
        pass

    def finish(self, run: ScanRun) -> None:
        pass

    def conclude(self, folder: Path, reconstructor: Reconstructor) -> None:
        pass

"""Measures a mask's regions in a finished case."""

import logging
from pathlib import Path

from uqrecon.data.tables import write_table
from uqrecon.errors import InputError
from uqrecon.outputs.result import SavedResult

log = logging.getLogger(__name__)


def measure(case: Path, mask: Path, output: Path | None) -> None:
    if output and output.exists():
        raise InputError(f"{output}: exists already; move it, or choose another output")
    result = SavedResult(case)
    if not (rows := result.measure(mask)):
        raise InputError(f"{mask}: has no label above zero")
    unit, calibration = result.summary["unit"], result.summary["calibration"]
    for row in rows:
        interval = "" if row["low"] is None else f" ({row['low']:.5g} to {row['high']:.5g})"
        log.info("Label %d: %d voxels, mean %.5g %s%s", row["label"], row["voxels"], row["mean"], unit, interval)
    if rows[0]["low"] is None:
        log.info("There are no intervals: no calibration for regions applied. Run calibrate, and reconstruct again.")
    else:
        log.info("The intervals are at the %g%% level. %s", 100 * calibration["level"], calibration["statement"])
    if output:
        write_table(output, rows)

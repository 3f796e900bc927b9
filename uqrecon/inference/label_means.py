"""Each label's mean, with a calibrated interval."""

from collections import defaultdict
from typing import Any

import numpy as np

from uqrecon.data.grid import Grid
from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.slices import SliceResult
from uqrecon.uncertainty.regions import Region

COLUMNS = ("label", "voxels", "volume_mm3", "mean", "low", "high")


class RegionSums:
    """Adds up slices. Neighbouring slices err alike, so their errors are taken to add in full, never to cancel.

    Args:
        calibration: As in a case's summary.
    """

    def __init__(self, calibration: dict[str, Any] | None) -> None:
        self.calibration = calibration if calibration and calibration.get("regions") else None
        self.sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(3))

    def add(self, labels: np.ndarray, recon: np.ndarray, halfwidth: np.ndarray | None) -> None:
        for label in np.unique(labels[labels > 0]).tolist():
            region, reach = labels == label, 0.0
            if self.calibration and halfwidth is not None:
                predicted = halfwidth / self.calibration["factor"]
                reach = Region.of(region, recon, predicted).halfwidth(self.calibration["regions"])
            self.sums[label] += region.sum() * np.array([1, recon[region].mean(dtype=float), reach])

    def rows(self, grid: Grid) -> list[dict[str, Any]]:
        voxel, rows = abs(float(np.linalg.det(grid.affine[:3, :3]))) * grid.millimetres**3, []
        for label, sums in sorted(self.sums.items()):
            count, (mean, reach) = round(sums[0]), (sums[1:] / sums[0]).tolist()
            interval = (mean - reach, mean + reach) if self.calibration else (None, None)
            rows.append(dict(zip(COLUMNS, (label, count, count * voxel, mean, *interval), strict=True)))
        return rows


class RegionHandler(Handler):
    """Puts the regions of a case's mask in its summary."""

    def start(self, run: ScanRun) -> None:
        self.sums = RegionSums(run.summary["calibration"])

    def add(self, run: ScanRun, result: SliceResult) -> None:
        if run.lesions is not None:
            self.sums.add(run.lesions[result.index], result.maps["recon"], result.maps.get("halfwidth"))

    def finish(self, run: ScanRun) -> None:
        if run.lesions is not None:
            run.summary["regions"] = self.sums.rows(run.grid)

"""Adds reconstructed slices to a case's tally, and turns that into its scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqrecon.inference.measured import MeasuredScan
from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.slices import SliceResult
from uqrecon.physics.measurement import centre_crop
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.scores import summed_scores
from uqrecon.uncertainty.tally import SAMPLED_PIXELS, Tally


def spread_out(slices: int, count: int) -> list[int]:
    """At most `count` evenly spaced slices."""
    count = min(count, slices)
    return [int((place + 0.5) * slices / count) for place in range(count)]


def named_scores(scores: dict[str, Any], direct_name: str) -> dict[str, Any]:
    """`direct_psnr` becomes `fbp_psnr` or `zero_filled_psnr`."""
    return {name.replace("direct", direct_name.lower().replace("-", "_")): value for name, value in scores.items()}


class Scorer:
    """Without a truth, AU and EU are summed in real units."""

    def __init__(
        self, measured: MeasuredScan, indices: Sequence[int], level: float = 0.9, factor: float | None = None
    ) -> None:
        self.measured, self.level, self.factor = measured, level, factor
        _, height, width = measured.grid.stack_shape
        self.tally = Tally(min(1.0, SAMPLED_PIXELS / (len(indices) * height * width)))

    def add(self, result: SliceResult, lesion: np.ndarray | None = None) -> None:
        maps, tally = result.maps, self.tally
        reference = self.measured.reference if "truth" in maps else None
        span = reference.span if reference else 1.0
        window = reference.window if reference and reference.window else maps["recon"].shape
        tally.count(slices=1, residual=result.residual, pixels=window[0] * window[1])
        for kind in maps.keys() & {"au", "eu"}:
            tally.count(**{kind: centre_crop(maps[kind], window).sum(dtype=np.float64) / span**2})
        if reference is None:
            return
        truth, recon, direct = (
            (centre_crop(maps[kind], window) - reference.low) / span for kind in ("truth", "recon", "direct")
        )
        tally.count(energy=np.square(truth).sum(dtype=np.float64))
        tally.add_quality("", recon, truth)
        tally.add_quality("direct_", direct, truth)
        body, tissues = reference.body(maps["truth"]), self.measured.modality.tissues(maps["truth"])
        regions = {"body": body} | {name: body & mask for name, mask in tissues.items()}
        regions |= {} if lesion is None else {"lesion": lesion > 0}
        error = (maps["recon"] - maps["truth"]) / span
        variance = (maps["au"] + maps["eu"]) / span**2 if "au" in maps else np.zeros_like(error)
        rng = numpy_rng(self.measured.name, result.index, "pixels")
        tally.add_intervals(error, result.predicted / span, variance, regions, self.factor, self.level, rng)


class ScoreHandler(Handler):
    """Puts the scores in the case's summary. Handlers that add to the tally as they finish go before it."""

    def start(self, run: ScanRun) -> None:
        self.scorer = Scorer(run.measured, run.indices, run.reconstructor.level, run.factor)
        run.tally = self.scorer.tally

    def add(self, run: ScanRun, result: SliceResult) -> None:
        self.scorer.add(result, None if run.lesions is None else run.lesions[result.index])

    def finish(self, run: ScanRun) -> None:
        tally, modality = run.tally, run.measured.modality
        del self.scorer  # it holds the volume
        if run.reference and "squares" not in tally.sums:
            tally.sums |= {kind: tally.sums[kind] / run.reference.span**2 for kind in tally.sums.keys() & {"au", "eu"}}
        if run.calibration and run.factor:
            for part in tally.parts:
                part["level"] = run.calibration.levels(part["error"] / part["predicted"])
        run.summary["metrics"] = named_scores(summed_scores(tally, modality.score_span), modality.direct_name)

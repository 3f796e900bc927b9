"""Adds reconstructed slices to a case's tally."""

from collections.abc import Sequence

import numpy as np

from uqrecon.inference.reconstructor import CaseReader, SliceResult
from uqrecon.modalities.base import Reference
from uqrecon.physics.measurement import centre_crop
from uqrecon.seeds import numpy_rng
from uqrecon.uncertainty.tally import SAMPLED_PIXELS, Tally


def spread_out(slices: int, count: int, offset: float = 0.5) -> list[int]:
    """At most `count` evenly spaced slices. With a uniform `offset`, each slice is as likely as any other."""
    count = min(count, slices)
    return [int((place + offset) * slices / count) for place in range(count)]


class Scorer:
    """Without a `reference` there is no truth, and AU and EU are summed in real units."""

    def __init__(
        self,
        reader: CaseReader,
        indices: Sequence[int],
        reference: Reference | None,
        level: float,
        factor: float | None,
    ) -> None:
        self.reader, self.reference, self.level, self.factor = reader, reference, level, factor
        _, height, width = reader.grid.stack_shape
        self.tally = Tally(min(1.0, SAMPLED_PIXELS / (len(indices) * height * width)))

    def add(self, result: SliceResult, lesion: np.ndarray | None = None, quality: bool = True) -> None:
        maps, tally, reference = result.maps, self.tally, self.reference
        span = reference.span if reference else 1.0
        tally.count(slices=1, residual=result.residual)
        window = reference.window if reference and reference.window else maps.recon.shape
        au, eu = (centre_crop(part, window).sum(dtype=np.float64) / span**2 for part in (maps.au, maps.eu))
        tally.count(pixels=window[0] * window[1], au=au, eu=eu)
        if reference is None or maps.truth is None:
            return
        if quality:
            truth, recon, direct = (
                (centre_crop(image, window) - reference.low) / span for image in (maps.truth, maps.recon, maps.direct)
            )
            tally.count(energy=np.square(truth).sum(dtype=np.float64))
            tally.add_quality("", recon, truth)
            tally.add_quality("direct_", direct, truth)
        body = reference.body(maps.truth)
        regions = {"body": body} | {
            name: body & mask for name, mask in self.reader.modality.tissues(maps.truth).items()
        }
        regions |= {} if lesion is None else {"lesion": lesion > 0}
        error, variance = (maps.recon - maps.truth) / span, (maps.au + maps.eu) / span**2
        rng = numpy_rng(self.reader.name, result.index, "pixels")
        tally.add_intervals(error, maps.predicted / span, variance, regions, self.factor, self.level, rng)

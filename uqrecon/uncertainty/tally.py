"""A case's running sums and a sample of its pixels: all that scoring and calibration need, whatever its size."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
from skimage.metrics import structural_similarity

SAMPLED_PIXELS = 50_000
PIXEL = np.dtype([(name, np.float32) for name in ("error", "predicted", "variance", "halfwidth", "level", "draw")])


@dataclass
class Tally:
    """Values are fractions of the data range. Each in-body pixel is in `pixels` with probability `rate`."""

    rate: float
    sums: dict[str, float] = field(default_factory=dict)
    parts: list[np.ndarray] = field(default_factory=list)

    @property
    def pixels(self) -> np.ndarray:
        return np.concatenate([np.empty(0, PIXEL), *self.parts])

    def count(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self.sums[name] = self.sums.get(name, 0.0) + float(amount)

    def add_quality(self, prefix: str, image: np.ndarray, truth: np.ndarray) -> None:
        """Both are already divided by the data range, with the range's bottom at zero."""
        squares = np.square(image - truth).sum(dtype=np.float64)
        self.count(
            **{f"{prefix}squares": squares, f"{prefix}ssim": structural_similarity(truth, image, data_range=1.0)}
        )

    def add_intervals(
        self,
        error: np.ndarray,
        predicted: np.ndarray,
        variance: np.ndarray,
        regions: dict[str, np.ndarray],
        factor: float | None,
        level: float,
        rng: np.random.Generator,
    ) -> None:
        """`regions` has the body, and any other masks whose coverage is wanted."""
        body, size = regions["body"], np.abs(error)
        raw = size[body] <= NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variance[body])
        self.count(
            body=body.sum(), raw=raw.sum(), body_squares=np.square(size[body]).sum(), variance=variance[body].sum()
        )
        if factor is not None:
            covered = size <= factor * predicted
            for name, region in regions.items():
                self.count(**{f"in {name}": region.sum(), f"covered {name}": (covered & region).sum()})
        inside = np.flatnonzero(body)
        chosen = rng.choice(inside, rng.binomial(len(inside), self.rate), replace=False, shuffle=False)
        sample = np.full(len(chosen), np.nan, PIXEL)
        sample["error"], sample["predicted"], sample["variance"] = (m.flat[chosen] for m in (size, predicted, variance))
        sample["predicted"] = np.maximum(sample["predicted"], 1e-12)
        sample["draw"] = rng.uniform(0, self.rate, len(chosen))
        if factor is not None:
            sample["halfwidth"] = factor * sample["predicted"]
        self.parts.append(sample)


def pool(tallies: Iterable[Tally]) -> Tally:
    """A patient's cases as one, thinned to one sampling rate so that every pixel weighs the same."""
    pooled = Tally(1.0)
    for tally in tallies:
        pooled.count(**tally.sums)
        pooled.rate = min(pooled.rate, tally.rate, 4 * SAMPLED_PIXELS / max(1, pooled.sums.get("body", 0)))
        pixels = np.concatenate([pooled.pixels, tally.pixels])
        pooled.parts = [pixels[pixels["draw"] <= pooled.rate]]
    return pooled

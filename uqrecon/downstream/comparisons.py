"""Compares two models on the same patients, and says whether the difference is more than noise."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

AGREES, DISAGREES, SAME = "as claimed", "the opposite", "no real difference"
NOISE, UNKNOWN = "within noise", "no interval"
type Interval = dict[str, Any]  # mean, low and high


@dataclass(frozen=True)
class Score:
    """
    Attributes:
        margin: A smaller difference doesn't matter, however many patients show it.
        variance: Lower is better, and differences are of logarithms.
    """

    title: str
    margin: float
    form: str = "{:+z.3f}"
    variance: bool = False

    def words(self, gain: float) -> str:
        return f"×{math.exp(-gain):#.3g}".rstrip(".") if self.variance else self.form.format(gain)


@dataclass(frozen=True)
class Comparison:
    """`gain` is positive where the first model is better. With `no_worse`, a tie is enough."""

    first: str
    second: str
    score: Score
    gain: Interval
    no_worse: bool = False

    @property
    def outcome(self) -> str:
        low, high, margin = self.gain["low"], self.gain["high"], self.score.margin
        if low is None:
            return UNKNOWN
        if self.no_worse and low > -margin:
            return AGREES
        if -margin < low and high < margin:
            return SAME
        return AGREES if low > 0 else DISAGREES if high < 0 else NOISE

    def row(self) -> dict[str, str]:
        ends = [] if self.gain["low"] is None else [self.gain["low"], self.gain["high"]]
        return {
            "comparison": f"{self.first} against {self.second}",
            "score": self.score.title,
            "change": self.score.words(self.gain["mean"]),
            "interval": " to ".join(map(self.score.words, sorted(ends, reverse=self.score.variance))),
            "outcome": self.outcome,
        }


def paired_gain(first: list[float], second: list[float], score: Score) -> Interval:
    """With Student's 95% interval, which unlike a bootstrap's stays wide for a handful of patients."""
    values = np.array([first, second])
    gains = np.diff(np.log(values.clip(1e-30)), axis=0)[0] if score.variance else values[0] - values[1]
    mean, count = float(gains.mean()), len(gains)
    if count < 2:
        return {"mean": mean, "low": None, "high": None}
    reach = float(scipy.special.stdtrit(count - 1, 0.975) * gains.std(ddof=1) / math.sqrt(count))
    return {"mean": mean, "low": mean - reach, "high": mean + reach}


def verdict(outcomes: list[str]) -> str:
    """One success among many comparisons is what chance gives, so it doesn't make a claim hold in part."""
    agreeing, against = outcomes.count(AGREES), outcomes.count(DISAGREES) + outcomes.count(SAME)
    if set(outcomes) <= {UNKNOWN}:
        return "Can't be judged"
    if 2 * agreeing >= len(outcomes):
        return "Holds" if agreeing == len(outcomes) else "Holds in part"
    words = "doesn't hold" if against >= outcomes.count(NOISE) else "within noise"
    unanimous = len(outcomes) in (against, outcomes.count(NOISE))
    return words.capitalize() if unanimous else f"Mostly {words}"

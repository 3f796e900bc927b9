"""A conclusion for each of the paper's claims, from the study's own results."""

from dataclasses import dataclass
from typing import Any

from uqrecon.downstream.bootstrap import paired_difference
from uqrecon.downstream.comparisons import (
    AGREES,
    DISAGREES,
    NOISE,
    SAME,
    UNKNOWN,
    Comparison,
    Score,
    paired_gain,
    verdict,
)
from uqrecon.downstream.plan import Variant
from uqrecon.outputs.findings import counted

CLAIMS = {
    "a": "Each objective cuts both AU and EU",
    "b": "EUDiff cuts AU more than AUDiff does, and has the best SSIM",
    "c": "Image quality doesn't fall",
    "d": "λ = 0 is worse on AU, EU, PSNR and SSIM, and the default λ is best",
    "e": "Both objectives beat HyperDM in every downstream setting",
    "f": "Setting 3 is best, with EUDiff first",
    "g": "The AU and EU maps contract to edges",
}
SCORES = {
    "au": Score("AU", 0.05, variance=True),
    "eu": Score("EU", 0.05, variance=True),
    "psnr": Score("PSNR", 0.1, "{:+z.2f} dB"),
    "ssim": Score("SSIM", 0.001, "{:+z.4f}"),
    "au_on_edges": Score("Share of AU on edges", 0.01, "{:+z.1%}"),
    "eu_on_edges": Score("Share of EU on edges", 0.01, "{:+z.1%}"),
    "dice": Score("Dice", 0.005),
    "macro_auc": Score("Macro AUC", 0.005),
}
SWEPT = ("au", "eu", "psnr", "ssim")
LEARNED = {"dice": 0.1, "macro_auc": 0.55}  # a network below this is no better than guessing
BOOTSTRAP_PATIENTS = 5
COUNTS = {
    AGREES: "{} as claimed",
    DISAGREES: "{} the opposite way",
    SAME: "{} with no real difference",
    NOISE: "{} within noise",
    UNKNOWN: "{} with too few test patients to judge",
}
type TaskResults = dict[tuple[str, int], dict[str, Any]]  # by the images' name and the setting


def conclusion(letter: str, comparisons: list[Comparison], note: str = "") -> dict[str, Any]:
    outcomes = [comparison.outcome for comparison in comparisons]
    parts = [words.format(outcomes.count(outcome)) for outcome, words in COUNTS.items() if outcome in outcomes]
    tally = f"{counted(len(comparisons), 'comparison')}: {', '.join(parts)}." if comparisons else ""
    rows = [comparison.row() for comparison in comparisons]
    text = f"{tally} {note}".strip()
    return {"letter": letter, "claim": CLAIMS[letter], "verdict": verdict(outcomes), "text": text, "rows": rows}


@dataclass(frozen=True)
class Study:
    """
    Attributes:
        patients: For each model and score, the test patients' values, always in the same order.
        tasks: Empty without a downstream task.
    """

    hyperdm: Variant
    audiff: Variant
    eudiff: Variant
    patients: dict[Variant, dict[str, list[float]]]
    tasks: TaskResults

    def compare(self, first: Variant, second: Variant, name: str, no_worse: bool = False) -> Comparison:
        gain = paired_gain(self.patients[first][name], self.patients[second][name], SCORES[name])
        return Comparison(first.title, second.title, SCORES[name], gain, no_worse)

    def against_hyperdm(self, *names: str, no_worse: bool = False) -> list[Comparison]:
        models = self.audiff, self.eudiff
        return [self.compare(model, self.hyperdm, name, no_worse) for model in models for name in names]

    def sweep_conclusion(self) -> dict[str, Any]:
        """Each default against λ = 0, and against whichever other λ does best on each score."""
        comparisons, note = [], ""
        for default in (self.audiff, self.eudiff):
            comparisons += [self.compare(default, Variant(default.model, 0.0), name) for name in SWEPT]
            rivals = [v for v in self.patients if v.model == default.model and v.weight not in (0, default.weight)]
            if not rivals:
                note = "An objective was tried only at 0 and its default, so which λ is best can't be judged."
                continue
            for name in SWEPT:
                each = [self.compare(default, rival, name) for rival in rivals]
                comparisons.append(min(each, key=lambda comparison: comparison.gain["mean"]))
        return conclusion("d", comparisons, note)

    def compare_tasks(self, first: tuple[Variant, int], second: tuple[Variant, int], name: str) -> Comparison:
        results = [self.tasks[model.name, setting] for model, setting in (first, second)]
        gain = paired_difference(*(result["scores"][name] for result in results))
        if results[0]["bootstrap"] == "by patient" and results[0]["patients"] < BOOTSTRAP_PATIENTS:
            gain |= {"low": None, "high": None}
        titles = [f"{model.title} in setting {setting}" for model, setting in (first, second)]
        return Comparison(titles[0], titles[1], SCORES[name], gain)

    def task_conclusions(self) -> list[dict[str, Any]]:
        if not self.tasks:
            return [conclusion(letter, [], "The study ran no downstream task.") for letter in "ef"]
        sample = self.tasks[self.hyperdm.name, 1]
        name = next(name for name in LEARNED if name in sample["scores"])
        best = max(result["scores"][name]["mean"] or 0 for result in self.tasks.values())
        if best < LEARNED[name]:
            found = f"the best {SCORES[name].title} is {best:.2f}"
            note = f"No network learned the task, or the test patients can't show it: {found}."
            return [conclusion(letter, [], note) for letter in "ef"]
        reduced = self.audiff, self.eudiff
        pairs = {
            "e": [((model, setting), (self.hyperdm, setting)) for model in reduced for setting in (1, 2, 3)],
            "f": [((model, 3), (model, setting)) for model in (self.hyperdm, *reduced) for setting in (1, 2)]
            + [((self.eudiff, 3), (other, 3)) for other in (self.hyperdm, self.audiff)],
        }
        note = f"Each network was trained once, and another seed can move it further. Resampled {sample['bootstrap']}."
        return [conclusion(key, [self.compare_tasks(*pair, name) for pair in own], note) for key, own in pairs.items()]

    def conclusions(self) -> list[dict[str, Any]]:
        best_ssim = [self.compare(self.eudiff, other, "ssim") for other in (self.hyperdm, self.audiff)]
        edges = "Edges are the tenth of the body where the truth changes fastest, in one slice of each patient."
        return [
            conclusion("a", self.against_hyperdm("au", "eu")),
            conclusion("b", [self.compare(self.eudiff, self.audiff, "au"), *best_ssim]),
            conclusion("c", self.against_hyperdm("psnr", "ssim", no_worse=True)),
            self.sweep_conclusion(),
            *self.task_conclusions(),
            conclusion("g", self.against_hyperdm("au_on_edges", "eu_on_edges"), edges),
        ]

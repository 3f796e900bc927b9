"""What a folder of results shows, in plain words."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

MEANINGS = {
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "rmse": "RMS error ({unit})",
    "nmse": "Normalised mean squared error",
    "au": "Aleatoric uncertainty, AU (variance ÷ data range²)",
    "eu": "Epistemic uncertainty, EU (variance ÷ data range²)",
    "error_to_variance": "Squared error ÷ (AU + EU)",
    "raw_coverage": "Coverage of an interval from AU + EU",
    "coverage": "Coverage of the error bars",
    "coverage_region_discs": "Coverage of the mean of a disc",
    "coverage_region_organs": "Coverage of the mean of an organ-like region",
    "coverage_region_nodules": "Coverage of the mean of an inserted nodule",
    "region_narrowing": "A disc's pixel error bar ÷ its mean's error bar",
    "width": "Interval width, twice the error bar ({unit})",
    "interval_score": "Interval score ({unit})",
    "constant_width": "Constant interval of equal coverage: width ({unit})",
    "constant_interval_score": "Constant interval of equal coverage: score ({unit})",
    "crps": "CRPS of the error bars ({unit})",
    "raw_crps": "CRPS of AU + EU ({unit})",
    "rank_correlation": "Rank correlation of error with predicted error",
    "raw_rank_correlation": "Rank correlation of error with AU + EU",
    "sparsification_error": "Sparsification error of predicted error",
    "raw_sparsification_error": "Sparsification error of AU + EU",
    "data_residual": "Data residual ‖y − Ax̂‖ / ‖y‖",
    "noise_variance": "Variance under fresh 2% noise (÷ data range²)",
    "noisy_psnr": "PSNR under that noise (dB)",
}
PREFIXES = {"coverage_": "Coverage in {}", "contrast_": "Contrast kept: {}", "direct_": "{direct}: {}"}
MAIN_SCORES = ("psnr", "direct_psnr", "ssim", "direct_ssim", "rmse", "coverage", "width")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def figure(value: float, digits: int = 3) -> str:
    """To a few digits, and with no exponent for the thousands that HU reach."""
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e6 else f"{value:.{digits}g}"


def amount(value: float, unit: str) -> str:
    return figure(value) + (unit if unit.startswith("%") else f" {unit}")


def slices_named(indices: list[int], most: int = 6) -> str:
    """With the word, so that slice 0 isn't read as a count of none."""
    listed = ", ".join(map(str, sorted(indices)[:most]))
    more = f" and {len(indices) - most} more" if len(indices) > most else ""
    return f"slice{'s' * (len(indices) > 1)} {listed}{more}"


def flag_reason(flag: dict[str, Any]) -> str:
    return str(flag.get("reason") or f"unusually high {' and '.join(flag['deviations'])}")


@dataclass(frozen=True)
class Findings:
    """
    Attributes:
        cases: Each case's summary.
        scores, curves: The scorecard's, over the test patients.
        unit, span: The scores' unit, and the data range in it.
    """

    cases: list[dict[str, Any]]
    scores: dict[str, dict[str, Any]]
    curves: dict[str, list[float]]
    direct_name: str
    unit: str
    span: float
    level: float

    def meaning(self, name: str) -> str:
        for prefix, pattern in PREFIXES.items():
            if name.startswith(prefix) and name not in MEANINGS:
                return pattern.format(self.meaning(name.removeprefix(prefix)), direct=self.direct_name)
        return MEANINGS[name].format(unit=self.unit) if name in MEANINGS else name.replace("_", " ")

    def share(self, count: int) -> str:
        """The subject of a sentence about some of the cases, with its verb."""
        if len(self.cases) == 1:
            return "This case has"
        return f"{count} of {len(self.cases)} cases {'has' if count == 1 else 'have'}"

    def headlines(self) -> list[str]:
        return [*self.accuracy(), *self.cautions(), *self.variation()]

    def accuracy(self) -> list[str]:
        mean = {name: score["mean"] for name, score in self.scores.items()}
        if "psnr" not in mean:
            return ["There is no fully sampled truth to compare with, so accuracy and coverage aren't scored."]
        patients = self.scores["psnr"]["patients"]
        others = len({case["split"] == "test" for case in self.cases}) > 1
        over = f"Over {counted(patients, 'test patient' if others else 'patient')}, " if len(self.cases) > 1 else ""
        lines = [
            f"{over}PSNR is {mean['psnr']:.2f} dB against {mean['direct_psnr']:.2f} dB for {self.direct_name} "
            f"({mean['psnr'] - mean['direct_psnr']:+.2f} dB), and SSIM {mean['ssim']:.3f} against "
            f"{mean['direct_ssim']:.3f}. The RMS error is {amount(mean['rmse'], self.unit)}."
        ]
        if "coverage" in mean and "width" in mean:
            coverage = self.scores["coverage"]
            worst = f" In the worst patient they hold it in {coverage['worst']:.1%}." * (coverage["patients"] > 1)
            lines.append(
                f"The {self.level * 100:g}% error bars are ±{amount(mean['width'] / 2, self.unit)} on average, and "
                f"hold the truth in {mean['coverage']:.1%} of the pixels in the body.{worst}"
            )
        return lines

    def cautions(self) -> list[str]:
        lines = []
        if bare := sum(case["calibration"] is None for case in self.cases):
            lines.append(f"{self.share(bare)} no error bars, because no calibration applies.")
        if flagged := sum(bool(case["flags"]) for case in self.cases):
            lines.append(f"{self.share(flagged)} slices unlike the calibration data. Trust the error bars less there.")
        return lines

    def variation(self) -> list[str]:
        if "au" not in self.scores:
            return []
        au, eu = (amount(self.span * self.scores[name]["mean"] ** 0.5, self.unit) for name in ("au", "eu"))
        return [
            f"Samples differ by {au} with the noise (aleatoric uncertainty, AU) and by {eu} with the weights "
            "(epistemic uncertainty, EU). These standard deviations aren't error bars."
        ]

    def statements(self) -> list[str]:
        """Where the images and the calibrations came from."""
        calibrations = [case["calibration"]["statement"] for case in self.cases if case["calibration"]]
        return list(dict.fromkeys([case["source"] for case in self.cases] + calibrations))

    def warnings(self) -> list[tuple[str, list[str]]]:
        """Each warning once, with the cases that it concerns, the commonest first."""
        cases = defaultdict(list)
        for case in self.cases:
            for warning in case["warnings"]:
                cases[warning].append(case["case"])
        return sorted(cases.items(), key=lambda item: -len(item[1]))

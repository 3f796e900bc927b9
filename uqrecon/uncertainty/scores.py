"""The scores of a case or a patient, from its tally."""

import math
from statistics import NormalDist

import numpy as np
import scipy

from uqrecon.uncertainty.tally import Tally

type Scores = dict[str, float]
NOMINAL_LEVELS = (0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)


def psnr(mean_square: float) -> float:
    return -10 * math.log10(max(mean_square, 1e-20))


def interval_score(error: np.ndarray, halfwidth: np.ndarray | float, level: float) -> float:
    """Width plus 2/α times the distance by which the truth is missed (Gneiting and Raftery, 2007)."""
    return float(np.mean(2 * halfwidth + 2 / (1 - level) * np.maximum(error - halfwidth, 0)))


def gaussian_crps(error: np.ndarray, deviation: np.ndarray) -> float:
    z = error.astype(float) / np.maximum(deviation, 1e-20)
    density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return float(np.mean(error * scipy.special.erf(z / math.sqrt(2)) + deviation * (2 * density - math.pi**-0.5)))


def sparsification_error(error: np.ndarray, uncertainty: np.ndarray) -> float:
    """The area between the RMSE left after removing the most uncertain pixels and the worst ones, over the RMSE."""
    kept = np.arange(1, len(error) + 1)
    curves = [np.sqrt(np.cumsum(np.square(error[np.argsort(key)], dtype=float)) / kept) for key in (uncertainty, error)]
    return float(np.mean(curves[0] - curves[1]) / max(curves[1][-1], 1e-20))


def has_variances(tally: Tally) -> bool:
    """False for a method that draws no samples."""
    return "au" in tally.sums or bool(tally.sums.get("variance"))


def summed_scores(tally: Tally, unit: float) -> Scores:
    """The scores that are exact over every pixel. `unit` is the data range in the units to report."""
    sums, scores = tally.sums, {}
    for prefix in ("", "direct_") if "squares" in sums else ():
        mean_square = sums[f"{prefix}squares"] / sums["pixels"]
        scores[f"{prefix}psnr"] = psnr(mean_square)
        scores[f"{prefix}ssim"] = sums[f"{prefix}ssim"] / sums["slices"]
        scores[f"{prefix}rmse"] = unit * math.sqrt(mean_square)
        scores[f"{prefix}nmse"] = sums[f"{prefix}squares"] / max(sums["energy"], 1e-20)
    ratios = {
        "au": ("au", "pixels"),
        "eu": ("eu", "pixels"),
        "error_to_variance": ("body_squares", "variance"),
        **({"raw_coverage": ("raw", "body")} if has_variances(tally) else {}),
        "coverage": ("covered body", "in body"),
        **{f"coverage_{key[3:]}": (f"covered {key[3:]}", key) for key in sums if key[:3] == "in " and key != "in body"},
        "region_narrowing": ("narrowing", "in region_discs"),
        "data_residual": ("residual", "slices"),
        "noise_variance": ("noise_variance", "noise_slices"),
        **{f"contrast_{key[9:]}": (f"kept {key[9:]}", key) for key in sums if key.startswith("inserted ")},
    }
    scores |= {
        name: sums[top] / sums[bottom] for name, (top, bottom) in ratios.items() if top in sums and sums.get(bottom)
    }
    if sums.get("noise_slices"):
        scores["noisy_psnr"] = psnr(sums["noisy_squares"] / sums["noise_slices"])
    return scores


def sampled_scores(tally: Tally, unit: float, level: float) -> Scores:
    """The scores that need single pixels, from the in-body sample."""
    pixels, scores = tally.pixels, {}
    if len(pixels) < 2:
        return {}
    error = pixels["error"]
    for prefix, uncertainty in (("", pixels["predicted"]), ("raw_", pixels["variance"]))[: 1 + has_variances(tally)]:
        if np.ptp(uncertainty) and np.ptp(error):
            scores[f"{prefix}rank_correlation"] = float(scipy.stats.spearmanr(error, uncertainty)[0])
        scores[f"{prefix}sparsification_error"] = sparsification_error(error, uncertainty)
    if has_variances(tally):
        scores["raw_crps"] = unit * gaussian_crps(error, np.sqrt(pixels["variance"]))
    if len(pixels := pixels[np.isfinite(pixels["halfwidth"])]):
        error, halfwidth = pixels["error"], pixels["halfwidth"]
        scores["width"] = unit * 2 * float(halfwidth.mean())
        scores["interval_score"] = unit * interval_score(error, halfwidth, level)
        scores["crps"] = unit * gaussian_crps(error, halfwidth / NormalDist().inv_cdf((1 + level) / 2))
    return scores


def coverage_curves(tally: Tally) -> dict[str, list[float]]:
    """Observed coverage at each of `NOMINAL_LEVELS`, of AU + EU and of the calibrated interval."""
    pixels, curves = tally.pixels, {}
    if len(pixels) and has_variances(tally):
        reach = [NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(pixels["variance"]) for level in NOMINAL_LEVELS]
        curves["raw"] = [float(np.mean(pixels["error"] <= halfwidth)) for halfwidth in reach]
    if len(levels := pixels["level"][np.isfinite(pixels["level"])]):
        curves["calibrated"] = [float(np.mean(levels < level)) for level in NOMINAL_LEVELS]
    return curves


def error_profile(tally: Tally, bins: int = 1000) -> np.ndarray | None:
    """The calibrated pixels' sorted errors, as the means of equally full bins."""
    pixels = tally.pixels
    errors = np.sort(pixels["error"][np.isfinite(pixels["halfwidth"])]).astype(float)
    if not len(errors):
        return None
    totals = np.interp(np.linspace(0, len(errors), bins + 1), np.arange(len(errors) + 1), np.append(0, errors.cumsum()))
    return np.diff(totals) * bins / len(errors)

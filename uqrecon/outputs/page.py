"""`report.html`: one self-contained page."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2

from uqrecon.files import write_bytes
from uqrecon.model.checkpoint import Record
from uqrecon.outputs.charts import coverage_chart, inline, training_chart

PREVIEW_BYTES, PREVIEW_CASES, LISTED_CASES = 16_000_000, 60, 500
MEANINGS = {
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "rmse": "RMSE ({unit})",
    "nmse": "NMSE",
    "au": "AU (data range squared)",
    "eu": "EU (data range squared)",
    "error_to_variance": "Squared error ÷ (AU + EU)",
    "raw_coverage": "Coverage of an interval from AU + EU",
    "coverage": "Coverage of the half-width",
    "width": "Interval width ({unit})",
    "interval_score": "Interval score ({unit})",
    "constant_width": "Constant interval of equal coverage: width ({unit})",
    "constant_interval_score": "Constant interval of equal coverage: score ({unit})",
    "crps": "CRPS of the half-width ({unit})",
    "raw_crps": "CRPS of AU + EU ({unit})",
    "rank_correlation": "Rank correlation of error with predicted error",
    "raw_rank_correlation": "Rank correlation of error with AU + EU",
    "sparsification_error": "Sparsification error of predicted error",
    "raw_sparsification_error": "Sparsification error of AU + EU",
    "data_residual": "Data residual ‖y − Ax̂‖ / ‖y‖",
    "noise_variance": "Variance under fresh 2% noise (data range squared)",
    "noisy_psnr": "PSNR under that noise (dB)",
}
PREFIXES = {
    "coverage_": "Coverage in {}",
    "contrast_": "Contrast kept: {}",
    "fbp_": "FBP: {}",
    "zero_filled_": "Zero-filled: {}",
}


def render(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("uqrecon.outputs"), autoescape=True)
    environment.filters["figure"] = lambda v: (
        "–" if v is None or isinstance(v, jinja2.Undefined) else v if isinstance(v, str) else f"{v:.4g}"
    )
    return environment.get_template(template).render(**values).encode()


def meaning(name: str, unit: str) -> str:
    for prefix, pattern in PREFIXES.items():
        if name.startswith(prefix):
            return pattern.format(meaning(name.removeprefix(prefix), unit))
    return MEANINGS.get(name, name.replace("_", " ")).format(unit=unit)


def headlines(
    scores: dict[str, dict[str, Any]], cases: list[dict[str, Any]], direct_name: str, unit: str, level: float
) -> list[str]:
    """The findings in plain words."""
    mean, lines = {name: score["mean"] for name, score in scores.items()}, []
    if "psnr" in mean:
        count = scores["psnr"]["patients"]
        lines.append(
            f"Over {count} patient{'s' * (count > 1)}, "
            f"PSNR is {mean['psnr']:.2f} dB against {mean['direct_psnr']:.2f} for "
            f"{direct_name} ({mean['psnr'] - mean['direct_psnr']:+.2f}), and SSIM {mean['ssim']:.3f} against "
            f"{mean['direct_ssim']:.3f}. The RMS error is {mean['rmse']:.3g} {unit}."
        )
    if "coverage" in mean and "width" in mean:
        lines.append(
            f"The {level * 100:g}% error bars, ±{mean['width'] / 2:.3g} {unit} on average, hold the truth in "
            f"{mean['coverage']:.1%} of in-body pixels; in the worst patient, {scores['coverage']['worst']:.1%}."
        )
    if bare := sum(case["calibration"] is None for case in cases):
        lines.append(f"{bare} of {len(cases)} cases have no error bars, because no calibration applies to them.")
    if "au" in mean:
        lines.append(
            f"AU is {mean['au']:.2g} and EU {mean['eu']:.2g}. "
            "They say how much another run would differ, not how wrong this one is."
        )
    if flagged := sum(bool(case["flags"]) for case in cases):
        lines.append(
            f"{flagged} of {len(cases)} cases have slices unlike the calibration data; trust their error bars less."
        )
    return lines


def fitting_previews(cases: list[dict[str, Any]], loaders: Sequence[Callable[[], Any]], order: list[int]) -> list[Any]:
    """As many cases as the page has room for. One that is too long loses every other slice until it fits."""
    previews, room = [], PREVIEW_BYTES
    for place, index in enumerate(order[:PREVIEW_CASES]):
        if (preview := loaders[index]()) is None:
            continue
        fair = room if place + 1 == len(order) else room // 2
        while (size := len(json.dumps(preview))) > fair and len(preview["slices"]) > 1:
            preview["slices"] = preview["slices"][::2]
        if size > room:
            break
        room -= size
        previews.append(preview | {"name": cases[index]["case"], "source": cases[index]["source"]})
    return previews


def write_report(
    path: Path,
    model: Record | None,
    lines: list[str],
    scores: dict[str, dict[str, Any]],
    curves: dict[str, list[float]],
    cases: list[dict[str, Any]],
    previews: Sequence[Callable[[], Any]],
    unit: str,
) -> None:
    """Flagged cases come first, then the least accurate. There is no `model` under another method."""
    order = sorted(range(len(cases)), key=lambda i: (not cases[i]["flags"], cases[i]["metrics"].get("psnr", 0)))
    statements = [case["source"] for case in cases] + [c["calibration"]["statement"] for c in cases if c["calibration"]]
    page = render(
        "report.html",
        model=model,
        lines=lines,
        statements=list(dict.fromkeys(statements)),
        scores={meaning(name, unit): score for name, score in scores.items()},
        cases=[cases[index] for index in order[:LISTED_CASES]],
        total=len(cases),
        previews=fitting_previews(cases, previews, order),
        coverage=inline(coverage_chart(curves)) if curves else None,
        training=inline(training_chart(model.phases)) if model and model.phases else None,
    )
    write_bytes(path, page)

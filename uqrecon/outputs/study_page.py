"""The study's figures and page."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from uqrecon.files import write_bytes
from uqrecon.outputs.charts import inline, png
from uqrecon.outputs.page import render
from uqrecon.outputs.panels import squared

type Table = list[dict[str, Any]]
HEADINGS = {
    "lambda": "λ",
    "au": "AU",
    "eu": "EU",
    "psnr": "PSNR (dB)",
    "ssim": "SSIM",
    "coverage": "Coverage: error bars",
    "raw_coverage": "Coverage: AU + EU",
    "noise_variance": "Variance under noise",
    "psnr_low": "PSNR, low",
    "psnr_high": "PSNR, high",
    "minus_hyperdm_mean": "Minus HyperDM",
    "minus_hyperdm_low": "Low",
    "minus_hyperdm_high": "High",
}


def sweep_chart(rows: Table) -> bytes:
    """AU, EU, PSNR and SSIM against λ for each objective, with HyperDM as a dashed line."""
    figure = Figure((12, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 4), ("au", "eu", "psnr", "ssim"), strict=True):
        for model in ("audiff", "eudiff"):
            axes.plot(
                *zip(*((row["lambda"], row[name]) for row in rows if row["model"] == model), strict=True),
                "o-",
                label=model,
            )
        axes.axhline(rows[0][name], color="grey", linestyle="--", label=rows[0]["model"])
        axes.set(title=name.upper(), xlabel="λ")
        if name in ("au", "eu"):
            axes.set_yscale("log")
        else:
            axes.ticklabel_format(useOffset=False)
    figure.axes[0].legend(title=f"{rows[0]['denoiser']} denoiser")
    return png(figure)


def shared_scale(maps: list[np.ndarray]) -> LogNorm:
    """Logarithmic, because the models' variances can be orders of magnitude apart."""
    positives = [values[values > 0] for values in maps]
    ranges = [np.percentile(values, [5, 99.5]) for values in positives if values.size]
    if not ranges:
        return LogNorm(0.1, 1)
    low, high = float(np.min(ranges)), float(np.max(ranges))
    return LogNorm(min(low, high / 10), high)


def case_figure(
    inputs: dict[str, np.ndarray], models: dict[str, list[np.ndarray]], window: tuple[float, float], unit: str
) -> bytes:
    """The condition and truth at the left, then a column a model. All models share a scale for AU, and one for EU."""
    figure = Figure((3.1 * (len(models) + 1), 8), layout="constrained")
    grid = figure.subplots(3, len(models) + 1)
    for axes in grid.flat:
        axes.axis("off")
    for axes, (title, image) in zip(grid[:, 0], inputs.items(), strict=False):
        axes.imshow(image, "gray", vmin=window[0], vmax=window[1])
        axes.set_title(title)
    for axes, (title, maps) in zip(grid[0, 1:], models.items(), strict=True):
        axes.imshow(maps[0], "gray", vmin=window[0], vmax=window[1])
        axes.set_title(title)
    for row, name in ((1, "Aleatoric uncertainty, AU"), (2, "Epistemic uncertainty, EU")):
        scale = shared_scale([maps[row] for maps in models.values()])
        for axes, maps in zip(grid[row, 1:], models.values(), strict=True):
            drawn = axes.imshow(np.maximum(maps[row], scale.vmin or 0), norm=scale)
        figure.colorbar(drawn, ax=grid[row, 1:], shrink=0.9, label=f"{name} ({squared(unit)})")
    return png(figure)


def write_study(folder: Path, tables: dict[str, Table], claims: Table, about: str, level: float) -> None:
    figures = {name: inline((folder / f"{name}.png").read_bytes()) for name in ("sweep", "case")}
    values = {"tables": tables, "claims": claims, "figures": figures, "about": about, "level": level}
    write_bytes(folder / "report.html", render("study.html", headings=HEADINGS, **values))

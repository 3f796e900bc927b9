"""The study's figures and page."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uqrecon.files import write_bytes
from uqrecon.outputs.charts import inline, png
from uqrecon.outputs.page import render

Table = list[dict[str, Any]]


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


def case_figure(
    inputs: dict[str, np.ndarray], models: dict[str, list[np.ndarray]], window: tuple[float, float], unit: str
) -> bytes:
    """The condition and truth at the left, then a column a model. Each variance has its own colour bar."""
    figure = Figure((3.1 * (len(models) + 1), 8), layout="constrained")
    grid = figure.subplots(3, len(models) + 1)
    for axes in grid.flat:
        axes.axis("off")
    for axes, (title, image) in zip(grid[:, 0], inputs.items(), strict=False):
        axes.imshow(image, "gray", vmin=window[0], vmax=window[1])
        axes.set_title(title)
    for column, (title, (recon, *variances)) in zip(grid.T[1:], models.items(), strict=True):
        column[0].imshow(recon, "gray", vmin=window[0], vmax=window[1])
        column[0].set_title(title)
        for axes, name, values in zip(column[1:], ("AU", "EU"), variances, strict=True):
            figure.colorbar(axes.imshow(values, vmin=0, vmax=np.percentile(values, 99.5)), shrink=0.75)
            axes.set_title(f"{name} ({unit}²)")
    return png(figure)


def write_study(folder: Path, tables: dict[str, Table], about: str) -> None:
    figures = {name: inline((folder / f"{name}.png").read_bytes()) for name in ("sweep", "case")}
    columns = {name: list(dict.fromkeys(key for row in rows for key in row)) for name, rows in tables.items()}
    write_bytes(
        folder / "report.html", render("study.html", tables=tables, columns=columns, figures=figures, about=about)
    )

"""Charts, as PNG files or data URIs."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def inline(picture: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(picture).decode()}"


def training_chart(phases: list[dict[str, Any]]) -> bytes:
    """The phases one after another, on one step axis."""
    figure, start = Figure((12, 3.2)), 0
    titles = {"loss": "Training loss", "psnr": "Validation PSNR (dB)", "au": "Validation AU", "eu": "Validation EU"}
    panels = figure.subplots(1, 4, gridspec_kw={"left": 0.06, "right": 0.99, "bottom": 0.16, "wspace": 0.35})
    for phase in phases:
        for axes, (name, title) in zip(panels, titles.items(), strict=True):
            rows = [row for row in phase["history"] if name in row]
            steps, values = [start + row["step"] for row in rows], [row[name] for row in rows]
            axes.plot(steps, values, "-" if name == "loss" else "o-", label=phase["name"])
            axes.set(
                title=title, xlabel="Step", yscale="log" if name != "psnr" and min(values, default=0) > 0 else "linear"
            )
        start += phase["steps"]
    panels[0].legend()
    return png(figure)

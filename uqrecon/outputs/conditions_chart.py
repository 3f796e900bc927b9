"""Error, bar width and nodule contrast against the acquisition."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from uqrecon.outputs.charts import png


def conditions_chart(rows: list[dict[str, Any]], varied: list[str]) -> bytes:
    """The first varied setting runs along the axis, and each combination of the others has a line."""
    along, unit, lines = varied[0], rows[0]["unit"], defaultdict(list)
    values = sorted({row[along] for row in rows})
    for row in sorted(rows, key=lambda row: row[along]):
        lines[", ".join(f"{name} {row[name]}" for name in varied[1:])].append(row)
    titles = {
        "rmse": f"RMS error ({unit})",
        "width": f"Full width of the error bar ({unit})",
        "contrast_solid_6mm": "Contrast kept by a solid 6 mm nodule",
    }
    shown = {name: title for name, title in titles.items() if any(row.get(name) is not None for row in rows)}
    figure = Figure((4.2 * len(shown), 3.6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown.items(), strict=True):
        for label, own in lines.items():
            known = [row for row in own if row.get(name) is not None]
            axes.plot([values.index(row[along]) for row in known], [row[name] for row in known], "o-", label=label)
        axes.set_xticks(range(len(values)), [value if isinstance(value, str) else f"{value:g}" for value in values])
        axes.set(title=title, xlabel=along.replace("_", " "), ylim=(0, 1.1 * axes.get_ylim()[1]))
    if varied[1:]:
        figure.axes[0].legend()
    return png(figure)

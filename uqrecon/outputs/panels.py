"""One slice's maps side by side, as in a case's PNG."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uqrecon.inference.slices import UNCALIBRATED

SIDE, MARGIN = 256, 12
IMAGES, BARS, VARIANCES = ("direct", "recon", "truth"), ("halfwidth", UNCALIBRATED), ("au", "eu")


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    unit: str
    colours: str

    def paint(self, values: np.ndarray) -> Image.Image:
        levels = np.clip((values - self.low) * (255 / (self.high - self.low)), 0, 255).astype(np.uint8)
        picture = Image.fromarray(levels)
        if self.colours != "gray":
            picture.putpalette(palette(self.colours))
            return picture.convert("RGB")
        return picture

    def bar(self) -> Image.Image:
        return self.paint(np.linspace(self.low, self.high, SIDE)[None].repeat(8, 0))

    def labels(self) -> list[str]:
        return [f"{self.low:.4g}", self.unit, f"{self.high:.3g}" if self.colours != "gray" else f"{self.high:.4g}"]


@cache
def palette(name: str) -> bytes:
    return bytes(matplotlib.colormaps[name](np.arange(256), bytes=True)[:, :3].tobytes())


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", size)


def shrink(values: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(np.array(values, dtype=np.float32))
    picture.thumbnail((SIDE, SIDE), Image.Resampling.BOX, reducing_gap=None)
    return np.asarray(picture)


def titles(direct_name: str, level: float) -> dict[str, str]:
    return {
        "direct": f"Input ({direct_name})",
        "recon": "Reconstruction",
        "truth": "Truth",
        "error": "Error",
        "halfwidth": f"Error bar ({level * 100:g}% half-width)",
        UNCALIBRATED: "Predicted error (uncalibrated)",
        "au": "Aleatoric uncertainty (AU)",
        "eu": "Epistemic uncertainty (EU)",
    }


def squared(unit: str) -> str:
    return f"{unit}²" if unit.isalpha() else f"({unit})²"


def colour_top(values: np.ndarray) -> float:
    """The top of a colour scale, which a few pixels of metal can't raise."""
    return max(float(np.percentile(values[::3, ::3], 99.5)), 1e-30)


def panel_rows(maps: dict[str, np.ndarray], grey: Scale, unit: str) -> list[list[tuple[str, np.ndarray, Scale]]]:
    """Images, then spreads. The error and its bar share a scale, so that they can be compared."""
    if "truth" in maps:
        maps = maps | {"error": np.abs(maps["recon"] - maps["truth"])}
    bar = next(kind for kind in BARS if kind in maps)
    scales = dict.fromkeys(("error", bar), Scale(0, colour_top(maps[bar]), unit, "inferno"))
    scales |= {kind: Scale(0, colour_top(maps[kind]), squared(unit), "viridis") for kind in VARIANCES if kind in maps}
    rows = dict.fromkeys(IMAGES, grey), scales
    return [[(kind, shrink(maps[kind]), scale) for kind, scale in row.items() if kind in maps] for row in rows]


def sheet(
    maps: dict[str, np.ndarray], names: dict[str, str], grey: Scale, unit: str, heading: str, notice: str
) -> Image.Image:
    rows, (height, width) = panel_rows(maps, grey, unit), maps["recon"].shape
    size = round(SIDE * width / max(height, width)), round(SIDE * height / max(height, width))
    picture = Image.new("RGB", (max(*map(len, rows), 3) * (SIDE + MARGIN) + MARGIN, 56 + 2 * (size[1] + 56)), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((MARGIN, 8), heading, "black", font(15))
    draw.text((MARGIN, 29), notice, "#a02020", font(13))
    for row, panels in enumerate(rows):
        for column, (kind, values, scale) in enumerate(panels):
            left, top = MARGIN + column * (SIDE + MARGIN), 74 + row * (size[1] + 56)
            draw.text((left, top - 18), names[kind], "black", font(13))
            painted = scale.paint(values).resize(size, Image.Resampling.NEAREST)
            picture.paste(painted, (left + (SIDE - size[0]) // 2, top))
            picture.paste(scale.bar(), (left, top + size[1] + 3))
            for share, anchor, label in zip((0, 0.5, 1), ("la", "ma", "ra"), scale.labels(), strict=True):
                draw.text((left + share * SIDE, top + size[1] + 13), label, "black", font(11), anchor)
    return picture

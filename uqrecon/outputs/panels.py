"""A case's slices as pictures: the PNG, and the panels of the report's slider."""

import base64
import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uqrecon.inference.slices import UNCALIBRATED
from uqrecon.modalities.base import Modality, Reference

SIDE, MARGIN = 256, 12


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


def data_uri(picture: Image.Image, form: str = "jpeg") -> str:
    buffer = io.BytesIO()
    picture.save(buffer, form, quality=82)
    return f"data:image/{form};base64,{base64.b64encode(buffer.getvalue()).decode()}"


class Panels:
    """Keeps small copies of a few slices. Error and half-width share a scale, so that they can be compared."""

    def __init__(self, modality: Modality, level: float) -> None:
        self.modality, self.level = modality, level
        self.slices: list[tuple[int, bool, dict[str, np.ndarray], dict[str, np.ndarray]]] = []

    def add(self, index: int, maps: dict[str, np.ndarray], flagged: bool) -> None:
        def small(titles: dict[str, str]) -> dict[str, np.ndarray]:
            return {title: shrink(maps[kind]) for kind, title in titles.items() if kind in maps}

        maps = maps | ({"error": np.abs(maps["recon"] - maps["truth"])} if "truth" in maps else {})
        self.bar = f"Half-width ({self.level * 100:g}%)" if "halfwidth" in maps else "Predicted error (uncalibrated)"
        images = {"direct": f"Input ({self.modality.direct_name})", "recon": "Reconstruction", "truth": "Truth"}
        spreads = {"error": "Error", "halfwidth": self.bar, UNCALIBRATED: self.bar, "au": "AU", "eu": "EU"}
        self.slices.append((index, flagged, small(images), small(spreads)))

    def windows(self, reference: Reference) -> dict[str, Scale]:
        return {
            name: Scale(*span, self.modality.unit, "gray") for name, span in self.modality.windows(reference).items()
        }

    def scales(self) -> dict[str, Scale]:
        def top(name: str) -> float:
            values = np.stack([spreads[name][::3, ::3] for *_, spreads in self.slices])
            return max(float(np.percentile(values, 99.5)), 1e-30)

        unit = self.modality.unit
        squared = {name: Scale(0, top(name), f"{unit}²", "viridis") for name in self.slices[0][3].keys() & {"AU", "EU"}}
        return dict.fromkeys(("Error", self.bar), Scale(0, top(self.bar), unit, "inferno")) | squared

    def picture(self, name: str, statement: str, reference: Reference) -> Image.Image:
        index, _, images, spreads = self.slices[len(self.slices) // 2]
        window, scales = next(iter(self.windows(reference).values())), self.scales()
        rows = [[(k, v, window) for k, v in images.items()], [(k, v, scales[k]) for k, v in spreads.items()]]
        height, width = images["Reconstruction"].shape
        size = round(SIDE * width / max(height, width)), round(SIDE * height / max(height, width))
        sheet = Image.new("RGB", (max(*map(len, rows), 3) * (SIDE + MARGIN) + MARGIN, 56 + 2 * (size[1] + 56)), "white")
        draw = ImageDraw.Draw(sheet)
        draw.text((MARGIN, 8), f"{name[:70]}, slice {index}", "black", font(15))
        draw.text((MARGIN, 29), f"{statement[0].upper()}{statement[1:]}. Research use only.", "#a02020", font(13))
        for row, panels in enumerate(rows):
            for column, (title, values, scale) in enumerate(panels):
                left, top = MARGIN + column * (SIDE + MARGIN), 74 + row * (size[1] + 56)
                draw.text((left, top - 18), title, "black", font(13))
                sheet.paste(
                    scale.paint(values).resize(size, Image.Resampling.NEAREST), (left + (SIDE - size[0]) // 2, top)
                )
                sheet.paste(scale.bar(), (left, top + size[1] + 3))
                for share, anchor, label in zip((0, 0.5, 1), ("la", "ma", "ra"), scale.labels(), strict=True):
                    draw.text((left + share * SIDE, top + size[1] + 13), label, "black", font(11), anchor)
        return sheet

    def previews(self, reference: Reference) -> dict[str, Any]:
        """For each window, the panels' titles and colour bars; for each slice, the pictures that go with them."""
        windows, scales = self.windows(reference), self.scales()
        _, _, images, spreads = self.slices[0]
        legends = {
            window: [
                {"title": title, "labels": scale.labels(), "bar": data_uri(scale.bar(), "png"), "key": key}
                for title, scale, key in [(t, grey, f"{t} {window}") for t in images]
                + [(t, scales[t], t) for t in spreads]
            ]
            for window, grey in windows.items()
        }
        slices = [
            {
                "index": index,
                "flagged": flagged,
                "pictures": {
                    f"{t} {w}": data_uri(grey.paint(v)) for w, grey in windows.items() for t, v in images.items()
                }
                | {title: data_uri(scales[title].paint(values)) for title, values in spreads.items()},
            }
            for index, flagged, images, spreads in self.slices
        ]
        return {"legends": legends, "slices": slices}

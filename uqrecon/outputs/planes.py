"""Packs a slice's maps as numbers of a known precision. `templates/planes.js` unpacks them."""

import base64
import math
import zlib
from typing import Any

import numpy as np

from uqrecon.outputs.panels import BARS, IMAGES, VARIANCES

type Plane = dict[str, Any]
RATIOS = dict.fromkeys(BARS, 1.02) | dict.fromkeys(VARIANCES, 1.1)  # between neighbouring levels: within 1% and 5%
TINY = 1e-37  # stands for zero on a logarithmic scale


def pack(codes: np.ndarray) -> str:
    """Differences between neighbours, with the sign in the lowest bit, and all first bytes before all second ones."""
    steps = np.diff(codes.astype(np.int32).ravel(), prepend=np.int32(0))
    folded = ((steps << 1) ^ (steps >> 31)).astype("<i4")
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    packed = packer.compress(folded.view(np.uint8).reshape(-1, 4).T.tobytes()) + packer.flush()
    return base64.b64encode(packed).decode()


def linear(values: np.ndarray, step: float) -> Plane:
    return {"step": step, "codes": pack(np.rint(values.astype(float) / step))}


def logarithmic(values: np.ndarray, ratio: float) -> Plane:
    return {"ratio": ratio, "codes": pack(np.rint(np.log(np.maximum(values.astype(float), TINY)) / math.log(ratio)))}


def image_step(images: list[np.ndarray], bar: np.ndarray) -> float:
    """1, 2 or 5 times a power of ten: at most a thousandth of the images' range, and a tenth of the mean bar."""
    lowest, highest = min(float(image.min()) for image in images), max(float(image.max()) for image in images)
    wanted = min((highest - lowest) / 1000, float(bar.mean()) / 10)
    wanted = max(wanted, 1e-7 * max(-lowest, highest)) or 1.0  # finer than this, float32 holds nothing
    power = math.floor(math.log10(wanted))
    return float(f"{max(digit for digit in (1, 2, 5) if digit == 1 or digit * 10.0**power <= wanted)}e{power}")


def pack_maps(maps: dict[str, np.ndarray]) -> dict[str, Plane]:
    images = {kind: maps[kind] for kind in IMAGES if kind in maps}
    step = image_step(list(images.values()), next(maps[kind] for kind in BARS if kind in maps))
    planes = {kind: linear(image, step) for kind, image in images.items()}
    planes |= {kind: logarithmic(maps[kind], ratio) for kind, ratio in RATIOS.items() if kind in maps}
    if "truth" in maps and "halfwidth" in maps:  # decided before rounding, so that the page agrees with the scores
        planes["missed"] = linear(np.abs(maps["recon"] - maps["truth"]) > maps["halfwidth"], 1)
    if "label" in maps:
        planes["label"] = linear(maps["label"], 1)
    return planes

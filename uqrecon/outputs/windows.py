"""Chooses the grey-level window that suits a slice's anatomy."""

import numpy as np
import scipy.ndimage

type Windows = dict[str, tuple[float, float]]
HOUNSFIELD: Windows = {"brain": (0.0, 80.0), "bone": (-500.0, 1300.0)}
SIDE = 128  # enough pixels to tell a chest from a head


def offered(windows: Windows, unit: str) -> Windows:
    """A modality's windows, and for images in HU the other usual ones."""
    return windows | {name: span for name, span in HOUNSFIELD.items() if unit == "HU" and name not in windows}


def anatomy(image: np.ndarray) -> str:
    """The name of the window for a slice in HU."""
    stride = max(1, max(image.shape) // SIDE)
    small = scipy.ndimage.uniform_filter(image, stride)[::stride, ::stride]
    # Opening parts the patient from the table, whose foam core would pass for lung.
    solid = scipy.ndimage.binary_opening(scipy.ndimage.binary_fill_holes(small > -500), iterations=2)
    parts, count = scipy.ndimage.label(solid)
    if not count:
        return "lung"
    body = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    # Sinuses and bowel hold pure air, and the rims that are in between are thin.
    lung = scipy.ndimage.binary_erosion((small > -980) & (small < -500))
    if lung[body].mean() > 0.04:
        return "lung"
    bone = body & (small > 200)
    inside_skull = scipy.ndimage.binary_fill_holes(bone) & (np.abs(small - 40) < 100)
    return "brain" if inside_skull[body].mean() > 0.3 else "soft tissue"


def best_window(windows: Windows, unit: str, image: np.ndarray) -> str:
    name = anatomy(image) if unit == "HU" else None
    return name if name in windows else next(iter(windows))

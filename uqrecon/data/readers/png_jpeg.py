"""PNG and JPEG."""

from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageOps

from uqrecon.data.case import Case
from uqrecon.data.grid import LPS, Grid
from uqrecon.data.image import Image


class PictureScan(Image):
    """One slice with 1 mm pixels, upright as a viewer shows it. Colour becomes luminance."""

    def __init__(self, path: Path) -> None:
        self.path: Path = path
        with PIL.Image.open(path) as picture:
            turned = picture.getexif().get(0x0112, 1) > 4
            self.grid = Grid(picture.size[::-1] if turned else picture.size, LPS)

    def voxels(self) -> np.ndarray:
        with PIL.Image.open(self.path) as picture:
            upright = ImageOps.exif_transpose(picture)
            return np.asarray(upright if upright.mode[0] in "IF" else upright.convert("L")).T


def read(case: Case) -> Image:
    return PictureScan(case.path)

"""MetaImage and NRRD."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from uqrecon.data.case import Case, voxel_file
from uqrecon.data.formats import suffix_of
from uqrecon.data.grid import LPS, Grid
from uqrecon.data.image import Image, spatial
from uqrecon.errors import InputError

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@contextmanager
def itk_name(path: Path) -> Iterator[str]:
    """SimpleITK takes only UTF-8 names, so it reaches any other file through links."""
    if is_utf8(str(path)):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder, name = Path(scratch) / "folder", path.name
        if is_utf8(name):
            folder.symlink_to(path.absolute().parent)
        else:
            folder.mkdir()
            name = f"header{suffix_of(path)}"
            (folder / name).symlink_to(path.absolute())
            if voxels := voxel_file(path):
                (folder / voxels.name).symlink_to(voxels.absolute())
        yield str(folder / name)


def is_utf8(name: str) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in name)


def read_voxels(path: Path, image_io: str = "") -> np.ndarray:
    """With the file's first axis last."""
    with itk_name(path) as name:
        return sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO=image_io))


class ItkScan(Image):
    def __init__(self, path: Path) -> None:
        self.path: Path = path
        reader = sitk.ImageFileReader()
        with itk_name(path) as name:
            reader.SetFileName(name)
            reader.ReadImageInformation()
        if reader.GetNumberOfComponents() != 1:
            raise InputError(f"has {reader.GetNumberOfComponents()} values a voxel; give one")
        shape, dimension = spatial(reader.GetSize()), reader.GetDimension()
        affine, n = np.eye(4), len(shape)
        affine[:n, :n] = (np.reshape(reader.GetDirection(), (dimension, -1)) * reader.GetSpacing())[:n, :n]
        affine[:n, 3] = reader.GetOrigin()[:n]
        self.grid = Grid.of(shape, LPS @ affine)
        if (voxels := voxel_file(path)) and not voxels.exists():
            raise InputError(f"its voxel file {voxels.name} is missing; it belongs beside the header")

    def voxels(self) -> np.ndarray:
        return read_voxels(self.path).T


def read(case: Case) -> Image:
    return ItkScan(case.path)

"""MetaImage and NRRD."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from uqrecon.data.case import Case, voxel_file
from uqrecon.data.grid import LPS, Grid
from uqrecon.data.image import Image, spatial
from uqrecon.errors import InputError

sitk.ProcessObject.SetGlobalWarningDisplay(False)


class ItkScan(Image):
    def __init__(self, path: Path, modality: str | None = None) -> None:
        self.path, self.modality = path, modality
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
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
        return sitk.GetArrayFromImage(sitk.ReadImage(str(self.path))).T


def read(case: Case) -> Image:
    return ItkScan(case.path)

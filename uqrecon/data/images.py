"""Readers for NIfTI, MetaImage, NRRD, PNG and JPEG."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from isal import igzip
from PIL import Image, ImageOps

from uqrecon.data.case import voxel_file
from uqrecon.data.grid import LPS, Grid
from uqrecon.data.scan import ImageScan
from uqrecon.errors import InputError

sitk.ProcessObject.SetGlobalWarningDisplay(False)


def spatial(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) < 2 or math.prod(shape[3:]) != 1:
        raise InputError(f"has shape {shape}; give one 2D image or 3D volume a file")
    return tuple(int(side) for side in shape[:3])


class NiftiScan(ImageScan):
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.compressed = file.read(2) == b"\x1f\x8b"
        with self.open() as file:
            self.format: Any = nib.Nifti2Image if b"n+2" in file.read(8) else nib.Nifti1Image
            file.seek(0)
            image = self.format.from_stream(file)
        units = {"meter": 1000.0, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1.0)
        self.grid = Grid.of(spatial(image.shape), image.affine, units)
        claimed = math.prod(self.grid.shape) * image.get_data_dtype().itemsize
        if claimed > path.stat().st_size * (1040 if self.compressed else 1):  # deflate's best ratio
            raise InputError(f"is truncated: its header claims {claimed:,} bytes of voxels")

    def open(self) -> Any:
        return igzip.open(self.path) if self.compressed else self.path.open("rb")

    def voxels(self) -> np.ndarray:
        with self.open() as file:
            proxy = self.format.from_file_map(self.format.make_file_map({"image": file}), mmap=False).dataobj
            voxels = np.asarray(proxy, dtype=None if (proxy.slope, proxy.inter) == (1, 0) else np.float32)
            file.read(1)  # gzip checks its checksum only at the end
        return voxels


class ItkScan(ImageScan):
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


class PictureScan(ImageScan):
    """One slice with 1 mm pixels, upright as a viewer shows it. Colour becomes luminance."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with Image.open(path) as picture:
            turned = picture.getexif().get(0x0112, 1) > 4
            self.grid = Grid(picture.size[::-1] if turned else picture.size, LPS)

    def voxels(self) -> np.ndarray:
        with Image.open(self.path) as picture:
            upright = ImageOps.exif_transpose(picture)
            return np.asarray(upright if upright.mode[0] in "IF" else upright.convert("L")).T

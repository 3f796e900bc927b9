"""The file formats that can be read. A new one needs a module in `readers/` and a line here.

A reader's module is imported when a file needs it. It has `read(case) -> Scan`, and may have:

- `accepts(path)`: of formats that share a suffix, the first that accepts the file is used;
- `parts(case)`: the names of the file's scans, if it holds several;
- `files(case)`: other files that hold some of the scan;
- `is_stray(case)`: whether a file found in a folder is plainly no scan;
- `patient(case)`: the header's identifier, which only groups cases.
"""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat

from uqrecon.data.memo import remembered
from uqrecon.errors import InputError


@dataclass(frozen=True)
class Format:
    """`measured` says that it holds measurements, to which a sidecar and the `ReadOptions` apply."""

    name: str
    suffixes: tuple[str, ...]
    module: str
    measured: bool = True

    @property
    def reader(self) -> ModuleType:
        return import_module(f"uqrecon.data.readers.{self.module}")


PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
HDF5_SUFFIXES = (".h5", ".hdf5")
ARRAY_SUFFIXES = (".npz", *HDF5_SUFFIXES)
DICOM_SUFFIXES = (".dcm", ".ima")
TIFF_SUFFIXES = (".tif", ".tiff")
DICOM = Format("DICOM", (*DICOM_SUFFIXES, ""), "dicom", measured=False)
FORMATS = (
    Format("TIFF folders", ("",), "projections"),
    DICOM,
    Format("NIfTI", (".nii.gz", ".nii", ".hdr", ".img"), "nifti", measured=False),
    Format("MetaImage, NRRD", (".mhd", ".mha", ".nrrd", ".nhdr"), "itk", measured=False),
    Format("PNG, JPEG", PICTURE_SUFFIXES, "png_jpeg", measured=False),
    Format("", ("", *HDF5_SUFFIXES), "vendors", measured=False),
    Format("Siemens twix", (".dat",), "twix"),
    Format("ISMRMRD", (*HDF5_SUFFIXES, ".mrd"), "mrd"),
    Format("Data Exchange", (*HDF5_SUFFIXES, ".hdf"), "exchange"),
    Format("NXtomo", (*HDF5_SUFFIXES, ".hdf", ".nxs", ".nx"), "nxtomo"),
    Format("fastMRI", HDF5_SUFFIXES, "fastmri"),
    Format(".npz, .h5", ARRAY_SUFFIXES, "arrays"),
    Format(".npy", (".npy",), "npy"),
    Format("MATLAB", (".mat",), "matlab"),
    Format("BART", (".cfl",), "bart"),
    Format("TIFF", TIFF_SUFFIXES, "tiff"),
)
NAMES = ", ".join(kind.name for kind in FORMATS if kind.name)
SUFFIXES = tuple(suffix for kind in FORMATS for suffix in kind.suffixes if suffix)
ANGLE_RANGE = re.compile(r"\s*([-+]?\d+\.?\d*)\s*:\s*([-+]?\d+\.?\d*)\s*")


def joined(axes: Any) -> Any:
    return ",".join(map(str, axes)) if isinstance(axes, list | tuple) else axes


def listed(spacing: Any) -> Any:
    return str(spacing).split(",") if isinstance(spacing, str | int | float) else spacing


def range_or_file(angles: Path | str) -> Path | str:
    return str(angles) if ANGLE_RANGE.fullmatch(str(angles)) else Path(angles).expanduser()


Axes = Annotated[str, BeforeValidator(joined)]
Angles = Annotated[Path | str, AfterValidator(range_or_file)]
Spacing = Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=2), BeforeValidator(listed)]
Frames = Annotated[Path, AfterValidator(Path.expanduser)]


class ReadOptions(BaseModel):
    """What the user says of every input. Each field is also a setting of the commands that read scans."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    axes: Axes | None = Field(
        None, description="The array's axes in order, from slice, coil, readout, phase; or slice, view, detector"
    )
    variable: str | None = Field(None, description="The array to read from a .mat, .npz or .h5 file, such as scan.data")
    angles: Angles | None = Field(
        None, description="The views' angles in degrees: START:STOP without the end point, or a text file"
    )
    pixel_spacing: Spacing | None = Field(
        None, description="A measurement's pixel size in mm; for k-space, also READOUT,PHASE"
    )
    flats: Frames | None = Field(None, description="A file or folder of flat fields, for a CT scan of counts")
    darks: Frames | None = Field(None, description="A file or folder of dark fields, for a CT scan of counts")

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


def suffix_of(path: Path) -> str:
    """The known extension, in lower case, or ''. Other dots are part of the name."""
    name = path.name.lower()
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


@remembered(4096)
def format_of(path: Path) -> Format:
    suffix = "" if path.is_dir() else suffix_of(path)
    for kind in FORMATS:
        if suffix in kind.suffixes and (not hasattr(kind.reader, "accepts") or kind.reader.accepts(path)):
            return kind
    raise InputError(f"isn't in a format that can be read ({NAMES})")

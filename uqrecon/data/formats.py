"""The file formats that can be read. A new one needs a module in `readers/` and a line here."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True)
class Format:
    """`reader` names a module with `read(case) -> Scan`, which is imported when a file needs it.

    Of formats that share a suffix, the first whose module has no `accepts(path)`, or whose `accepts` is true, is used.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: str


PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")
ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5")
DICOM_SUFFIXES = (".dcm", ".ima")
FORMATS = (
    Format("DICOM", (*DICOM_SUFFIXES, ""), "dicom"),
    Format("NIfTI", (".nii.gz", ".nii"), "nifti"),
    Format("MetaImage, NRRD", (".mhd", ".mha", ".nrrd", ".nhdr"), "itk"),
    Format("PNG, JPEG", PICTURE_SUFFIXES, "pictures"),
    Format("fastMRI", (".h5", ".hdf5"), "fastmri"),
    Format(".npz, .h5", ARRAY_SUFFIXES, "arrays"),
)
NAMES = ", ".join(kind.name for kind in FORMATS)
SUFFIXES = tuple(suffix for kind in FORMATS for suffix in kind.suffixes if suffix)


class ReadOptions(BaseModel):
    """What the user says of every input. Each field is also a setting of the commands that read scans."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def suffix_of(path: Path) -> str:
    """The known extension, in lower case, or ''. Other dots are part of the name."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]

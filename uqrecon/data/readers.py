"""Picks the reader for a case."""

from uqrecon.data import dicom
from uqrecon.data.arrays import Arrays
from uqrecon.data.case import IMAGE_SUFFIXES, MEASUREMENT_SUFFIXES, PICTURE_SUFFIXES, Case, suffix_of
from uqrecon.data.images import ItkScan, NiftiScan, PictureScan
from uqrecon.data.kspace import KspaceScan
from uqrecon.data.scan import Scan
from uqrecon.data.sinograms import SinogramScan
from uqrecon.errors import InputError, reading


def open_scan(case: Case) -> Scan:
    """Read a case's header, and no voxels."""
    path, suffix = case.path, suffix_of(case.path)
    with reading(path):
        if not path.exists():
            raise InputError("no such file")
        if case.series:
            return dicom.open_dicom(path, case.series)
        if suffix in (".nii", ".nii.gz"):
            return NiftiScan(path)
        if suffix in IMAGE_SUFFIXES:
            return ItkScan(path)
        if suffix in PICTURE_SUFFIXES:
            return PictureScan(path)
        if suffix in MEASUREMENT_SUFFIXES:
            arrays = Arrays(path)
            if "sinogram" in arrays:
                return SinogramScan(arrays)
            if "kspace" in arrays:
                return KspaceScan(arrays)
            raise InputError(f"has neither 'sinogram' nor 'kspace'; it holds {', '.join(arrays.shapes) or 'no arrays'}")
        if dicom.is_dicom(path):
            return dicom.open_dicom(path, (path,))
        raise InputError("isn't DICOM, NIfTI, MetaImage, NRRD, PNG, JPEG, .npz or .h5")


def header_patient(case: Case) -> str:
    """The patient identifier in a DICOM or fastMRI header, or ''. A damaged file is named when it is opened."""
    try:
        with reading(case.path):
            if case.series:
                return dicom.patient_id(case.series[0])
            return Arrays(case.path).text("patient_id") if suffix_of(case.path) in MEASUREMENT_SUFFIXES else ""
    except InputError:
        return ""

"""ISMRMRD, also called MRD."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.formats import suffix_of
from uqrecon.data.kspace import KSpace
from uqrecon.data.memo import remembered
from uqrecon.data.readers.encoding import axes_of
from uqrecon.data.readers.hdf5 import own_datasets
from uqrecon.data.readers.lines import LINE, RawFile
from uqrecon.data.readers.raw_mri import kspace_of, refuse_sequence
from uqrecon.errors import InputError

NOT_IMAGE = (
    "NOISE_MEASUREMENT",
    "NAVIGATION_DATA",
    "PHASECORR_DATA",
    "HPFEEDBACK_DATA",
    "RTFEEDBACK_DATA",
    "DUMMYSCAN_DATA",
    "SURFACECOILCORRECTIONSCAN_DATA",
    "PHASE_STABILIZATION",
    "PHASE_STABILIZATION_REFERENCE",
)
FIELDS = {
    "coils": "active_channels",
    "samples": "number_of_samples",
    "centre": "center_sample",
    "skip_before": "discard_pre",
    "skip_after": "discard_post",
    "encoding": "encoding_space_ref",
    "position": "position",
}
COUNTERS = {"line": "kspace_encode_step_1", "partition": "kspace_encode_step_2"} | {
    name: name for name in ("slice", "average", "segment", "contrast", "phase", "set", "repetition")
}
AT_ONCE = 256


def group_of(file: h5py.File) -> str | None:
    """The group with the header and the lines, which is usually called dataset."""
    groups = [name for name in file if file.get(name, getlink=True, getclass=True) is h5py.HardLink]
    found = [name for name in groups if isinstance(file[name], h5py.Group) and "xml" in list(file[name])]
    return "dataset" if "dataset" in found else next(iter(found), None)


def accepts(path: Path) -> bool:
    if suffix_of(path) == ".mrd":
        return True
    with h5py.File(path, "r") as file:
        return group_of(file) is not None and "kspace" not in list(file)


@dataclass(frozen=True)
class Acquisitions:
    path: Path
    key: str

    def __call__(self, lines: np.ndarray) -> Iterator[np.ndarray]:
        with h5py.File(self.path, "r") as file:
            data = file[self.key]
            for start in range(0, len(lines), AT_ONCE):
                some = lines[start : start + AT_ONCE]
                places, order = np.unique(some["place"], return_inverse=True)
                steps = np.unique(np.diff(places))  # HDF5 selects a regular run much sooner than a list
                stored = data[slice(places[0], places[-1] + 1, steps[0]) if len(steps) == 1 else places]["data"]
                for index, coils, samples in zip(order, some["coils"], some["samples"], strict=True):
                    yield stored[index].view(np.complex64).reshape(coils, samples)


@remembered(2)
def raw_file(path: Path) -> RawFile:
    if not h5py.is_hdf5(path):
        raise InputError("isn't ISMRMRD in HDF5; convert a stream with ismrmrd_stream_to_hdf5")
    with h5py.File(path, "r") as file:
        group, datasets = group_of(file), own_datasets(file)
        if f"{group}/data" not in datasets:
            raise InputError("holds no ISMRMRD acquisitions; if it holds images, save them as NIfTI")
        xml, data = datasets[f"{group}/xml"], datasets[f"{group}/data"]
        limits.check_range("the size of its header", xml.size * xml.dtype.itemsize, 1, 2**26)
        limits.check_range("the number of lines", len(data), 1, min(limits.LINES, path.stat().st_size // 16))
        header = ElementTree.fromstring(np.ravel(xml[()])[0].rstrip(b"\0"))
        lines = lines_of(heads_of(data))
    encodings = header.findall("{*}encoding")
    of_images = lines["encoding"][lines["image"]]
    used = np.unique(of_images)
    if not encodings or used.max(initial=0) >= len(encodings):
        raise InputError("its ISMRMRD header lacks the encoding that its lines name")
    for number in used:
        check_encoding(encodings[number])
    if "siemens" in header.findtext("{*}acquisitionSystemInformation/{*}systemVendor", "").lower():
        lines["directions"] *= -1  # as in twix: Siemens' images are the forward FFT of its k-space
    return RawFile(
        lines,
        Acquisitions(path, f"{group}/data"),
        [axes_of(encoding) for encoding in encodings[: used.max(initial=0) + 1]],
        header.findtext("{*}subjectInformation/{*}patientID", ""),
        header.findtext("{*}encoding/{*}parallelImaging/{*}calibrationMode", "").strip() in ("separate", "external"),
    )


def heads_of(data: h5py.Dataset) -> np.ndarray:
    """Asked for the heads alone, HDF5 reads all the samples too, and never frees them. Raw chunks hold no samples."""
    if not data.chunks or data.id.get_create_plist().get_nfilters():
        return np.concatenate([data[start : start + AT_ONCE]["head"].copy() for start in range(0, len(data), AT_ONCE)])
    chunks = [data.id.read_direct_chunk((start,))[1] for start in range(0, len(data), data.chunks[0])]
    head, offset = data.dtype.fields["head"]
    return np.ndarray(len(data), head, b"".join(chunks), offset, (len(chunks[0]) // data.chunks[0],))


def check_encoding(encoding: ElementTree.Element) -> None:
    trajectory = encoding.findtext("{*}trajectory", "cartesian").strip().lower()
    if trajectory == "epi":
        raise refuse_sequence("an echo-planar (EPI)")
    if trajectory != "cartesian":
        known = trajectory in ("radial", "goldenangle", "spiral")
        raise refuse_sequence(f"a non-Cartesian ({trajectory})" if known else "a non-Cartesian")
    if float(encoding.findtext("{*}parallelImaging/{*}multiband/{*}multiband_factor", "1")) > 1:
        raise refuse_sequence("a simultaneous multi-slice")


def lines_of(heads: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(record=True):  # importing it turns on every warning, for the whole process
        import ismrmrd  # only now: every HDF5 file is offered to this module

    def flagged(*names: str) -> np.ndarray:
        bits = sum(1 << (getattr(ismrmrd, f"ACQ_IS_{name}") - 1) for name in names)
        return np.asarray(heads["flags"] & np.uint64(bits) != 0)

    lines = np.zeros(len(heads), LINE)
    lines["place"] = np.arange(len(heads))
    for ours, theirs in FIELDS.items():
        lines[ours] = heads[theirs]
    for ours, theirs in COUNTERS.items():
        lines[ours] = heads["idx"][theirs]
    lines["directions"] = np.stack([heads["read_dir"], heads["phase_dir"], heads["slice_dir"]], axis=1)
    both, calibration = flagged("PARALLEL_CALIBRATION_AND_IMAGING"), flagged("PARALLEL_CALIBRATION")
    lines["image"] = ~flagged(*NOT_IMAGE) & (both | ~calibration)
    lines["reference"] = ~flagged(*NOT_IMAGE) & (both | calibration)
    lines["noise"], lines["reverse"] = flagged("NOISE_MEASUREMENT"), flagged("REVERSE")
    return lines


def parts(case: Case) -> list[str]:
    return list(raw_file(case.path).parts)


def patient(case: Case) -> str:
    return raw_file(case.path).patient


def read(case: Case) -> KSpace:
    return kspace_of(raw_file(case.path), case)

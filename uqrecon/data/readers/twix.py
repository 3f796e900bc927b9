"""Siemens twix: VB, VD, VE and XA. Of a file's measurements, the last is the scan; the others are adjustments."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.kspace import KSpace
from uqrecon.data.memo import remembered
from uqrecon.data.readers.lines import LINE, RawFile
from uqrecon.data.readers.raw_mri import kspace_of
from uqrecon.data.readers.twix_protocol import axes_of, check_sequence, is_dummy
from uqrecon.errors import InputError

NOT_IMAGE = (
    "RTFEEDBACK",
    "HPFEEDBACK",
    "REFPHASESTABSCAN",
    "PHASESTABSCAN",
    "PHASCOR",
    "NOISEADJSCAN",
    "RETRO_DUMMYSCAN",
    "MDH_VOP",
    "noname60",
)
COUNTERS = {"line": "Lin", "partition": "Par", "slice": "Sli", "average": "Ave", "segment": "Seg"}
COUNTERS |= {"contrast": "Eco", "phase": "Phs", "set": "Set", "repetition": "Rep"}
TRUNCATED = "is truncated: it ends in the middle of the scan. Copy it from the scanner again"


@dataclass(frozen=True)
class Readouts:
    """Since VD, a line has one header and a short one for each coil. In VB, each coil has the whole header."""

    path: Path
    line_header: int
    coil_header: int

    def length(self, coils: int, samples: int) -> int:
        return self.line_header + coils * (self.coil_header + 8 * samples)

    def __call__(self, lines: np.ndarray) -> Iterator[np.ndarray]:
        with self.path.open("rb", buffering=0) as file:
            for place, coils, samples in lines[["place", "coils", "samples"]].tolist():
                file.seek(place)
                values = np.frombuffer(file.read(self.length(coils, samples)), "<c8", offset=self.line_header)
                yield values.reshape(coils, -1)[:, self.coil_header // 8 :]


def measurements(file: BinaryIO) -> list[int]:
    """Where each measurement starts; none if this isn't a twix file."""
    start = file.read(10240).ljust(10240, b"\0")
    first, count = struct.unpack_from("<II", start)
    starts = [0]
    if first < 10000 and 1 <= count <= 64 and not re.match(rb"\w{4,}\0", start[8:]):
        starts = [struct.unpack_from("<Q", start, 16 + 152 * index)[0] for index in range(count)]
    file.seek(min(starts[0], 2**40) + 8)
    return starts if re.match(rb"(Config|Dicom|Meas|MeasYaps|Phoenix)\0", file.read(16)) else []


def is_stray(case: Case) -> bool:
    with case.path.open("rb") as file:
        return not measurements(file) and not case.path.name.startswith("meas")


@remembered(2)
def raw_file(path: Path) -> RawFile:
    with path.open("rb", buffering=0) as file:
        if not (starts := measurements(file)):
            raise InputError("isn't a Siemens twix file, or its start is damaged")
        readouts = Readouts(path, 192, 32) if starts[0] else Readouts(path, 0, 128)
        protocol = protocol_at(file, starts[-1])
        check_sequence(protocol)
        heads, places = heads_at(file, starts[-1], readouts)
        lines = lines_of(heads, places)
        image = heads[lines["image"]]
        for start in starts[-2::-1]:  # the noise is often measured with the coils' adjustment
            if lines["noise"].any():
                break
            earlier = lines_of(*heads_at(file, start, readouts))
            noise = earlier[earlier["noise"]]
            lines = np.concatenate([lines, noise])
    if is_dummy(protocol, image):
        lines["directions"] = 0
    separate = protocol["MeasYaps"].get("sPat", {}).get("ucRefScanMode") == 4
    identifier = str(protocol.get("Config", {}).get("PatientID", ""))
    return RawFile(lines, readouts, [axes_of(protocol, image)], identifier, separate)


def protocol_at(file: BinaryIO, start: int) -> dict[str, Any]:
    from twixtools.twixprot import parse_twix_hdr  # only now: it takes half a second to import

    size = file.seek(0, io.SEEK_END)
    if start + 8 > size:
        raise InputError(TRUNCATED)
    file.seek(start)
    length, buffers = struct.unpack("<II", file.read(8))
    if start + length > size:
        raise InputError(TRUNCATED)
    if length > 2**26 or buffers > 64 or re.search(rb"\[\d{6,}\]\S*\s*=", file.read(length)):
        raise InputError("its protocol is too large to be a scanner's; it may be damaged")
    file.seek(start)
    with contextlib.redirect_stdout(io.StringIO()):
        protocol = parse_twix_hdr(file)
    if "MeasYaps" not in protocol:
        raise InputError("has no protocol (MeasYaps); it may be damaged")
    return dict(protocol)


def heads_at(file: BinaryIO, start: int, readouts: Readouts) -> tuple[np.ndarray, list[int]]:
    """A measurement's line headers, and their places. twixtools' own walk reads every sample, and keeps the file."""
    from twixtools import mdh_def

    layout = np.dtype(mdh_def.Scan_header if readouts.line_header else mdh_def.VB17_header)
    mask_at = (layout.fields or {})["EvalInfoMask"][1]
    end, sync, last = (1 << mdh_def.mask_dict[name] for name in ("ACQEND", "SYNCDATA", "LASTSCANINMEAS"))
    size = file.seek(0, io.SEEK_END)
    file.seek(start)
    place, heads, places, flags = start + struct.unpack("<I", file.read(4))[0], bytearray(), [], 0
    while place + layout.itemsize <= size:
        file.seek(place)
        head = file.read(layout.itemsize)
        flags, samples, coils = struct.unpack_from("<QHH", head, mask_at)
        if flags & end:
            break
        length = struct.unpack_from("<I", head)[0] % 2**25 if flags & sync else readouts.length(coils, samples)
        if length < layout.itemsize or not (flags & sync or samples * coils):
            raise InputError(f"is damaged at byte {place:,}. Copy it from the scanner again")
        if not flags & sync:
            heads += head
            places.append(place)
            limits.check_range("the number of lines", len(places), 1, limits.LINES)
        place += length
    if not flags & end and not (flags & last and place <= size):
        raise InputError(TRUNCATED)
    return np.frombuffer(heads, layout), places


def lines_of(heads: np.ndarray, places: list[int]) -> np.ndarray:
    from scipy.spatial.transform import Rotation
    from twixtools import mdh_def

    def flagged(*names: str) -> np.ndarray:
        return np.asarray(heads["EvalInfoMask"] & np.uint64(sum(1 << mdh_def.mask_dict[name] for name in names)) != 0)

    lines = np.zeros(len(heads), LINE)
    lines["place"], lines["coils"], lines["samples"] = places, heads["UsedChannels"], heads["SamplesInScan"]
    lines["centre"] = heads["CenterCol"]
    lines["skip_before"], lines["skip_after"] = heads["CutOff"]["Pre"], heads["CutOff"]["Post"]
    for ours, theirs in COUNTERS.items():
        lines[ours] = heads["Counter"][theirs]
    both, calibration = flagged("PATREFANDIMASCAN"), flagged("PATREFSCAN")
    lines["image"] = ~flagged(*NOT_IMAGE) & (both | ~calibration)
    lines["reference"] = ~flagged(*NOT_IMAGE) & (both | calibration)
    image, counters = lines["image"], heads["Counter"]
    lines["block"][image] = blocks_of(counters[image])
    lines["noise"], lines["reverse"] = flagged("NOISEADJSCAN"), flagged("REFLECT")
    position = heads["SliceData"]["SlicePos"]
    coordinates = [position[name] for name in ("Sag", "Cor", "Tra")]
    lines["position"] = np.stack(coordinates, axis=1)
    quaternions = heads["SliceData"]["Quaternion"].astype(float)
    if (turned := np.abs(np.linalg.norm(quaternions, axis=1) - 1) < 0.01).any():
        # The columns are (phase, readout, slice). Siemens' images are the forward FFT of its k-space: hence the sign.
        columns = Rotation.from_quat(quaternions[turned][:, [1, 2, 3, 0]]).as_matrix()
        lines["directions"][turned] = -columns.transpose(0, 2, 1)[:, [1, 0, 2]]
    return lines


def blocks_of(counters: np.ndarray) -> np.ndarray | int:
    """A sequence may use the five free counters for anything. They divide scans only where lines would repeat."""
    free = counters[["Ida", "Idb", "Idc", "Idd", "Ide"]]
    if (free == free[:1]).all() or len(np.unique(counters[list(COUNTERS.values())])) > 0.7 * len(np.unique(counters)):
        return 0
    return np.unique(free, return_inverse=True)[1]


def parts(case: Case) -> list[str]:
    return list(raw_file(case.path).parts)


def patient(case: Case) -> str:
    return raw_file(case.path).patient


def read(case: Case) -> KSpace:
    return kspace_of(raw_file(case.path), case)

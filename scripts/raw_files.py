"""Writes twix and ISMRMRD files with the formats' own definitions, for the readers' tests and benchmark."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import h5py
import ismrmrd
import numpy as np
from scipy.spatial.transform import Rotation
from twixtools import hdr_def, mdh_def

COUNTERS = {  # (twix, ISMRMRD)
    "line": ("Lin", "kspace_encode_step_1"),
    "partition": ("Par", "kspace_encode_step_2"),
    "slice": ("Sli", "slice"),
    "average": ("Ave", "average"),
    "contrast": ("Eco", "contrast"),
    "repetition": ("Rep", "repetition"),
}
FLAGS = {
    "noise": ("NOISEADJSCAN", "NOISE_MEASUREMENT"),
    "reference": ("PATREFSCAN", "PARALLEL_CALIBRATION"),
    "both": ("PATREFANDIMASCAN", "PARALLEL_CALIBRATION_AND_IMAGING"),
    "reverse": ("REFLECT", "REVERSE"),
    "phase correction": ("PHASCOR", "PHASECORR_DATA"),
    "navigator": ("RTFEEDBACK", "NAVIGATION_DATA"),
    "feedback": ("HPFEEDBACK", "HPFEEDBACK_DATA"),
}
AXIAL = ((-1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@dataclass(frozen=True)
class Readout:
    """(coils, samples). `directions` are Siemens' readout, phase and slice gradients, in LPS."""

    samples: np.ndarray
    counters: dict[str, int] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    centre: int | None = None
    position: tuple[float, ...] = (0.0, 0.0, 0.0)
    directions: tuple[tuple[float, ...], ...] = AXIAL


@dataclass(frozen=True)
class Protocol:
    """Each is (readout, phase, partition). The readout is oversampled twofold, beyond `matrix` and `view`."""

    matrix: tuple[int, int, int]
    view: tuple[float, float, float]
    steps: tuple[int, int] | None = None
    centres: tuple[int, int] | None = None
    oversampling: float = 0.0
    radial: bool = False
    sequence: str = "gre"

    @property
    def encoded(self) -> tuple[int, ...]:
        return 2 * self.matrix[0], *(self.steps or self.matrix[1:])

    @property
    def middle(self) -> tuple[int, int]:
        return self.centres or (self.encoded[1] // 2, self.encoded[2] // 2)


def write_ismrmrd(path: Path, protocol: Protocol, readouts: Iterable[Readout], vendor: str = "SIEMENS") -> Path:
    def space(name: str, matrix: Iterable[float], view: Iterable[float]) -> str:
        sides = ["".join(f"<{a}>{n}</{a}>" for a, n in zip("xyz", sizes, strict=True)) for sizes in (matrix, view)]
        return f"<{name}><matrixSize>{sides[0]}</matrixSize><fieldOfView_mm>{sides[1]}</fieldOfView_mm></{name}>"

    def record(readout: Readout) -> tuple[np.ndarray, ...]:
        one = ismrmrd.Acquisition.from_array(readout.samples.astype(np.complex64))
        one.center_sample = readout.centre or one.number_of_samples // 2
        one.position[:] = readout.position
        one.read_dir[:], one.phase_dir[:], one.slice_dir[:] = readout.directions
        for name, value in readout.counters.items():
            setattr(one.idx, COUNTERS[name][1], value)
        for name in readout.flags:
            one.set_flag(getattr(ismrmrd, f"ACQ_IS_{FLAGS[name][1]}"))
        head = np.frombuffer(one.getHead(), ismrmrd.hdf5.acquisition_header_dtype)[0]
        return head, np.zeros(0, np.float32), one.data.view(np.float32).ravel()

    steps = "".join(
        f"<kspace_encoding_step_{k}><center>{centre}</center></kspace_encoding_step_{k}>"
        for k, centre in enumerate(protocol.middle, 1)
    )
    header = (
        '<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><subjectInformation>'
        "<patientName>SECRET name</patientName><patientID>SECRET id</patientID></subjectInformation>"
        f"<acquisitionSystemInformation><systemVendor>{vendor}</systemVendor></acquisitionSystemInformation><encoding>"
        + space("encodedSpace", protocol.encoded, np.multiply(protocol.view, (2, 1 + protocol.oversampling, 1)))
        + space("reconSpace", protocol.matrix, protocol.view)
        + f"<encodingLimits>{steps}</encodingLimits>"
        f"<trajectory>{'radial' if protocol.radial else 'cartesian'}</trajectory></encoding></ismrmrdHeader>"
    )
    with ismrmrd.Dataset(path, mode="w") as dataset:
        dataset.write_xml_header(header)
    with h5py.File(path, "r+") as file:  # as the library lays it out, but many lines at a time
        data = file.create_dataset("dataset/data", (0,), ismrmrd.hdf5.acquisition_dtype, maxshape=(None,))
        records = map(record, readouts)
        while some := list(islice(records, 256)):
            data.resize(len(data) + len(some), 0)
            data[-len(some) :] = np.array(some, data.dtype)
    return path


def write_twix(path: Path, protocol: Protocol, *measurements: Iterable[Readout], vb: bool = False) -> Path:
    raid = np.zeros((), hdr_def.MultiRaidFileHeader)
    raid["hdr"]["count_"] = len(measurements)
    with path.open("wb") as file:
        file.seek(0 if vb else 10240)
        for entry, readouts in zip(raid["entry"], measurements, strict=False):
            entry["off_"], entry["patName_"] = file.tell(), b"SECRET name"
            file.write(twix_protocol(protocol))
            write_readouts(file, protocol, readouts, vb)
            entry["len_"] = file.tell() - entry["off_"]
        file.seek(0)
        file.write(b"" if vb else raid.tobytes())
    return path


def twix_protocol(protocol: Protocol) -> bytes:
    settings = {
        "tSequenceFileName": f'"%SiemensSeq%\\{protocol.sequence}"',
        "sKSpace.lBaseResolution": protocol.matrix[0],
        "sKSpace.lPhaseEncodingLines": protocol.encoded[1],
        "sKSpace.dPhaseResolution": protocol.encoded[1] / protocol.matrix[1] / (1 + protocol.oversampling),
        "sKSpace.lPartitions": protocol.encoded[2],
        "sKSpace.lImagesPerSlab": protocol.matrix[2],
        "sKSpace.ucTrajectory": 2 if protocol.radial else 1,
        "sSliceArray.asSlice[0].dReadoutFOV": protocol.view[0],
        "sSliceArray.asSlice[0].dPhaseFOV": protocol.view[1],
        "sSliceArray.asSlice[0].dThickness": protocol.view[2],
    }
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    buffers = {
        b"Config": b'<ParamString."PatientID"> { "SECRET id" }',
        b"MeasYaps": f"### ASCCONV BEGIN ###\n{lines}\n### ASCCONV END ###".encode(),
    }
    content = b"".join(name + b"\0" + struct.pack("<I", len(text)) + text for name, text in buffers.items())
    return struct.pack("<II", 2**14, len(buffers)) + content.ljust(2**14 - 8, b"\0")


def write_readouts(file: BinaryIO, protocol: Protocol, readouts: Iterable[Readout], vb: bool) -> None:
    kind = mdh_def.VB17_header if vb else mdh_def.Scan_header

    def write_empty(flag: str) -> None:
        head = kind(FlagsAndDMALength=512)
        mdh_def.add_flag(head, flag)
        file.write(bytes(head).ljust(512, b"\0"))

    for readout in readouts:
        coils, samples = readout.samples.shape
        head = kind(UsedChannels=coils, SamplesInScan=samples, CenterCol=readout.centre or samples // 2)
        head.CenterLin, head.CenterPar = protocol.middle
        head.SliceData.SlicePos = mdh_def.SlicePos(*readout.position)
        turn = Rotation.from_matrix(np.array(readout.directions)[[1, 0, 2]].T)
        head.SliceData.Quaternion[:] = np.roll(turn.as_quat(), 1)
        for name, value in readout.counters.items():
            setattr(head.Counter, COUNTERS[name][0], value)
        for name in readout.flags:
            mdh_def.add_flag(head, FLAGS[name][0])
        file.write(b"" if vb else bytes(head))
        for values in readout.samples.astype(np.complex64):
            file.write(bytes(head if vb else mdh_def.Channel_header()) + values.tobytes())
    if not vb:
        write_empty("SYNCDATA")
    write_empty("ACQEND")

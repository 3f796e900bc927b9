"""What a twix file's protocol says of the sequence and its field of view."""

from typing import Any

import numpy as np

from uqrecon.data.readers.encoding import Axis
from uqrecon.data.readers.raw_mri import refuse_sequence

TRAJECTORIES = {2: "radial", 4: "spiral", 8: "BLADE"}


def check_sequence(protocol: dict[str, Any]) -> None:
    settings = protocol["MeasYaps"]
    if (trajectory := settings.get("sKSpace", {}).get("ucTrajectory", 1)) != 1:
        raise refuse_sequence(f"a non-Cartesian ({TRAJECTORIES.get(trajectory, 'other')})")
    if settings.get("sSliceAcceleration", {}).get("lMultiBandFactor", 1) > 1:
        raise refuse_sequence("a simultaneous multi-slice")
    if (protocol.get("Meas", {}).get("alRegridMode") or [1])[0] > 1:  # sampled on the gradient's ramps
        raise refuse_sequence("an echo-planar (EPI)")


def is_dummy(protocol: dict[str, Any], heads: np.ndarray) -> bool:
    """A Pulseq sequence sets its own gradients, so the protocol's matrix, field and directions aren't the scan's."""
    return "pulseq" in str(protocol["MeasYaps"].get("tSequenceFileName")).lower() or not heads["CenterLin"].any()


def axes_of(protocol: dict[str, Any], heads: np.ndarray) -> tuple[Axis, ...]:
    """(readout, phase, partition), given the headers of the image lines."""
    line, partition = (int(heads[name].max(initial=0)) for name in ("CenterLin", "CenterPar"))
    if is_dummy(protocol, heads):
        return Axis(0), Axis(0, centre=line), Axis(0, centre=partition)
    kspace = protocol.get("Phoenix", {}).get("sKSpace", {}) | protocol["MeasYaps"]["sKSpace"]
    slab = protocol["MeasYaps"]["sSliceArray"]["asSlice"][0]
    base, length, width = kspace["lBaseResolution"], slab["dReadoutFOV"], slab["dPhaseFOV"]
    factor = protocol.get("Meas", {}).get("flReadoutOSFactor") or 2
    readout = Axis(round(base * factor), length * factor, base, length)

    def stepped(name: str, size: int, pixels: int, field: float, centre: int) -> Axis:
        """The matrix counts the oversampling, which not every protocol states."""
        ratio = size / (pixels * kspace.get(f"d{name}Resolution", 1))
        extra = kspace.get(f"d{name}OversamplingForDialog", ratio - 1 if ratio > 1.04 else 0)
        return Axis(size, field * (1 + extra), pixels, field, centre)

    phase = stepped("Phase", kspace["lPhaseEncodingLines"], round(base * width / length), width, line)
    if not heads["Counter"]["Par"].any():
        return readout, phase, Axis(1, slab["dThickness"])
    depth = kspace.get("lImagesPerSlab", kspace["lPartitions"])
    return readout, phase, stepped("Slice", kspace["lPartitions"], depth, slab["dThickness"], partition)

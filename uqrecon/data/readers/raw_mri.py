"""One scan of a twix or ISMRMRD file as a `KSpace`: its grid, its masks and its place in the patient."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqrecon import limits
from uqrecon.data.case import Case
from uqrecon.data.grid import LPS
from uqrecon.data.keys import numbers
from uqrecon.data.kspace import KSpace
from uqrecon.data.readers.encoding import Axis, Frame, Padded, pad
from uqrecon.data.readers.lines import RawFile, grouped, in_space_order, steps_of, whitener, with_reference
from uqrecon.data.readers.sorting import SortedLines, Span, kept_samples
from uqrecon.data.sidecar import given_keys
from uqrecon.errors import InputError

INSTEAD = "Reconstruct it with another tool, and give uqrecon the image, or its Cartesian k-space as an array"
OWN_KEYS = ("pixel_spacing", "slice_spacing", "recon_size", "affine")
REFERENCE_LINES = 48


def refuse_sequence(kind: str) -> InputError:
    return InputError(f"is {kind} scan; only Cartesian lines of one slice or slab at a time can be used. {INSTEAD}")


def kspace_of(raw: RawFile, case: Case) -> KSpace:
    given = given_keys(case.path, case.options)
    if unused := [key for key in given if key not in OWN_KEYS]:
        names = ", ".join(f"'{key.removesuffix('_degrees')}'" for key in unused)
        raise InputError(f"is raw MRI data, which has no use for {names}; it takes {', '.join(OWN_KEYS)}")
    part = raw.parts[case.part] if case.part else next(iter(raw.parts.values()))
    lines, reference = with_reference(raw, part)
    check_lines(lines)
    axes = raw.encodings[lines["encoding"][0]]
    lines = with_true_echo(raw, lines)
    firsts = lines[[members[0] for members in grouped(np.arange(len(lines)), [lines["slice"]])]]
    firsts = firsts[in_space_order(firsts)]
    volume, frames = sorted_lines(raw, lines, axes, firsts)
    if not axes[0].size:
        check_cartesian(volume)

    rows = 2 if volume.through == 0 else 0
    plane = frames[rows].samples, frames[1].samples
    keys: dict[str, Any] = {"recon_size": (frames[rows].pixels, frames[1].pixels)} | masks_of(volume, plane)
    if len(reference) and not keys["mask"][keys["acquired"]].all():
        keys |= reference_of(volume, with_true_echo(raw, reference))
    if frames[rows].spacing and frames[1].spacing:
        keys["pixel_spacing"] = frames[rows].spacing, frames[1].spacing
    if frames[2 - rows].spacing:
        keys["slice_spacing"] = frames[2 - rows].spacing
    keys |= given
    if "pixel_spacing" in keys and "affine" not in keys and abs(np.linalg.det(firsts["directions"][0])) > 0.5:
        keys["affine"] = affine_of(firsts, frames, rows, keys)
    return KSpace(Padded(volume, plane), "slice,coil,readout,phase", **keys)


def check_lines(lines: np.ndarray) -> None:
    if lines["reverse"].any() and not lines["reverse"].all():
        raise refuse_sequence("an echo-planar (EPI)")
    if np.ptp(lines["coils"]):
        raise InputError("its lines differ in their number of coils; it may be damaged")
    keys = [lines["slice"], steps_of(lines), lines["average"], lines["segment"]]
    if not np.ptp(lines["line"]) or len(grouped(np.arange(len(lines)), keys)) < 0.7 * len(lines):
        raise InputError(
            "its lines aren't numbered, or repeat without a counter that tells them apart. "
            "Sort them yourself, and give the k-space as an array"
        )


def check_cartesian(volume: SortedLines) -> None:
    """Where the header is a dummy, only the data can tell: every radial or spiral readout crosses the centre."""
    block = np.abs(volume.block(volume.slices[0])).sum(1).transpose(0, 2, 1)[volume.measured()]
    peaks = block.max(1)
    if np.quantile(peaks, 0.1) > 0.5 * peaks.max() and np.median(peaks) > 8 * np.median(block):
        raise refuse_sequence("a radial, spiral or other non-Cartesian")


def with_true_echo(raw: RawFile, lines: np.ndarray) -> np.ndarray:
    """Writers differ on which end of a reversed line its echo is counted from, so look at where it is."""
    centre, samples = int(lines["centre"][0]), int(lines["samples"][0])
    if not lines["reverse"][0] or not centre or abs(2 * centre - samples) <= 2:
        return lines
    as_long = lines[lines["samples"] == samples]
    power = sum((np.abs(values) ** 2).sum(0) for values in raw.samples(as_long[:2048]))
    peak = int(np.argmax(power))
    if abs(peak - centre) < abs(samples - 1 - peak - centre):
        lines = lines.copy()
        lines["centre"] = lines["samples"] - 1 - lines["centre"]
    return lines


def sorted_lines(
    raw: RawFile, lines: np.ndarray, axes: tuple[Axis, ...], firsts: np.ndarray
) -> tuple[SortedLines, list[Frame]]:
    """A 3D scan is cut along its partitions if all were measured alike, and otherwise along its readout."""
    readout = Span.of_readout(lines, axes[0].size)
    spans = readout, Span.of_steps(lines["line"], axes[1]), Span.of_steps(lines["partition"], axes[2])
    if np.prod([float(span.size) for span in spans]) * len(firsts) > 256 * float(lines["samples"].sum()):
        raise InputError("its lines fill next to none of the matrix in its header; it may be truncated or damaged")
    frames = [axis.frame(span.size) for axis, span in zip(axes, spans, strict=True)]
    volume = SortedLines(raw.samples, lines, spans, tuple(firsts["slice"].tolist()), whitener(raw, lines["coils"][0]))
    if spans[2].size == 1:
        return volume, [*frames[:2], Frame(1, 1, axes[2].recon_field or axes[2].field)]
    measured = volume.measured()[spans[2].encoded]
    through = 2 if (measured == measured[0]).all() else 0
    if through == 0 and (not measured_samples(volume)[readout.encoded].all() or spans[2].size < limits.SMALLEST_SIDE):
        raise InputError(
            "is a 3D scan that can't be cut into 2D problems: that needs every partition, or else a full readout "
            f"and at least {limits.SMALLEST_SIDE} partitions. {INSTEAD}"
        )
    cut = frames[through]
    return replace(volume, through=through, kept=range(cut.start, cut.start + cut.pixels), padded=cut.samples), frames


def measured_samples(volume: SortedLines) -> np.ndarray:
    first, stop = kept_samples(volume.lines)
    offsets = np.arange(volume.spans[0].size) - volume.spans[0].shift
    return np.asarray((offsets >= first.max()) & (offsets < stop.min()))


def masks_of(volume: SortedLines, plane: tuple[int, int]) -> dict[str, np.ndarray]:
    readout, phase, partition = volume.spans
    if volume.through == 0:
        mask, acquired = volume.measured(), np.outer(partition.chosen(), phase.chosen())
    else:
        mask = np.outer(measured_samples(volume), volume.measured().any(0))
        acquired = np.outer(readout.chosen(), phase.chosen())
    masks = {"mask": pad(mask, plane), "acquired": pad(acquired | mask, plane)}
    whole_lines = all((mask == mask[0]).all() for mask in masks.values())
    return {name: mask[0] if whole_lines else mask for name, mask in masks.items()}


def reference_of(volume: SortedLines, lines: np.ndarray) -> dict[str, SortedLines]:
    """The middle of the reference lines. A separate scan may number its lines from its own first."""
    if set(volume.slices) - set(lines["slice"].tolist()):
        return {}
    lines, reach = lines.copy(), volume.spans[0].size // 2
    first_samples, stops = kept_samples(lines)
    lines["skip_before"] += np.maximum(-reach - first_samples, 0)
    lines["skip_after"] += np.maximum(stops - reach, 0)
    size = 2 * min(reach, max(-int(first_samples.min()), int(stops.max())))
    spans = [Span(size, size // 2, slice(0, size))]
    for name, span in zip(("line", "partition"), volume.spans[1:], strict=True):
        first, last, centre = int(lines[name].min()), int(lines[name].max()), span.size // 2 - span.shift
        if not first + (last - first) // 4 <= centre <= last - (last - first) // 4:
            centre = (first + last + 1) // 2
        size = span.size if name == "partition" and volume.through == 2 else min(span.size, REFERENCE_LINES)
        spans.append(Span(size, size // 2 - centre, slice(0, size)))
        lines = lines[(lines[name] + spans[-1].shift >= 0) & (lines[name] + spans[-1].shift < size)]
    return {"reference": replace(volume, lines=lines, spans=tuple(spans))}


def affine_of(firsts: np.ndarray, frames: list[Frame], rows: int, keys: dict[str, Any]) -> np.ndarray:
    """RAS, for axes (phase, rows, slice). A line's position is that of the middle of its slice or slab."""
    spacing = numbers("pixel_spacing", keys["pixel_spacing"]).ravel()
    size = numbers("recon_size", keys["recon_size"]).ravel().astype(int)
    directions, gap = firsts["directions"][0].astype(float), numbers("slice_spacing", keys.get("slice_spacing", 1.0))
    steps = np.stack([directions[1] * spacing[-1], directions[rows] * spacing[0], directions[2 - rows] * gap], axis=1)
    across = (firsts["position"][-1].astype(float) - firsts["position"][0]) / max(len(firsts) - 1, 1)
    if abs(across @ directions[2]) > 1e-3:
        steps[:, 2] = across
    kept = [replace(frames[1], pixels=size[-1]), replace(frames[rows], pixels=size[0]), frames[2 - rows]]
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = steps, firsts["position"][0] - steps @ [frame.middle for frame in kept]
    return np.asarray(LPS @ affine)

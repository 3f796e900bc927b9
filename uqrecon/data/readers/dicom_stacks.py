"""Sorts DICOM frames into volumes, and works out where a volume lies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from uqrecon.data.grid import LPS, Grid
from uqrecon.data.readers.dicom_frames import LABELS, Frame
from uqrecon.errors import InputError

SAME_DIRECTION = 0.005  # the largest difference in a direction cosine


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def stacks_of(frames: list[Frame]) -> list[list[Frame]]:
    """The volumes among one series' frames, in order of their first frames. Beside magnitudes, other parts go."""
    frames = [frame for frame in frames if frame.component == "magnitude"] or frames
    stacks = [
        stack
        for alike in grouped(frames, lambda frame: (frame.shape, frame.component))
        for parallel in by_orientation(alike)
        for stack in without_repeats(parallel)
    ]
    order = {frame: number for number, frame in enumerate(frames)}
    return sorted(stacks, key=lambda stack: order[stack[0]])


def by_orientation(frames: list[Frame]) -> list[list[Frame]]:
    """By distance, as rounding would part two nearly equal cosines on either side of a step."""
    groups: list[list[Frame]] = []
    for frame in frames:
        for group in groups:
            if np.abs(group[0].orientation - frame.orientation).max() <= SAME_DIRECTION:
                group.append(frame)
                break
        else:
            groups.append([frame])
    return groups


def without_repeats(frames: list[Frame]) -> list[list[Frame]]:
    """Where several images share a place, part them by echo, time or acquisition. What can't be parted stays whole."""
    repeats = Counter(frame.place for frame in frames)
    most = max(repeats.values())
    if most == 1:
        return [frames]
    for keyword in LABELS:
        groups = by_label(frames, keyword)
        places_of_groups = sum(len({frame.place for frame in group}) for group in groups)
        # More groups than repeats means a label that changes from slice to slice.
        if len(groups) <= most and places_of_groups > len(repeats):
            return [stack for group in groups for stack in without_repeats(group)]
    if min(repeats.values()) == most and (turns := by_turn(frames)):
        return turns
    runs = by_label(frames, "AcquisitionNumber")  # runs along the body that overlap at their ends
    return runs if all(len({frame.place for frame in run}) == len(run) for run in runs) else [frames]


def by_label(frames: list[Frame], keyword: str) -> list[list[Frame]]:
    return grouped(frames, lambda frame: frame.labels[keyword])


def by_turn(frames: list[Frame]) -> list[list[Frame]]:
    """Each place's first image, each place's second, and so on. Nothing, if the headers give them no order."""
    turns: dict[Frame, int] = {}
    for images in grouped(frames, lambda frame: frame.place):
        times = {frame: (*frame.time, frame.index) for frame in images}
        if len(set(times.values())) < len(images):
            return []
        turns |= {frame: turn for turn, frame in enumerate(sorted(images, key=times.__getitem__))}
    return grouped(frames, turns.__getitem__)


def in_order(frames: list[Frame]) -> list[Frame]:
    normal = frames[0].normal
    return sorted(frames, key=lambda frame: float(frame.position @ normal))


def grid_of(frames: list[Frame]) -> Grid:
    """For frames in order. Axes are (column, row, slice), and a gantry tilt becomes the affine's shear."""
    first = frames[0]
    if not np.allclose([frame.spacing for frame in frames], first.spacing, rtol=1e-3):
        raise InputError("its slices differ in PixelSpacing, so they aren't one volume")
    across, down = first.orientation
    affine = np.eye(4)
    affine[:3] = np.stack([across * first.spacing[1], down * first.spacing[0], step_of(frames), first.position], 1)
    return Grid.of((first.shape[1], first.shape[0], len(frames)), LPS @ affine)


def step_of(frames: list[Frame]) -> np.ndarray:
    """From one slice to the next, in millimetres."""
    normal, gaps = frames[0].normal / np.linalg.norm(frames[0].normal), len(frames) - 1
    if not gaps:
        return np.asarray(normal * frames[0].thickness)
    positions = np.array([frame.position for frame in frames])
    offsets = positions - positions[0]
    rounding = 0.1001 if np.allclose(offsets, offsets.round(1), rtol=0, atol=1e-4) else 0.01
    step = (positions[-1] - positions[0]) / gaps
    check_gaps(frames, positions, step, rounding)
    upright = normal * (step @ normal)
    is_tilted = np.abs(step - upright).max() * gaps > 1.5 * rounding
    return np.asarray(step if is_tilted else upright)


def check_gaps(frames: list[Frame], positions: np.ndarray, step: np.ndarray, rounding: float) -> None:
    gaps, length = np.linalg.norm(np.diff(positions, axis=0), axis=1), np.linalg.norm(step)
    if gaps.min() < 1e-3:
        raise InputError(
            f"{pair_at(frames, int(gaps.argmin()))} lie in the same place, and the series doesn't part into whole "
            "echoes, phases or acquisitions. Give each volume its own folder"
        )
    drift = np.abs(positions - positions[0] - np.arange(len(positions))[:, None] * step).max()
    if drift > max(0.05 * length + 0.01, rounding) or gaps.max() > 1.6 * gaps.min():
        worst = int(np.abs(gaps - np.median(gaps)).argmax())
        raise InputError(
            f"has uneven slice gaps: {gaps[worst]:.3g} mm between {pair_at(frames, worst)}, where the usual gap is "
            f"{np.median(gaps):.3g} mm. Add the missing slices, or give each even run its own folder"
        )


def pair_at(frames: list[Frame], index: int) -> str:
    one, other = frames[index : index + 2]
    if one.path == other.path:
        return f"frames {one.index + 1} and {other.index + 1}"
    return f"{one.path.name} and {other.path.name}"

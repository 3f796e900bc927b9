"""The largest inputs and settings that are accepted. Headers are checked before anything is allocated."""

from uqrecon.errors import InputError

SMALLEST_SIDE = 16
SIDE = 2048
SLICES = 20_000
VOXELS = 2**31
VIEWS = 8192
DETECTORS = 8192
COILS = 128
LINES = 2**23  # readouts in one raw MRI file
PARTS = 10_000  # scans in one file


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} is {value:g}; it must be from {low:g} to {high:g}")


def check_volume(slices: int, height: int, width: int) -> None:
    check_range("the slice height", height, SMALLEST_SIDE, SIDE)
    check_range("the slice width", width, SMALLEST_SIDE, SIDE)
    check_range("the number of slices", slices, 1, SLICES)
    check_range("the number of voxels", slices * height * width, 1, VOXELS)

"""Which samples of k-space were measured, which are zero padding, and where the echo is, all from the data."""

from dataclasses import dataclass

import numpy as np

from uqrecon.errors import InputError

NEARLY_ZERO = 3e-6  # of the root mean square: what rounding leaves of a zero that went through an FFT
LOPSIDED = 0.05  # padding whose sides differ by more than this share of the axis is partial Fourier


@dataclass(frozen=True)
class Pattern:
    """
    Attributes:
        shift: The roll, along (readout, phase), that brings the echo to the middle. The rest are after it.
        mask: (readout, phase): the measured samples.
        rows, lines: The readout samples and the phase lines that the image is made of. The rest is zero padding.
    """

    shift: tuple[int, int]
    mask: np.ndarray
    rows: np.ndarray
    lines: np.ndarray

    @property
    def T(self) -> Pattern:
        return Pattern(self.shift[::-1], self.mask.T, self.lines, self.rows)

    @property
    def whole_lines(self) -> bool:
        """Whether every line is either measured in full or not at all."""
        inside = self.mask[self.rows]
        return bool((inside == inside[0]).all())

    @property
    def complete(self) -> bool:
        return bool(self.mask[np.ix_(self.rows, self.lines)].all())

    @property
    def centre_lines(self) -> int:
        """The length of the unbroken run of lines at the middle of k-space."""
        middle_row = self.mask[len(self.rows) // 2]
        return max(sum(run(middle_row, at)) for at in (len(self.lines) // 2 - 1, len(self.lines) // 2))


def amplitude(kspace: np.ndarray) -> np.ndarray:
    """(coils, readout, phase) to the root sum of squares over coils."""
    magnitudes = np.abs(kspace)
    magnitudes /= magnitudes.max() or 1
    return np.asarray(np.sqrt(np.einsum("cij,cij->ij", magnitudes, magnitudes)))


def filled(amplitudes: np.ndarray) -> np.ndarray:
    """The samples that hold data. A few zeros within measured lines are chance, as in data stored as integers."""
    if not amplitudes.any():
        return np.ones(amplitudes.shape, dtype=bool)
    samples = amplitudes > NEARLY_ZERO * np.sqrt(np.mean(amplitudes**2))
    crossings = np.outer(samples.any(1), samples.any(0))
    return crossings if samples.sum() > 0.9 * crossings.sum() else samples


def fitted(name: str, given: np.ndarray, holds_data: np.ndarray, phase_first: bool) -> np.ndarray:
    """A given mask as (readout, phase). Where its shape fits in two ways, the data's zeros decide."""
    readout, phase = holds_data.shape
    if given.size in (phase, readout) and max(given.shape) == given.size:
        blocks = [given.reshape(1, 1, -1), given.reshape(1, -1, 1)]
    else:
        planes = np.atleast_2d(given).reshape(-1, *np.atleast_2d(given).shape[-2:])
        blocks = [planes.swapaxes(1, 2), planes] if phase_first else [planes, planes.swapaxes(1, 2)]
        blocks.append(planes.reshape(-1, 1, planes.shape[-1]))
    fitting = [
        np.broadcast_to(block[0], holds_data.shape)
        for block in blocks
        if block.shape[1:] in ((readout, phase), (1, phase), (readout, 1)) and (block == block[0]).all()
    ]
    if not fitting:
        raise InputError(
            f"its '{name}' is {given.shape}; it must be ({phase},) or ({readout}, {phase}), the same for every slice"
        )
    return min(fitting, key=lambda mask: (mask & ~holds_data).sum())


def find_pattern(amplitudes: np.ndarray, mask: np.ndarray, acquired: np.ndarray | None) -> Pattern:
    """`mask` is what was measured, and `acquired` what the scanner could have, if that is known."""
    masked = amplitudes * mask
    shift = echo_shift(masked.sum(1), 3), echo_shift(masked.sum(0), max(3, mask.shape[1] // 32))
    mask = np.roll(mask, shift, (0, 1))
    rows, lines = band(mask.max(1)), band(mask.max(0))
    if acquired is not None and not mask.max(0)[lines].all():
        lines = band(np.roll(acquired.max(0), shift[1]))
    return Pattern(shift, mask, rows, lines)


def run(measured: np.ndarray, at: int) -> tuple[int, int]:
    """How many measured places follow one another before a place, and from it on, round the axis."""
    if measured.all():
        return len(measured) // 2, (len(measured) + 1) // 2
    onwards = np.roll(measured, -at)
    return (int(onwards[::-1].argmin()), int(onwards.argmin())) if measured[at] else (0, 0)


def echo_shift(profile: np.ndarray, slack: int) -> int:
    """The roll that brings a profile's peak to the middle, which leaves the magnitude image as it is.

    It is 0 for a peak within `slack` of the middle, and where it would break up the centre lines.
    """
    middle, peak, measured = len(profile) // 2, int(profile.argmax()), profile > 0
    if abs(peak - middle) <= slack or not measured.any() or profile[peak] < 1.5 * np.median(profile[measured]):
        return 0
    return middle - peak if min(run(measured, peak)) >= min(*run(measured, middle), 6) else 0


def band(measured: np.ndarray) -> np.ndarray:
    """The part of a centred axis that isn't zero padding.

    Padding is a gap at the ends that is far longer than any other, and about even on the two sides. What is missing
    on one side only is partial Fourier, which belongs to the image.
    """
    length, places = len(measured), np.flatnonzero(measured)
    gaps = np.diff(places, append=places[0] + length) - 1
    longest = int(gaps.argmax())
    others = np.delete(gaps, longest)
    others = others[others > 0]
    last, first = places[longest], places[(longest + 1) % len(places)]
    before, after = (length // 2 - first) % length, (last - length // 2) % length
    if before + after >= length or could_be_chance(int(gaps[longest]), others):
        return np.ones(length, dtype=bool)
    if len(others) or abs(before - after - 1) > max(2, LOPSIDED * length):
        before = max(before, after + 1)
        after = max(after, before - 1)
    return np.asarray((np.arange(length) - length // 2 + before) % length <= before + after)


def could_be_chance(gap: int, others: np.ndarray) -> bool:
    """Whether the mask that left the other gaps could have left this one too."""
    if not len(others):
        return False
    regular = len(others) > 3 and others.max() <= np.median(others) + 1
    # A random mask's gaps are geometric, so one of 7 times their mean has a chance of about 1 in 1,000.
    return bool(gap <= max(2 * others.max() + 2, 0 if regular else 7 * others.mean()))

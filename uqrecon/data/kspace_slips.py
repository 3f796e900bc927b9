"""Signs that an array isn't the k-space that it is taken for."""

import numpy as np
import scipy.fft

from uqrecon.data.keys import Arranged
from uqrecon.errors import InputError
from uqrecon.physics.measurement import centre_crop

AXIS_ADVICE = 'k-space is (slices, [coils,] readout, phase); name any other order, as in axes="readout,phase,coil"'


def width(energy: np.ndarray) -> float:
    """Over how many places a profile's energy is spread."""
    return float(energy.sum() ** 2 / (energy**2).sum())


def refuse_other_layouts(kspace: np.ndarray, axes_are_given: bool) -> None:
    """Along an axis of k-space, energy gathers at the echo. Along coils or slices, or in an image, it is spread out.

    Args:
        kspace: (coils, readout, phase), not all zero.
    """
    few = kspace[:: -(-len(kspace) // 4)].astype(np.complex128)
    if not few.any():
        return
    energy, transformed = np.abs(few) ** 2, np.abs(scipy.fft.fft2(few)) ** 2
    profiles = energy.sum((0, 2)), energy.sum((0, 1))
    spread = [width(profile) / np.count_nonzero(profile) for profile in profiles]
    if not axes_are_given and max(spread) > 0.45 and min(spread) < 0.1 and min(kspace.shape[1:]) <= 64:
        axis = ("readout", "phase")[int(np.argmax(spread))]
        raise InputError(f"it has no echo along what is taken for its {axis} axis; {AXIS_ADVICE}")
    sharper = width(profiles[0]) > 4 * width(transformed.sum((0, 2)))
    if sharper and width(profiles[1]) > 4 * width(transformed.sum((0, 1))) and min(spread) < 0.95:
        raise InputError("it holds complex images, not k-space; give their centred Fourier transform, or the magnitude")


def blurred_images(kspace: np.ndarray, rows: int, lines: int) -> np.ndarray:
    """Images from the middle of centred k-space only, where no line is likely to be missing."""
    middle = centre_crop(kspace, np.minimum((rows, lines), kspace.shape[-2:]).tolist()).astype(np.complex128)
    window = np.outer(*(np.hanning(side + 2)[1:-1] for side in middle.shape[-2:]))
    return np.asarray(scipy.fft.fftshift(scipy.fft.ifft2(middle * window, (2 * rows, 2 * lines)), (-2, -1)))


def split_axes(kspace: np.ndarray) -> list[bool]:
    """For readout and phase: whether the object lies at both edges, with air between, as after a missed `fftshift`."""
    image = np.linalg.norm(blurred_images(kspace, 32, 32), axis=0)
    profiles = image.mean(1), image.mean(0)
    return [bool(profile[31:34].mean() < 0.35 * min(profile[:3].mean(), profile[-3:].mean())) for profile in profiles]


def refuse_coils_as_slices(stack: Arranged) -> None:
    """Coils see the same detail under different shading. Slices that share their detail share their shading too."""
    chosen = np.unique(np.linspace(0, len(stack) - 1, 6).round().astype(int))
    kspace = np.concatenate([stack[int(index)] for index in chosen])
    if not np.isfinite(kspace).all() or not kspace.any((1, 2)).all():
        return
    fine_rows = np.abs(np.arange(kspace.shape[1]) - kspace.shape[1] // 2) > min(10, kspace.shape[1] // 4)
    smooth, detail = (blurred_images(part, 64, 16) for part in (kspace, kspace * fine_rows[:, None]))
    patches = detail[:, 4:-4].reshape(len(kspace), 15, 8, 8, 4).transpose(1, 3, 0, 2, 4).reshape(120, len(kspace), -1)
    products = np.abs(patches @ patches.conj().swapaxes(1, 2))
    norms = np.linalg.norm(patches, axis=2)
    pairs = np.triu_indices(len(kspace), 1)
    same_detail = (products.sum(0) / np.maximum(norms.T @ norms, 1e-300))[pairs]
    shading = np.abs(smooth).reshape(len(kspace), -1)
    shading /= np.linalg.norm(shading, axis=1, keepdims=True)
    if np.median(same_detail) > 0.66 and np.median((shading @ shading.T)[pairs]) < 0.88:
        raise InputError(
            f"its {len(stack)} slices show one object under different shading, as coils do; "
            'give axes="coil,readout,phase", or axes="slice,readout,phase" if they are slices'
        )

"""Scores a model beside tuned BART and zero-filling on real, fully sampled k-space, which it thins.

python -m scripts.real_mri RAW_MRI_DIR [--checkpoint FILE] [--cache DIR] [--pictures DIR]

The truth is the root sum of squares of all lines. BART's settings are tuned on each scan's own truth, which favours it.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import h5py
import numpy as np
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import uqrecon
from scripts import bart
from uqrecon.data.kspace import KSpace
from uqrecon.modalities.mri_physics import coil_images
from uqrecon.modalities.phantoms import brain_phantom
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.coils import coil_maps, smooth_phase
from uqrecon.physics.fourier import centred_fft, centred_ifft
from uqrecon.physics.masks import line_mask, middle

TUNE = ("GRE brain, 16 coils", "GRE brain, coil 0", "GRE brain, coil 8", "prescan", "low-field patient1")


def kspace_of(images: np.ndarray) -> np.ndarray:
    return centred_fft(torch.tensor(images, dtype=torch.complex64)).numpy()


def magnitude(kspace: np.ndarray) -> np.ndarray:
    return np.linalg.norm(centred_ifft(torch.tensor(kspace)), axis=0)


def middle_slice(path: Path, axes: str | None = None) -> np.ndarray:
    """(coils, readout, phase), without the readout's oversampling."""
    scan = uqrecon.read(path, axes=axes)
    assert isinstance(scan, KSpace)
    kspace = scan.read(scan.load(truth=True), scan.slices // 2)["kspace"]
    return centred_fft(coil_images(torch.tensor(kspace), scan)).numpy() if scan.shape != scan.size else kspace


def scans(folder: Path) -> Iterator[tuple[str, np.ndarray]]:
    gre = middle_slice(folder / "brain_gre_16_coils.dat")
    yield from (("GRE brain, 16 coils", gre), ("GRE brain, coil 0", gre[:1]), ("GRE brain, coil 8", gre[8:9]))
    yield "prescan, 16 coils", middle_slice(folder / "brain_prescan_16_coils.npy", "coil,readout,phase")
    for path in sorted(folder.glob("low_field/*.mat")):
        yield f"low-field {path.stem}", middle_slice(path, "readout,phase,slice")
    yield "GRE brain, 2 coils", middle_slice(folder / "brain_gre_2_coils.dat")
    with np.load(folder / "brain_t1_7_coil_images.npz") as file:
        yield "T1 brain, 7 coils", kspace_of(file["arr_0"].transpose(2, 0, 1))
    with h5py.File(folder / "head_complex_image_v73.mat") as file:
        yield "head, one coil", kspace_of((file["im_ori"]["real"] + 1j * file["im_ori"]["imag"]).T[None])
    for name in ("phantom_oversampled.dat", "phantom_vb.dat", "phantom_ismrmrd.h5"):
        yield Path(name).stem.replace("_", " "), middle_slice(folder / name)


def masks(coils: int, lines: int) -> dict[str, np.ndarray]:
    regular = {"every third plus 24": (np.arange(lines) % 3 == 0) | middle(lines, 24)}
    return {"random 4×": line_mask(lines, Acquisition(), 0)} | (regular if coils > 1 else {})


@dataclass(frozen=True)
class Score:
    psnr: float
    ssim: float

    @classmethod
    def of(cls, image: np.ndarray, truth: np.ndarray) -> Self:
        top = float(truth.max())
        return cls(
            *(
                float(metric(truth / top, image / top, data_range=1))
                for metric in (peak_signal_noise_ratio, structural_similarity)
            )
        )

    def __str__(self) -> str:
        return f"{self.psnr:.2f} / {self.ssim:.3f}"


def tuned_bart(kspace: np.ndarray, truth: np.ndarray, kept: Path | None) -> np.ndarray:
    if kept and kept.exists():
        return np.load(kept)
    best = min(bart.candidates(kspace), key=lambda image: np.square(image - truth).sum())
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, best)
    return best


def save_picture(path: Path, truth: np.ndarray, *images: np.ndarray) -> None:
    """The truth and the images side by side, over their errors at four times the brightness."""
    rows = np.block([[truth, *images], [0 * truth, *(4 * np.abs(image - truth) for image in images)]])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(255 * rows / np.quantile(truth, 0.998), 0, 255).astype(np.uint8)).save(path)


def score_case(
    model: uqrecon.Model, name: str, full: np.ndarray, mask: np.ndarray, options: argparse.Namespace
) -> float:
    """Prints the case's row, and returns the model's lead over BART in dB."""
    truth, kspace = magnitude(full), full * mask
    result = model.reconstruct(KSpace(kspace, "coil,readout,phase"))
    theirs = tuned_bart(kspace, truth, options.cache and options.cache / f"{name}.npy")
    images = magnitude(kspace), theirs, result.recon[..., 0].T
    filled, peer, ours = (Score.of(image, truth) for image in images)
    coverage = "no error bar"
    if result.halfwidth is not None:
        body = truth > 0.1 * np.quantile(truth, 0.99)
        coverage = f"{(np.abs(images[2] - truth) <= result.halfwidth[..., 0].T)[body].mean():.0%}"
    under = " (under zero-filling)" if ours.psnr < filled.psnr or ours.ssim < filled.ssim else ""
    print(f"| {name} | {filled} | {peer} | {ours}{under} | {ours.psnr - peer.psnr:+.2f} | {coverage} |", flush=True)
    if options.pictures:
        save_picture(options.pictures / f"{name}.png", truth, *images)
    return ours.psnr - peer.psnr


def timing_scan(coils: int, readout: int, phase: int) -> np.ndarray:
    """(coils, readout, phase): a phantom with 1% noise, at a random 4×."""
    generator, side = torch.Generator().manual_seed(0), min(readout, phase)
    image = np.pad(brain_phantom(side, 1, np.random.default_rng(0)).image[0], (((readout - side) // 2,), (0,)))
    clean = torch.tensor(image) * smooth_phase(image.shape, generator) * coil_maps(coils, image.shape, generator)
    noise = 0.01 * clean.std() * torch.randn(clean.shape, dtype=clean.dtype, generator=generator)
    return centred_fft(clean + noise).numpy() * line_mask(phase, Acquisition(), 0)


def model_seconds(model: uqrecon.Model, kspace: np.ndarray) -> float:
    """From the array to the maps, coil maps included: the best of three runs."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        model.reconstruct(KSpace(kspace, "coil,readout,phase"))
        times.append(time.perf_counter() - began)
    return min(times)


def against_bart(checkpoint: Path | None = None) -> dict[str, float]:
    """Seconds for one slice, with the `fast` preset. BART's are for `ecalib` and `pics`, also the best of three."""
    model, usual = uqrecon.load(checkpoint, modality="mri"), timing_scan(8, 256, 256)
    return {
        "BART, 256×256, 8 coils": min(bart.seconds(usual) for _ in range(3)),
        "uqrecon, 256×256, 8 coils": model_seconds(model, usual),
        **{
            f"uqrecon, 640×368, {coils} coils": model_seconds(model, timing_scan(coils, 640, 368)) for coils in (15, 32)
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder that keeps BART's images between runs")
    parser.add_argument("--pictures", type=Path, help="a folder for a picture of each case")
    options = parser.parse_args()
    model, found = uqrecon.load(options.checkpoint), dict(scans(options.folder))
    print(
        "| Scan, mask | Zero-filled, dB / SSIM | Tuned BART | Model | Over BART, dB | Coverage |\n" + "|---" * 6 + "|"
    )
    for group in ("tuning", "other"):
        leads = defaultdict(list)
        for name, full in found.items():
            if name.startswith(TUNE) == (group == "tuning"):
                for kind, mask in masks(len(full), full.shape[-1]).items():
                    lead = score_case(model, f"{name}, {kind}", full, mask, options)
                    leads["one coil" if len(full) == 1 else "several coils"].append(lead)
        for coils, values in leads.items():
            print(f"| Mean of the {group} scans, {coils} | | | | {np.mean(values):+.2f} (worst {min(values):+.2f}) | |")


if __name__ == "__main__":
    main()

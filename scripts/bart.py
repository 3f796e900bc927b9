"""BART's ESPIRiT and compressed sensing, as a peer. It needs the `bart` program."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from uqrecon.physics.fourier import centred_fft, centred_ifft

PRIORS = ("W:3:0:0.001", "W:3:0:0.004", "W:3:0:0.015", "T:3:0:0.01")
CALIBRATIONS = ("ecalib -m2", "ecalib -m2 -k 3", "caldir 24")  # the last two are for a narrow centre


def write_cfl(path: Path, coils: np.ndarray) -> None:
    """(coils, readout, phase), in BART's order of (readout, phase, 1, coils) with the first axis fastest."""
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{coils.shape[1]} {coils.shape[2]} 1 {len(coils)}\n")
    coils.swapaxes(1, 2).astype(np.complex64).tofile(path.with_suffix(".cfl"))


def read_cfl(path: Path, coils: int, readout: int, phase: int) -> np.ndarray:
    """(sets, coils, readout, phase)."""
    return np.fromfile(path.with_suffix(".cfl"), np.complex64).reshape(-1, coils, phase, readout).swapaxes(2, 3)


def run(command: str, folder: Path, check: bool = True) -> bool:
    return subprocess.run(["bart", *command.split()], cwd=folder, capture_output=True, check=check).returncode == 0


def candidates(kspace: np.ndarray) -> Iterator[np.ndarray]:
    """A magnitude image for each setting, with and without the measured samples put back."""
    with TemporaryDirectory() as scratch:
        folder, unit = Path(scratch), np.abs(kspace).max()
        write_cfl(folder / "kspace", kspace / unit)
        for calibration in CALIBRATIONS if len(kspace) > 1 else (None,):
            if calibration is None:
                write_cfl(folder / "maps", np.ones_like(kspace))
            elif not run(f"{calibration} kspace maps", folder, check=False):
                continue
            for prior in PRIORS:
                run(f"pics -S -i 60 -R {prior} kspace maps image", folder)
                maps, image = read_cfl(folder / "maps", *kspace.shape), read_cfl(folder / "image", 1, *kspace.shape[1:])
                coils = torch.tensor(unit * (maps * image).sum(0))
                completed = torch.where(torch.tensor(kspace != 0), torch.tensor(kspace), centred_fft(coils))
                yield from (np.linalg.norm(part, axis=0) for part in (coils, centred_ifft(completed)))


def seconds(kspace: np.ndarray) -> float:
    """For `ecalib` and one `pics`, with the file already written."""
    with TemporaryDirectory() as scratch:
        write_cfl(Path(scratch) / "kspace", kspace)
        began = time.perf_counter()
        run(f"{CALIBRATIONS[0]} kspace maps", Path(scratch))
        run(f"pics -S -i 60 -R {PRIORS[1]} kspace maps image", Path(scratch))
        return time.perf_counter() - began

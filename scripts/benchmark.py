"""Measures each speed and memory figure beside its baseline, in one run. Nothing else should be running.

python -m scripts.benchmark [--ct CHECKPOINT] [--mri CHECKPOINT] [--only sampling radon ...]

The inputs are generated phantoms, and the models are the shipped ones unless checkpoints are given. `peers` needs
svmbir and the `bart` program.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import nibabel as nib
import numpy as np
import torch
from ignite.engine import Events
from monai.networks.nets import DiffusionModelUNet

import uqrecon
from scripts.real_ct import against_peers
from scripts.real_mri import against_bart
from uqrecon.data.grid import LPS
from uqrecon.devices import choose_device, keep_freed_memory
from uqrecon.inference.networks import shipped_checkpoint
from uqrecon.modalities.phantoms import brain_phantom, chest_phantom
from uqrecon.model.network import PRESETS
from uqrecon.physics.coils import coil_maps
from uqrecon.physics.fourier import centred_fft
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.radon import Radon
from uqrecon.pipeline.configs import build, load_config
from uqrecon.resources import CONFIGS

PROTOCOL = 25_000  # U-Net evaluations: 10 × 100 samples at 25 steps


def seconds(task: Callable[[], Any], repeats: int = 3) -> float:
    """The median of several runs, after one to warm up."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        task()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:] or times)


def process(*arguments: Any) -> tuple[float, float]:
    """The seconds and peak gigabytes of a new Python process."""
    began = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-W", "ignore", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    errors = child.stderr.read() if child.stderr else b""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(errors.decode())
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


class Benchmark:
    def __init__(self, checkpoints: dict[str, Path], scratch: Path) -> None:
        self.scratch, self.names = scratch, count()
        self.checkpoints = checkpoints
        self.device = choose_device()
        keep_freed_memory()

    def fresh(self) -> Path:
        return self.scratch / f"out{next(self.names)}"

    def volume(self, size: int, slices: int, modality: str = "ct", seed: int = 0) -> Path:
        path = self.scratch / f"{modality}_{size}_{slices}_{seed}.nii.gz"
        if not path.exists():
            draw = chest_phantom if modality == "ct" else brain_phantom
            image = draw(size, min(slices, 4), np.random.default_rng(seed)).image
            nib.save(nib.Nifti1Image(np.resize(image, (slices, size, size)).T, LPS), path)
        return path

    def api(self, path: Path, modality: str = "ct", **settings: Any) -> Sequence[uqrecon.Result]:
        return uqrecon.load(self.checkpoints[modality]).reconstruct_all(path, self.fresh(), **settings)

    def cli(self, path: Path, *flags: Any, modality: str = "ct") -> tuple[float, float]:
        output = self.fresh()
        result = process(
            "-m", "uqrecon", "reconstruct", path, "-o", output, "--checkpoint", self.checkpoints[modality], *flags
        )
        shutil.rmtree(output)
        return result

    def sampling(self) -> None:
        """Whole volumes from file to file, with scores, picture and report, against the plain U-Net."""
        unet = DiffusionModelUNet(2, 2, 1, 1, (16, 32, 64, 128), (False,) * 4, norm_num_groups=16).to(self.device)
        with torch.no_grad():
            batches = [
                torch.randn(size, 2, 256, 256, device=self.device)
                for size in (1, 2, 4, 64)[: 3 + self.device.type.count("cuda")]
            ]
            baseline = min(seconds(partial(unet, x, x[:, 0, 0, 0].abs()), 5) / len(x) for x in batches)
        print(f"baseline U-Net: {baseline:.3f} s an evaluation, {PROTOCOL * baseline:.0f} s a slice")
        self.api(self.volume(256, 1))
        for name, mixed in (("bfloat16 where it is safe", True), ("float32", False)):
            settings: dict[str, Any] = {"mixed_precision": mixed}
            fast = seconds(partial(self.api, self.volume(256, 128), **settings), 0) / 128
            paper = seconds(partial(self.api, self.volume(256, 16), preset="paper", **settings), 0) / 16
            print(
                f"{name}: fast {fast:.3f} s a slice, {fast / baseline:.2f} evaluations; "
                f"paper {paper:.2f} s, {PROTOCOL * baseline / paper:.0f}×"
            )

    def precision(self) -> None:
        for modality in self.checkpoints:
            mixed, exact = (
                self.api(self.volume(256, 4, modality), modality, mixed_precision=flag)[0].summary["metrics"]
                for flag in (True, False)
            )
            ratios = ", ".join(f"{name.upper()} {mixed[name] / exact[name] - 1:+.1%}" for name in ("au", "eu"))
            print(f"{modality}, mixed against float32: PSNR {mixed['psnr'] - exact['psnr']:+.3f} dB, {ratios}")

    def radon(self) -> None:
        try:
            import astra
        except ImportError:
            print("radon: install astra-toolbox to compare")
            return
        for size in (256, 512):
            geometry = Geometry.equiangular(size, 45)
            beam = astra.create_proj_geom("parallel", 1, geometry.detectors, np.array(geometry.angles))
            theirs, ours = (
                astra.OpTomo(astra.create_projector("linear", beam, astra.create_vol_geom(size, size))),
                Radon(geometry),
            )
            x = torch.rand(8, 1, size, size)
            peer = seconds(lambda a=theirs, x=x: a.BP(a.FP(x[0, 0].numpy())), 9)  # type: ignore[misc]
            one, batched = (seconds(lambda a=ours, b=b: a.adjoint(a.forward(b)), 21) / len(b) for b in (x[:1], x))  # type: ignore[misc]
            print(
                f"radon {size}: ASTRA {peer * 1e3:.0f} ms; {peer / one:.1f}× for one slice, {peer / batched:.1f}× for 8"
            )

    def waiting(self) -> None:
        data = self.fresh()
        data.mkdir()
        for seed in range(4):
            shutil.copy(self.volume(512, 40, seed=seed), data)
        config = load_config("train_hyperdm", dataset_dir=data, output_dir=self.fresh(), steps=20, handlers=[])
        trainer = build(config, "trainer")
        for case in trainer.data.cases:
            trainer.data.load.cache.fill(case, trainer.data.load.scan(case))
        marks: list[float] = []
        trainer.add_event_handler(
            Events.ITERATION_STARTED | Events.ITERATION_COMPLETED, lambda: marks.append(time.perf_counter())
        )
        trainer.fit()
        gaps = np.diff(marks[2:])
        share = gaps[1::2].sum() / gaps.sum()
        print(f"waiting for data, 512×512 compressed volumes: {share:.1%} of {gaps[::2].mean():.2f} s steps")

    def interfaces(self) -> None:
        print(f"uqrecon --help: {seconds(lambda: process('-m', 'uqrecon', '--help')):.2f} s")
        bare = seconds(lambda: process("-c", "import torch"))
        for modality, size in (("ct", 256), ("mri", 256)):
            np.save(
                path := self.scratch / "first.npy", uqrecon.read(self.volume(size, 1, modality)).load(True)["image"].T
            )
            code = (
                f"import numpy, uqrecon; uqrecon.load(modality='{modality}').reconstruct(numpy.load(r'{path}')).recon"
            )
            first = seconds(partial(process, "-c", code))
            print(f"first {modality} slice in a new process: {first:.1f} s, {first / bare:.1f}× `import torch`")
        for modality, size, slices in (("ct", 200, 1), ("ct", 384, 20), ("mri", 144, 1), ("mri", 288, 20)):
            path, checkpoint = self.volume(size, slices, modality), self.checkpoints[modality]
            flags = "--input", path, "--checkpoint", checkpoint, "--output_dir", self.fresh()
            config = process("-m", "monai.bundle", "run", "--config_file", CONFIGS / "inference.json", *flags)[0]
            bare, full = (seconds(partial(self.api, path, modality, report=report), 1) for report in (False, True))
            print(
                f"{modality} {size}×{size}×{slices}: config {config:.1f} s, "
                f"command {self.cli(path, modality=modality)[0]:.1f} s, "
                f"API {bare:.2f} s, and {full - bare:.2f} s more for the report"
            )

    def commands(self) -> None:
        """`info`, `measure` with 20 labels, and `evaluate` over three view counts."""
        checkpoint = "--checkpoint", self.checkpoints["ct"]
        for size, slices in ((200, 1), (384, 20)):
            scan, mask = self.volume(size, slices), self.scratch / "labels.nii.gz"
            stripes = np.arange(size, dtype=np.int16) * 21 // size
            nib.save(nib.Nifti1Image(np.tile(stripes[:, None, None], (1, size, slices)), LPS), mask)
            case = uqrecon.load(self.checkpoints["ct"]).reconstruct(scan).save(self.fresh())
            runs: dict[str, list[Any]] = {
                "info": [scan],
                "measure": [case, mask, "-o", self.fresh().with_suffix(".csv")],
                "evaluate": [scan, "--views", "20,45,90", *checkpoint, "-o", self.fresh()],
            }
            times = (f"{name} {process('-m', 'uqrecon', name, *words)[0]:.1f} s" for name, words in runs.items())
            print(f"ct {size}×{size}×{slices}:", ", ".join(times))

    def kspace(self) -> None:
        image = torch.nn.functional.pad(
            torch.tensor(brain_phantom(368, 4, np.random.default_rng(0)).image), (0, 0, 136, 136)
        )
        with h5py.File(path := self.scratch / "knee.h5", "w") as file:
            kspace = centred_fft(image[:, None] * coil_maps(15, (640, 368), torch.Generator().manual_seed(0)))
            file.update(kspace=kspace.numpy(), pixel_spacing=0.5, recon_size=320)
        each = seconds(partial(self.api, path, "mri", report=False), 1) / 4
        print(f"640×368 k-space, 15 coils, fast: {each:.2f} s a slice, {self.cli(path, modality='mri')[1]:.2f} GB")

    def peers(self) -> None:
        for name, (time_taken, psnr) in against_peers(self.checkpoints["ct"]).items():
            print(f"256×256 CT, 45 views, {name}: {time_taken:.2f} s a slice, {psnr:.2f} dB")
        for name, time_taken in against_bart(self.checkpoints["mri"]).items():
            print(f"{name}: {time_taken:.2f} s")

    def cost(self, name: str, path: Path, *flags: Any) -> None:
        print("{}: {:.1f} s, {:.2f} GB".format(name, *self.cli(path, *flags)))

    def views(self) -> None:
        for views, geometry in ((720, "parallel"), (1152, "parallel"), (720, "fan")):
            flags = "--views", views, "--geometry", geometry
            self.cost(f"{views} {geometry} views at 512×512", self.volume(512, 1), *flags)

    def memory(self) -> None:
        """In the number of samples, and then, with few samples, in the number of slices."""
        for preset in PRESETS:
            self.cost(f"3 slices of 512×512, {preset}", self.volume(512, 3), "--preset", preset)
        few = "--weight_sets", 1, "--trajectories", 2
        for slices in (60, 600):
            self.cost(f"{slices} slices of 512×512, 1 × 2 samples", self.volume(512, slices), *few)

    def copies(self, scans: int, size: int, slices: int) -> Path:
        (folder := self.fresh()).mkdir()
        for number in range(scans):
            os.link(self.volume(size, slices), folder / f"scan{number}.nii.gz")
        return folder

    def scans(self) -> None:
        for scans in (30, 300):
            self.cost(f"{scans} scans of 64×64×2", self.copies(scans, 64, 2))

    def index(self) -> None:
        """As many files as LUNA16 and fastMRI brain have."""
        for scans, size, slices in ((888, 512, 256), (6970, 64, 17)):
            folder = self.copies(scans, size, slices)
            config = load_config("train_hyperdm", dataset_dir=folder, output_dir=self.fresh(), modality="ct")
            began = time.perf_counter()
            cases, load = build(config, "splits").cases, build(config, "load")
            total = sum(load.scan(case).slices for case in cases)
            print(f"indexing {scans} files, {total} slices of {size}×{size}: {time.perf_counter() - began:.1f} s")
        fill = lambda: [load.cache.fill(case, load.scan(case)) for case in cases]  # noqa: E731
        print(f"caching the {scans}: {seconds(fill, 0):.1f} s, and {seconds(fill, 0):.1f} s to check them again")


def main() -> None:
    rows = ["sampling", "precision", "radon", "waiting", "interfaces", "commands", "kspace", "peers"]
    rows += ["views", "memory", "scans", "index"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct", type=Path, default=shipped_checkpoint("ct", None))
    parser.add_argument("--mri", type=Path, default=shipped_checkpoint("mri", None))
    parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        benchmark = Benchmark({"ct": options.ct, "mri": options.mri}, Path(scratch))
        print(f"torch {torch.__version__} on {benchmark.device}, {torch.get_num_threads()} threads")
        for row in options.only:
            getattr(benchmark, row)()
            sys.stdout.flush()


if __name__ == "__main__":
    main()

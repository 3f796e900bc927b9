"""The Python interface. It runs the packaged configs, so it gives the command line's numbers."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np
import torch

from uqrecon.data.grid import LPS
from uqrecon.errors import InputError
from uqrecon.files import atomic
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.running import run_config

PathLike = str | Path


@dataclass(frozen=True)
class Result:
    """One case's maps, with the input's shape and axis order. Each is read when it is first used."""

    folder: Path
    scratch: TemporaryDirectory[str] | None = field(default=None, repr=False)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The case's JSON: settings, calibration, metrics, flags and warnings."""
        return dict(json.loads((self.folder / f"{self.folder.name}.json").read_bytes()))

    def path(self, kind: str) -> Path:
        return Path(self.folder / self.summary["maps"][kind])

    def image(self, kind: str) -> Any:
        return nib.load(self.path(kind))

    @cached_property
    def recon(self) -> np.ndarray:
        return np.asarray(self.image("recon").dataobj)

    @cached_property
    def au(self) -> np.ndarray:
        return np.asarray(self.image("au").dataobj)

    @cached_property
    def eu(self) -> np.ndarray:
        return np.asarray(self.image("eu").dataobj)

    @cached_property
    def halfwidth(self) -> np.ndarray | None:
        """None where no calibration applies; `summary["warnings"]` says why."""
        return np.asarray(self.image("halfwidth").dataobj) if "halfwidth" in self.summary["maps"] else None

    @property
    def affine(self) -> np.ndarray:
        return np.asarray(self.image("recon").affine)

    def save(self, output_dir: PathLike) -> Path:
        """Write the case's files to `output_dir/CASE`, which must not exist yet."""
        if (target := Path(output_dir) / self.folder.name).exists():
            raise InputError(f"{target}: exists already; choose another folder")
        with atomic(target) as partial:
            shutil.copytree(self.folder, partial, ignore=shutil.ignore_patterns(".*"))
        return target


@dataclass(frozen=True)
class Model:
    """A checkpoint and the settings to run it with: any of `configs/inference.json`."""

    settings: dict[str, Any]

    def reconstruct(
        self,
        scan: PathLike | np.ndarray | torch.Tensor,
        affine: np.ndarray | None = None,
        name: str = "array",
        **settings: Any,
    ) -> Result:
        """Reconstruct one scan: a file, a DICOM folder, or an image array (x, y) or (x, y, z) in real units.

        An array's RAS `affine` defaults to a MetaTensor's own, or else to 1 mm axes that run left, back and up.
        """
        scratch = TemporaryDirectory(prefix="uqrecon-")
        if not isinstance(scan, str | Path):
            scan = save_array(scan, affine, Path(scratch.name) / f"{Path(name).name}.nii")
        folders = self.run([scan], Path(scratch.name) / "out", {"report": False} | settings)
        if len(folders) > 1:
            raise InputError(f"{scan}: holds {len(folders)} cases; use reconstruct_all")
        return Result(folders[0], scratch)

    def reconstruct_all(
        self, paths: PathLike | Sequence[PathLike], output_dir: PathLike, **settings: Any
    ) -> list[Result]:
        """Reconstruct files and folders into `output_dir`, with the tables and the report."""
        folders = self.run([paths] if isinstance(paths, str | Path) else paths, output_dir, settings)
        return [Result(folder) for folder in folders]

    def run(self, paths: Sequence[PathLike], output_dir: PathLike, settings: dict[str, Any]) -> list[Path]:
        inputs = [Path(path).expanduser() for path in paths]
        return list(run_config("inference", input=inputs, output_dir=output_dir, **self.settings | settings))


def save_array(image: np.ndarray | torch.Tensor, affine: np.ndarray | None, path: Path) -> Path:
    affine = np.asarray(getattr(image, "affine", LPS) if affine is None else affine, dtype=float)
    values = np.asarray(image.detach().cpu() if isinstance(image, torch.Tensor) else image)
    values = values[0] if values.ndim == 4 and len(values) == 1 else values  # MONAI's channel axis
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or affine.shape != (4, 4):
        raise InputError(f"an array must be a real 2D or 3D image with a 4×4 affine, not {values.dtype} {values.shape}")
    nib.save(nib.Nifti2Image(values.astype(np.float32, copy=False), affine), path)
    return path


def load(checkpoint: PathLike | None = None, **settings: Any) -> Model:
    """A model from a checkpoint file, or else the shipped one for each scan's modality."""
    if checkpoint is not None:
        Checkpoint.load(Path(checkpoint).expanduser())
    return Model({"checkpoint": checkpoint} | settings)


def train(model: str = "eudiff", overlays: Sequence[PathLike] = (), **settings: Any) -> Path:
    """Run `configs/train_MODEL.json`, and return the checkpoint's path."""
    if model not in ("hyperdm", "audiff", "eudiff"):
        raise InputError(f"model is '{model}'; it must be hyperdm, audiff or eudiff")
    return Path(run_config(f"train_{model}", overlays, **settings))


def calibrate(**settings: Any) -> Path:
    """Run `configs/calibrate.json`, and return the new checkpoint's path."""
    return Path(run_config("calibrate", **settings))


def evaluate(**settings: Any) -> list[Result]:
    """Run `configs/evaluate.json`."""
    return [Result(folder) for folder in run_config("evaluate", **settings)]

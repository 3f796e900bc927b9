"""One case's maps as arrays: in memory, or in the folder that a run wrote."""

import json
import shutil
from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from uqrecon.errors import InputError
from uqrecon.files import atomic, write_json
from uqrecon.inference.run import ScanRun
from uqrecon.inference.slices import SliceResult


class Result(ABC):
    """Each map has the input's shape and axis order. `summary` holds settings, calibration, scores and warnings."""

    summary: dict[str, Any]
    affine: np.ndarray
    kinds: list[str]

    @abstractmethod
    def array(self, kind: str) -> np.ndarray:
        """The map of one of `kinds`."""

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    def optional(self, kind: str) -> np.ndarray | None:
        return self.array(kind) if kind in self.kinds else None

    @cached_property
    def recon(self) -> np.ndarray:
        return self.array("recon")

    @cached_property
    def halfwidth(self) -> np.ndarray | None:
        """None where no calibration applies; `summary["warnings"]` says why."""
        return self.optional("halfwidth")

    @cached_property
    def au(self) -> np.ndarray | None:
        """None, like `eu`, for a method that draws no samples."""
        return self.optional("au")

    @cached_property
    def eu(self) -> np.ndarray | None:
        return self.optional("eu")

    @cached_property
    def samples(self) -> np.ndarray:
        """As many as `save_samples` asked for, along a new first axis."""
        samples = [self.array(kind) for kind in self.kinds if kind.startswith("sample_")]
        return np.array(samples, dtype=np.float32).reshape(-1, *self.recon.shape)

    def save(self, output_dir: str | Path) -> Path:
        """Write the case's files to `output_dir/CASE`, which must not exist yet."""
        if (target := Path(output_dir).expanduser() / self.summary["case"]).exists():
            raise InputError(f"{target}: exists already; choose another folder")
        with atomic(target) as partial:
            partial.mkdir()
            self.write(partial)
        return target


class HeldResult(Result):
    def __init__(self, run: ScanRun, slices: list[SliceResult]) -> None:
        self.run, self.slices = run, slices
        self.summary, self.affine, self.kinds = run.summary, run.grid.affine, list(slices[0].maps)

    def array(self, kind: str) -> np.ndarray:
        stack = np.stack([result.maps[kind] for result in self.slices])
        return np.ascontiguousarray(self.run.grid.to_file(stack)).reshape(self.run.grid.shape)

    def write(self, folder: Path) -> None:
        # These are slow to import, and only saving needs them.
        from uqrecon.outputs.maps import NiftiWriter
        from uqrecon.outputs.pictures import PictureWriter

        run = replace(self.run, folder=folder, summary=deepcopy(self.summary))
        run.feed(self.slices, [NiftiWriter(), PictureWriter()])
        write_json(run.new_file(".json"), run.summary)


class SavedResult(Result):
    """Each map is read when it is first used."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.summary = folder, json.loads((folder / f"{folder.name}.json").read_bytes())
        self.kinds = list(self.summary["maps"])
        self.affine = self.image("recon").affine

    def path(self, kind: str) -> Path:
        return Path(self.folder / self.summary["maps"][kind])

    def image(self, kind: str) -> Any:
        return nib.load(self.path(kind))

    def array(self, kind: str) -> np.ndarray:
        return np.asarray(self.image(kind).dataobj)

    def write(self, folder: Path) -> None:
        for name in self.summary["files"]:
            shutil.copy(self.folder / name, folder)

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

from uqrecon.data.case import Case
from uqrecon.data.grid import Grid
from uqrecon.data.image import Image
from uqrecon.data.labels import place_mask
from uqrecon.data.readers import open_scan
from uqrecon.errors import InputError, reading
from uqrecon.files import atomic, write_json
from uqrecon.inference.label_means import RegionSums
from uqrecon.inference.run import ScanRun
from uqrecon.inference.slices import SliceResult


class Result(ABC):
    """Each map has the input's shape and axis order. `summary` holds settings, calibration, scores and warnings."""

    summary: dict[str, Any]
    grid: Grid
    kinds: list[str]

    @abstractmethod
    def array(self, kind: str) -> np.ndarray:
        """The map of one of `kinds`."""

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    @property
    def affine(self) -> np.ndarray:
        return self.grid.affine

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

    def measure(self, mask: Any) -> list[dict[str, Any]]:
        """A row for each label of a mask: a file, or an array shaped like the maps.

        `low` and `high` bound the true mean at the case's level. They are None if its calibration has no regions.
        """
        recon = Image(self.recon, self.affine)
        recon.grid = grid = self.grid
        if isinstance(mask, str | Path):
            given = open_scan(Case("mask", Path(mask).expanduser()))
        else:
            given = mask if isinstance(mask, Image) else Image(mask, None if hasattr(mask, "affine") else self.affine)
        sums, bars = RegionSums(self.summary["calibration"]), self.halfwidth
        for index, labels in enumerate(place_mask(given, recon, grid)):
            sums.add(labels, grid.to_stack(self.recon)[index], None if bars is None else grid.to_stack(bars)[index])
        return sums.rows(grid)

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
        self.summary, self.grid, self.kinds = run.summary, run.grid, list(slices[0].maps)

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
        summaries = [path for path in folder.glob("*.json") if path.with_name(f"{path.stem}_recon.nii.gz").exists()]
        if len(summaries) != 1:
            raise InputError(f"{folder}: isn't one case's folder of results, such as out/CASE")
        with reading(summaries[0]):
            self.folder, self.summary = folder, json.loads(summaries[0].read_bytes())
        self.kinds = list(self.summary["maps"])
        self.grid = open_scan(Case(folder.name, self.path("recon"))).grid

    def path(self, kind: str) -> Path:
        return Path(self.folder / self.summary["maps"][kind])

    def image(self, kind: str) -> Any:
        return nib.load(self.path(kind))

    def array(self, kind: str) -> np.ndarray:
        return np.asarray(self.image(kind).dataobj)

    def write(self, folder: Path) -> None:
        for name in self.summary["files"]:
            shutil.copy(self.folder / name, folder)

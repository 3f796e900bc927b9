"""An export: an output folder's NIfTI maps and labels, read through its datalist."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from uqrecon.data.cache import SliceCache
from uqrecon.data.case import Case
from uqrecon.data.datalist import SPLITS
from uqrecon.data.grid import Grid
from uqrecon.data.readers import open_scan
from uqrecon.downstream.channels import ChannelScaling, in_own_unit, unit_of
from uqrecon.errors import InputError, describe, reading
from uqrecon.seeds import numpy_rng


class Entry(BaseModel, frozen=True):
    """`seen_in` is the split in which the reconstruction model met this patient, if it did."""

    case: str
    patient: str
    split: str
    recon: str
    au: str | None = None
    eu: str | None = None
    truth: str | None = None
    direct: str | None = None
    label: str | None = None
    classes: tuple[str, ...] | None = None
    slice_classes: tuple[tuple[int, str], ...] = ()
    seen_in: str | None = None


@dataclass(frozen=True, eq=False)
class Export:
    folder: Path
    entries: list[Entry]
    relative: bool
    model: dict[str, str]
    cache: SliceCache

    @classmethod
    def read(cls, folder: Path, slices: SliceCache) -> Self:
        path = folder / "datalist.json"
        if not path.is_file():
            raise InputError(f"{folder}: has no datalist.json; give the output_dir of an inference run")
        with reading(path):
            content = json.loads(path.read_bytes())
            try:
                entries = [Entry(**entry | {"split": split}) for split in SPLITS for entry in content.get(split, [])]
            except ValidationError as error:
                raise InputError(f"isn't the datalist of an inference run ({describe(error)})") from error
            return cls(folder, entries, content["modality"]["0"] == "MRI", content["model"], slices)

    def refuse_leaks(self, trained: set[str]) -> None:
        """A test patient must be new to the reconstruction model, and to the task model's `trained` patients."""
        for entry in self.entries:
            if entry.split == "test" and (entry.seen_in in ("training", "calibration") or entry.patient in trained):
                model = (
                    "task model's training" if entry.patient in trained else f"reconstruction model's {entry.seen_in}"
                )
                raise InputError(
                    f"{self.folder}: test patient {entry.patient} was in the {model} set; use one split for both"
                )

    @functools.cache  # noqa: B019  (an export lives as long as its run)
    def file(self, entry: Entry, kind: str) -> tuple[Path, Grid]:
        """The cached stack, and the map's grid."""
        if getattr(entry, kind) is None:
            makers = "HyperDM, AUDiff and EUDiff cases" if kind in ("au", "eu") else "labelled, fully sampled scans"
            raise InputError(f"{self.folder / entry.case}: has no {kind} map; only {makers} get one")
        case = Case(entry.case, self.folder / getattr(entry, kind))
        scan = open_scan(case)
        with reading(case.path):
            self.cache.fill(case, scan)
        return self.cache.entry(case) / "image.npy", scan.grid

    def grid(self, entry: Entry) -> Grid:
        return self.file(entry, "recon")[1]

    def stack(self, entry: Entry, kind: str) -> np.ndarray:
        """(slices, rows, columns), mapped from the cache."""
        return np.asarray(np.load(self.file(entry, kind)[0], mmap_mode="r"))

    @functools.cache  # noqa: B019
    def unit(self, entry: Entry, kind: str) -> float:
        return unit_of(self.stack(entry, kind), self.relative)

    def maps(self, entry: Entry, kinds: tuple[str, ...], index: int) -> Tensor:
        """One slice, (channels, rows, columns), in the case's own unit."""
        maps = np.stack([self.stack(entry, kind)[index] for kind in kinds])
        return in_own_unit(torch.from_numpy(maps), self.unit(entry, kinds[0]))

    def fit_scaling(self, entries: list[Entry], kinds: tuple[str, ...] = ("recon", "au", "eu")) -> ChannelScaling:
        rng, pixels = numpy_rng("scaling"), []
        for place in rng.permutation(len(entries))[:200]:
            stack = self.stack(entries[place], kinds[0])
            for index in rng.integers(len(stack), size=2).tolist():
                chosen = torch.from_numpy(rng.integers(stack[0].size, size=1000))
                pixels.append(self.maps(entries[place], kinds, index).flatten(1)[:, chosen])
        return ChannelScaling.fit(torch.cat(pixels, 1), self.relative)

"""The scans that a run was given, or else the built-in phantoms."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from uqrecon.data.annotations import annotate
from uqrecon.data.datalist import Dataset, find_dataset
from uqrecon.data.formats import ReadOptions
from uqrecon.data.readers import open_scan
from uqrecon.data.splits import split_patients
from uqrecon.errors import InputError
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.modalities import DEFAULT, modality_named, recognise
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline import built_in
from uqrecon.pipeline.folder import earlier_settings
from uqrecon.uncertainty.conformal import patients_needed

log = logging.getLogger(__name__)


class Scans:
    """Files and folders, which aren't looked at until their cases are needed."""

    def __init__(
        self, data: Any = None, folder: Path | None = None, annotations: Path | None = None, **options: Any
    ) -> None:
        given = [*data, folder] if isinstance(data, list | tuple) else [data, folder]
        self.paths, self.annotations = [Path(path) for path in given if path], annotations
        self.options = ReadOptions(**options)

    @cached_property
    def found(self) -> Dataset:
        """LUNA16's `annotations.csv` is found by itself, beside the subset folders."""
        paths, table = self.paths, self.annotations
        if not paths:
            raise InputError("no scans were given; set input or dataset_dir to a file or folder")
        for path in [*paths, *filter(None, [table])]:
            if not path.exists():
                raise InputError(f"{path}: no such file or folder")
        dataset = find_dataset(paths, self.options)
        if table is None and any(paths[0].glob("subset*/")) and (paths[0] / "annotations.csv").exists():
            table = paths[0] / "annotations.csv"
        return replace(dataset, cases=annotate(dataset.cases, table), annotations=table) if table else dataset

    def intensity_range(self, modality: str) -> tuple[float, float] | None:
        """What the datalist declares, which must be for this modality."""
        if self.paths and self.found.modality not in (None, modality):
            listed = str(self.found.modality).upper()
            raise InputError(f"the datalist says {listed}, but the model or the modality setting is {modality.upper()}")
        return self.found.intensity_range if self.paths else None

    def recognise(self) -> str:
        """From the first scan that can be read, and that says."""
        errors = []
        for case in self.found.cases:
            try:
                return recognise(open_scan(case))
            except InputError as error:
                errors.append(error)
        raise InputError("\n".join(map(str, errors[:50])))


def modality_name(asked: str | None, checkpoint: Path | None, scans: Scans, intensity_range: Any = None) -> str:
    """The scans are looked at only if nothing else says."""
    if asked or checkpoint:
        return modality_named(asked).name if asked else Checkpoint.load(Path(str(checkpoint))).record.modality
    if not scans.paths or intensity_range:
        return DEFAULT
    return scans.found.modality or (DEFAULT if scans.found.intensity_range else scans.recognise())


def split_scans(
    scans: Scans,
    reconstructor: Reconstructor,
    phantoms: int,
    output_dir: Path,
    always: bool = True,
    fine_tune: bool = False,
) -> Dataset:
    """The scans in their splits, or else phantoms. Unless `always`, the user's scans keep the splits they came with."""
    seed, checkpoint, needed = (
        reconstructor.sampler.seed,
        reconstructor.checkpoint,
        patients_needed(reconstructor.level),
    )
    if scans.paths or not phantoms:
        return split_patients(scans.found, seed, needed, fine_tune) if always else scans.found
    earlier_settings(output_dir)  # it refuses a folder that can't be ours
    log.info("No dataset_dir was given, so this run uses %d built-in phantoms.", phantoms)
    calibrations = checkpoint.record.calibrations if checkpoint else []
    size = reconstructor.measure.image_size or (calibrations[0]["sizes"][1] if calibrations else built_in.SIZE)
    folder = built_in.write_phantoms(output_dir / "phantoms", reconstructor.modality, phantoms, size, seed)
    return split_patients(find_dataset([folder]), seed, needed)

"""The studies of a folder, their reconstructions, and the datalist of their labels. The scans are only read."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon.api import Model, load
from uqrecon.data.case import Case
from uqrecon.data.datalist import SPLITS, find_dataset, place_in
from uqrecon.data.formats import suffix_of
from uqrecon.data.labels import lesion_mask
from uqrecon.data.map_files import needs_nrrd, write_nifti, write_nrrd
from uqrecon.data.readers import open_scan
from uqrecon.errors import InputError, reading
from uqrecon.files import write_json
from uqrecon.inference.networks import shipped_checkpoint
from uqrecon.modalities import recognise
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.outputs.records import CaseRecord
from uqrecon.outputs.result import SavedResult
from uqrecon.ownership import RUN_FILE
from uqrecon.seeds import seed_of

log = logging.getLogger(__name__)
WORK = "labelling"


@dataclass(frozen=True)
class Study:
    """`finished` is the case's folder, when the studies are an output folder of ours."""

    case: Case
    finished: Path | None = None


class Studies:
    """Everything that the server writes goes under `STUDIES/labelling`."""

    def __init__(self, folder: Path, checkpoint: Path | None, modality: str | None) -> None:
        self.folder, self.work, self.checkpoint, self.modality = folder, folder / WORK, checkpoint, modality
        self.images = self.work / "images"
        self.models: dict[Path, tuple[Model, str]] = {}
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        if checkpoint is not None:
            self.modality = Checkpoint.load(checkpoint).record.modality
        if self.work.exists() and not (self.work / RUN_FILE).exists():
            raise InputError(f"{self.work}: exists, and isn't from this app; move it away")
        self.studies = {study.case.name: study for study in self.find()}
        write_json(self.work / RUN_FILE, {"task": "label"})
        self.images.mkdir(exist_ok=True)
        self.faults: dict[str, str] = {}
        for name, study in self.studies.items():
            try:
                self.serve(study)
            except InputError as error:
                self.faults[name] = str(error)
                log.warning("Not served: %s", error)

    def find(self) -> list[Study]:
        if not (self.folder / RUN_FILE).exists():
            return [Study(case) for case in find_dataset([self.folder]).cases]
        with reading(self.folder / "datalist.json"):
            content = json.loads((self.folder / "datalist.json").read_bytes())
            self.modality = self.modality or content["modality"]["0"].lower()
            return [
                Study(
                    Case(e["case"], self.folder / e["recon"], patient=e["patient"], split=split),
                    self.folder / e["case"],
                )
                for split in SPLITS
                for e in content.get(split, [])
            ]

    def serve(self, study: Study) -> None:
        """Give the datastore what a viewer will show: the scan itself, or a measurement's reconstruction."""
        case = study.case
        scan = open_scan(case)
        tilted = not scan.is_measurement and needs_nrrd(scan.grid)  # 3D Slicer can't open such a NIfTI file
        write, shown = (
            (write_nrrd, self.images / f"{case.name}.nrrd")
            if tilted
            else (write_nifti, self.images / f"{case.name}.nii.gz")
        )
        if not scan.is_measurement and (tilted or suffix_of(case.path) != ".nii.gz"):
            if not shown.exists() or shown.stat().st_mtime < max(file.stat().st_mtime for file in case.files()):
                with reading(case.path):
                    write(shown, scan.load(truth=True)["image"], scan.grid)
            return
        target = self.result(case.name).path("recon") if scan.is_measurement else case.path
        shown.unlink(missing_ok=True)
        shown.symlink_to(target.resolve())

    def study(self, name: str) -> Study:
        """One that was found at the start, or uploaded to the datastore since."""
        if name in self.faults:
            raise InputError(self.faults[name])
        if name in self.studies:
            return self.studies[name]
        for path in self.images.iterdir():
            if suffix_of(path) and path.name[: -len(suffix_of(path))] == name:
                return Study(Case(name, path, patient=name))
        raise InputError(f"there is no study called '{name}'")

    def checkpoint_for(self, case: Case, model: str | None = None) -> Path:
        """With a user's checkpoint, HyperDM is the `hyperdm.pt` beside it, or else that checkpoint itself."""
        if self.checkpoint is not None:
            beside = self.checkpoint.with_name(f"{model}.pt")
            return beside if model and beside.exists() else self.checkpoint
        return shipped_checkpoint(self.modality or recognise(open_scan(case)), model)

    def model(self, case: Case, name: str | None = None) -> tuple[Model, str]:
        path = self.checkpoint_for(case, name)
        if path not in self.models:
            self.models[path] = load(path, report=False), Checkpoint.load(path).digest
        return self.models[path]

    def source(self, case: Case) -> Path:
        """A datalist of this one case, since its file or folder may hold others too."""
        entry = {"image": str(case.path.resolve()), "which_scan": place_in(case, case.path) or None}
        write_json(path := self.work / "sources" / f"{case.name}.json", {"test": [entry]})
        return path

    def result(self, name: str) -> SavedResult:
        """Computed once for each checkpoint."""
        study = self.study(name)
        if study.finished is not None:
            return SavedResult(study.finished)
        model, digest = self.model(study.case)
        return model.reconstruct_all(self.source(study.case), self.work / "reconstructions" / digest / name)[0]

    def epistemic(self, name: str) -> float:
        """HyperDM's EU on about three slices, cached by checkpoint and scan. EUDiff is trained to erase its own."""
        case, path = self.study(name).case, self.work / "epistemic.json"
        model, digest = self.model(case, "hyperdm")
        scores, key = json.loads(path.read_bytes()) if path.exists() else {}, f"{digest} {case.stamp()}"
        if key not in scores:
            stride = max(1, open_scan(case).slices // 3)
            scores[key] = model.reconstruct(self.source(case), slice_stride=stride).summary["metrics"]["eu"]
            write_json(path, scores)
        return float(scores[key])

    def entry(self, name: str, label: Path) -> dict[str, Any]:
        """A labelled study's datalist entry, with its label put on the reconstruction's grid."""
        case, result = self.study(name).case, self.result(name)
        recon = Case(name, result.path("recon"))
        scan, mask = open_scan(recon), self.work / "masks" / f"{name}.nii.gz"
        write_nifti(mask, np.asarray(lesion_mask(replace(recon, label=label), scan, scan.grid)), scan.grid, "label")
        seen_in = CaseRecord(result.folder).part("labels").get("seen_in")
        split = case.split
        if all(study.case.split == "test" for study in self.studies.values()):  # no split came with the studies
            split = "test" if seed_of((case.patient,)) % 5 == 0 and seen_in in (None, "test") else "training"
        return maps_of(result) | {
            "case": name,
            "patient": case.patient,
            "split": split,
            "label": str(mask),
            "seen_in": seen_in,
        }

    def list_label(self, name: str, label: Path | None) -> None:
        """Add a study to `labelling/datalist.json`, which `train_segmentation` reads; with no label, take it out."""
        path = self.work / "datalist.json"
        content = json.loads(path.read_bytes()) if path.exists() else {}
        content |= {split: [e for e in content.get(split, []) if e["case"] != name] for split in SPLITS}
        if label is not None:
            entry = self.entry(name, label)
            content |= about(self.result(name))
            content[entry["split"]].append(entry)
        write_json(path, content)


def about(result: SavedResult) -> dict[str, Any]:
    return {"modality": {"0": result.summary["modality"].upper()}, "model": result.summary["model"]}


def maps_of(result: SavedResult) -> dict[str, str]:
    return {kind: str(result.path(kind).resolve()) for kind in ("recon", "au", "eu")}

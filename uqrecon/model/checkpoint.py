"""`model.pt`: a flat state dict that `monai.bundle.load` can match, plus one entry that says what it is."""

import hashlib
import json
import pickle
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json
from torch import Tensor

from uqrecon.errors import InputError, describe, reading
from uqrecon.files import write_json, write_torch
from uqrecon.model.architecture import Architecture
from uqrecon.model.network import HyperDM
from uqrecon.ownership import keeps_ledger, looks_ours
from uqrecon.physics.acquisition import Acquisition

FORMAT_VERSION = 2
RECORD_KEY = "uqrecon"
SEEN_FILE = "seen.json"
type Seen = dict[str, list[str]]


class MethodRecord(BaseModel, frozen=True):
    name: str
    digest: str


class Record(BaseModel):
    """
    Attributes:
        physics: The modality's `Options`.
        custom_modality: The user's own subclass of the modality, if it was made with one.
        method: What the calibrations are for, if that isn't this model itself.
        acquisitions: What it was trained on; the first is its default.
        seen: For each split, hashes of its scans. Format version 1 also has hashes of patients' names.
        phases: Each phase's recipe and history.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    model: str
    modality: str
    architecture: Architecture
    physics: dict[str, Any] = {}
    custom_modality: str | None = None
    method: MethodRecord | None = None
    acquisitions: list[Acquisition]
    intensity_range: tuple[float, float] | None
    sampler_steps: int
    level: float
    trained_on: str
    calibrations: list[dict[str, Any]] = []
    seen: dict[str, list[str]] = {}
    phases: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Checkpoint:
    record: Record
    weights: dict[str, Tensor]
    stored: dict[str, Any] | None = None  # the record as a file had it
    private: Seen = field(default_factory=dict)  # what could tell who a patient is; it stays in the run's folder

    @classmethod
    def load(cls, path: Path) -> Self:
        weights = read_torch(path)
        stored = weights.pop(RECORD_KEY, None) if isinstance(weights, dict) else None
        if not isinstance(stored, dict):
            raise InputError(f"{path}: isn't a uqrecon checkpoint; give the model.pt that training wrote")
        if stored.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{path}: has format version {stored.get('format_version')}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade uqrecon"
            )
        try:
            record = Record.model_validate(stored | {"format_version": FORMAT_VERSION})
        except ValidationError as error:
            raise InputError(f"{path}: its record is damaged ({describe(error)})") from error
        for key, weight in weights.items():
            if not (isinstance(weight, Tensor) and weight.isfinite().all()):
                raise InputError(f"{path}: its weights aren't finite, at {key}")
        beside = path.with_name(SEEN_FILE)
        with reading(beside):
            private = json.loads(beside.read_bytes()) if looks_ours(beside) else {}
        return cls(record, weights, stored, private["marks"] if private.get("scans") == record.seen else {})

    @property
    def seen(self) -> Seen:
        """For each split, all that is known here of its patients."""
        return merged(self.record.seen, self.private)

    @property
    def shareable(self) -> Seen:
        """What a checkpoint made from this one may hold. In format version 1, scans and names can't be told apart."""
        return self.record.seen if self.as_stored()["format_version"] > 1 else {}

    def restore(self, network: HyperDM) -> None:
        expected = {key: value.shape for key, value in network.state_dict().items()}
        for key in sorted(expected.keys() | self.weights.keys()):
            if getattr(self.weights.get(key), "shape", None) != expected.get(key, False):
                raise InputError(f"the checkpoint's weights don't match its architecture, at {key}")
        network.load_state_dict(self.weights)

    def as_stored(self) -> dict[str, Any]:
        return self.stored or self.record.model_dump(mode="json")

    def save(self, path: Path) -> None:
        write_torch(path, self.weights | {RECORD_KEY: self.as_stored()})
        if self.private and keeps_ledger(path.parent):
            write_json(path.with_name(SEEN_FILE), {"scans": self.record.seen, "marks": self.private})

    @cached_property
    def digest(self) -> str:
        """Changes with anything that could change a result. A file keeps its digest in every release."""
        decisive = {key: value for key, value in self.as_stored().items() if key not in ("phases", "seen")}
        digest = hashlib.sha256(to_json(decisive))
        for key in sorted(self.weights):
            digest.update(self.weights[key].contiguous().numpy().tobytes())
        return digest.hexdigest()[:16]


def merged(*parts: Seen) -> Seen:
    splits = dict.fromkeys(split for part in parts for split in part)
    return {split: sorted({mark for part in parts for mark in part.get(split, ())}) for split in splits}


def read_torch(path: Path) -> Any:
    """Tensors and plain data only: a file that would run code is refused."""
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError) as error:
        raise InputError(f"{path}: isn't a checkpoint of plain weights, or is truncated") from error

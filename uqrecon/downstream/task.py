"""What segmentation and classification share: settings, inputs and the stored model."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from uqrecon.data.cache import SliceCache
from uqrecon.devices import choose_device
from uqrecon.downstream.blueprints import NetworkDefinition
from uqrecon.downstream.channels import ChannelScaling
from uqrecon.downstream.export import Entry, Export
from uqrecon.errors import InputError, describe, reading
from uqrecon.model.checkpoint import read_torch
from uqrecon.model.layers import reduced_precision
from uqrecon.settings import Settings

RECORD_KEY = "uqrecon_task"


class TaskRecord(BaseModel):
    """What a task's `model.pt` holds beside its weights. Version 1 has no `network`."""

    format_version: Literal[1, 2] = 2
    task: str
    setting: int
    size: int
    labels: list[str]
    scaling: ChannelScaling
    network: NetworkDefinition | None = None


class Task(ABC):
    """Setting 1 trains on originals, 2 on reconstructions, and 3 on those with AU and EU."""

    name: str

    def __init__(self, **values: Any) -> None:
        self.settings = settings = Settings(**values)
        self.device = choose_device(settings.device)
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError("downstream tasks run in one process; start them without torchrun")
        if settings.dataset_dir is None or (settings.steps is None and settings.checkpoint is None):
            raise InputError(f"{'checkpoint' if settings.dataset_dir else 'dataset_dir'} isn't set")
        self.export = Export.read(settings.dataset_dir, SliceCache(None, settings.output_dir))
        self.stored = self.read_checkpoint(settings.checkpoint) if settings.checkpoint else None
        self.setting: int
        self.size: int
        self.setting, self.size = (
            (self.stored[0].setting, self.stored[0].size) if self.stored else (settings.setting, settings.size)
        )
        if self.setting == 3 and settings.source != "recon":
            raise InputError(f"setting 3 adds the reconstruction's AU and EU, so source can't be {settings.source}")
        self.inputs = (settings.source, "au", "eu") if self.setting == 3 else (settings.source,)
        self.training_inputs = ("truth",) if self.setting == 1 else self.inputs
        self.channels = len(self.inputs)
        labelled = [entry for entry in self.export.entries if self.is_labelled(entry)]
        self.training = [entry for entry in labelled if entry.split in ("training", "calibration")]
        if not (self.training or self.stored):
            raise InputError(f"{settings.dataset_dir}: has no training cases with labels for {self.name}")
        self.export.refuse_leaks({entry.patient for entry in self.training})
        self.labels = self.stored[0].labels if self.stored else self.find_labels(labelled)
        self.scaling: ChannelScaling

    def read_checkpoint(self, path: Path) -> tuple[TaskRecord, dict[str, Tensor]]:
        weights = read_torch(path)
        with reading(path):
            if RECORD_KEY not in weights or weights[RECORD_KEY]["task"] != self.name:
                raise InputError(f"isn't a {self.name} model")
            try:
                record = TaskRecord(**weights.pop(RECORD_KEY))
            except ValidationError as error:
                raise InputError(f"is damaged, or from a later release ({describe(error)})") from error
            if record.scaling.relative != self.export.relative:
                raise InputError("was trained on the other modality")
        return record, weights

    def record(self, network: NetworkDefinition | None) -> TaskRecord:
        return TaskRecord(
            task=self.name,
            setting=self.setting,
            size=self.size,
            labels=self.labels,
            scaling=self.scaling,
            network=network,
        )

    def image(self, entry: Entry, kinds: tuple[str, ...], index: int) -> Tensor:
        return self.scaling(self.export.maps(entry, kinds, index))

    def logits(self, network: nn.Module, images: Tensor) -> Tensor:
        with reduced_precision(self.device, True):
            return network(images.to(self.device, memory_format=torch.channels_last)).float()

    def find_labels(self, entries: list[Entry]) -> list[str]:
        return ["lesion"]

    @abstractmethod
    def is_labelled(self, entry: Entry) -> bool: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """One augmented training input and its target."""

    @abstractmethod
    def loss(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def predict(self, network: nn.Module, entries: list[Entry]) -> dict[str, Any]:
        """Write the predictions, and score the entries that have labels."""

"""Carries measurements from a worker process, which computes on the CPU, to the device that trains."""

import io
import pickle
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

DEVICE = "device"


@dataclass(frozen=True)
class Parcel:
    """Any object, such as a user's own physics, with its tensors apart so that they go through shared memory."""

    pickled: bytes
    tensors: list[Tensor]

    @classmethod
    def of(cls, content: Any) -> Parcel:
        buffer = io.BytesIO()
        packer = Packer(buffer)
        packer.dump(content)
        return cls(buffer.getvalue(), packer.tensors)

    def pin_memory(self) -> Parcel:
        """A DataLoader calls this in a thread of its own."""
        return replace(self, tensors=[tensor.pin_memory() for tensor in self.tensors])

    def open_on(self, device: torch.device) -> Any:
        """The content, with every tensor on the device, and the device in place of any that it named."""
        return Unpacker(self, device).load()


class Packer(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.tensors: list[Tensor] = []

    def persistent_id(self, value: Any) -> int | str | None:
        if type(value) is Tensor:
            self.tensors.append(value.contiguous())
            return len(self.tensors) - 1
        return DEVICE if isinstance(value, torch.device) else None


class Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel, device: torch.device) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        self.tensors, self.device = parcel.tensors, device

    def persistent_load(self, place: Any) -> Tensor | torch.device:
        return self.device if place == DEVICE else self.tensors[place].to(self.device, non_blocking=True)

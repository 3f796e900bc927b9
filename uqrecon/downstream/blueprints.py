"""A task's network as plain data, so that its checkpoint can rebuild it."""

from functools import partial
from typing import Literal, Self

from monai.networks import nets
from pydantic import BaseModel, JsonValue, ValidationError
from torch import nn

# A config's `network_def`: with `_mode_: callable`, its class and arguments; without, the network itself.
type NetworkDef = partial[nn.Module] | nn.Module


class NetworkDefinition(BaseModel):
    """The names are a fixed list, so that a checkpoint can't choose what code runs."""

    name: Literal["UNet", "DynUNet", "BasicUNet", "AttentionUnet", "SegResNet", "resnet18", "resnet34", "resnet50"]
    arguments: dict[str, JsonValue]

    @classmethod
    def of(cls, network_def: NetworkDef) -> Self | None:
        """None for a network that isn't on the list, or whose arguments aren't plain data."""
        if isinstance(network_def, partial) and network_def.func is getattr(nets, network_def.func.__name__, None):
            try:
                return cls.model_validate({"name": network_def.func.__name__, "arguments": network_def.keywords})
            except ValidationError:
                pass
        return None

    def build(self) -> nn.Module:
        return getattr(nets, self.name)(**self.arguments)


def build(network_def: NetworkDef) -> nn.Module:
    return network_def() if isinstance(network_def, partial) else network_def

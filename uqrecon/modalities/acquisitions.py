"""The acquisitions that a run applies."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from uqrecon.errors import InputError
from uqrecon.modalities.base import Modality
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.physics.acquisition import Acquisition


@dataclass(frozen=True)
class Acquisitions:
    """The first of `each` is the default. The user set the `asked` fields. Training draws from `mix`."""

    each: list[Acquisition]
    asked: frozenset[str]
    mix: list[Acquisition]


def choose_acquisitions(
    modality: Modality,
    checkpoint: Checkpoint | None = None,
    several: bool = False,
    vary: bool = True,
    mixed: bool = True,
    **values: Any,
) -> Acquisitions:
    """The checkpoint's or the modality's acquisitions, under every combination of the values that were set.

    Only a run that takes `several` goes past the first of them, and only if it may `vary` them. Then, if `mixed`,
    training also draws the modality's flawed and random acquisitions.
    """
    asked = {name: given for name, given in values.items() if given is not None}
    for name, given in asked.items():
        if name not in modality.settings:
            kind = modality.name.upper()
            raise InputError(f"{name} doesn't apply to {kind}, which takes {', '.join(modality.settings)}")
        if len(given) > 1 and not several:
            raise InputError(f"{name} takes one value here; only train, calibrate and evaluate take several")
    if "photons" in asked:
        asked["photons"] = [None if count == math.inf else count for count in asked["photons"]]
    defaults = checkpoint.record.acquisitions if checkpoint else modality.acquisitions
    combined = [
        Acquisition(**default.model_dump() | dict(zip(asked, chosen, strict=True)))
        for default in (defaults if several and vary else defaults[:1])
        for chosen in itertools.product(*asked.values())
    ]
    each = list(dict.fromkeys(combined))
    return Acquisitions(each, frozenset(asked), modality.training_mix(each, asked) if vary and mixed else each)

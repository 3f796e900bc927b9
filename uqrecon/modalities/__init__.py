"""One object for each modality. Only the look-ups here know their names."""

from typing import Any

from uqrecon.data.scan import Scan
from uqrecon.errors import InputError, reading
from uqrecon.modalities.base import Modality
from uqrecon.modalities.ct import CT, has_air
from uqrecon.modalities.mri import MRI
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.user_code import name_of

MODALITIES: dict[str, type[CT] | type[MRI]] = {"ct": CT, "mri": MRI}
DEFAULT = "ct"


def modality_named(
    name: str, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
) -> Modality:
    if name not in MODALITIES:
        raise InputError(f"modality is '{name}'; it must be {' or '.join(MODALITIES)}")
    return MODALITIES[name](intensity_range, options)


def custom_name(modality: Modality) -> str | None:
    """The name of a user's own subclass."""
    return None if type(modality) in MODALITIES.values() else name_of(modality)


def recognise(scan: Scan) -> str:
    """From the header; failing that, an image with air near −1000 is CT."""
    with reading(scan.path):
        if scan.modality is None and not has_air(scan.load(truth=True)["image"]):
            raise InputError("has no air near −1000 and doesn't say what it is; set modality to mri or ct")
    return scan.modality or "ct"


def choose_modality(
    name: str,
    checkpoint: Checkpoint | None = None,
    intensity_range: tuple[float, float] | None = None,
    options: dict[str, Any] | None = None,
) -> Modality:
    """With the physics that a checkpoint's weights rely on; or else with the `options`, or a new model's."""
    if checkpoint is None:
        return modality_named(name, intensity_range, options)
    return modality_named(name, intensity_range or checkpoint.record.intensity_range, checkpoint.record.physics)

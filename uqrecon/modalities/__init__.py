"""One object for each modality. Only the look-ups here know their names."""

from typing import Any

from uqrecon.data.scan import Scan
from uqrecon.errors import InputError, reading
from uqrecon.modalities.base import Modality
from uqrecon.modalities.ct import CT, has_air
from uqrecon.modalities.mri import MRI

MODALITIES: dict[str, type[CT] | type[MRI]] = {"ct": CT, "mri": MRI}
DEFAULT = "ct"


def modality_named(
    name: str, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
) -> Modality:
    if name not in MODALITIES:
        raise InputError(f"modality is '{name}'; it must be {' or '.join(MODALITIES)}")
    return MODALITIES[name](intensity_range, options)


def recognise(scan: Scan) -> str | None:
    """From the header; failing that, an image with air near −1000 is CT."""
    with reading(scan.path):
        return scan.modality or ("ct" if has_air(scan.load(truth=True)["image"]) else None)

"""Finds a checkpoint, and builds its network as MONAI's own tools expect one: an image in, maps out."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqrecon.data.image import Image
from uqrecon.data.scan import Volume
from uqrecon.devices import choose_device
from uqrecon.errors import InputError
from uqrecon.inference.methods import Sampler
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.modalities import choose_modality, modality_named
from uqrecon.modalities.acquisitions import choose_acquisitions
from uqrecon.modalities.transforms import Measured
from uqrecon.model.architecture import Architecture
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.model.network import DENOISERS, HyperDM
from uqrecon.resources import BUNDLES
from uqrecon.user_code import name_of, resolve


def shipped_checkpoint(modality: str, model: str | None, bundle_root: Path | str | None = None) -> Path:
    """EUDiff is the default. A copy of a bundle uses its own weights."""
    name = "model" if model in (None, "eudiff") else model
    if not (path := Path(bundle_root or BUNDLES / f"uqrecon_{modality}") / "models" / f"{name}.pt").is_file():
        raise InputError(f"{path}: no such checkpoint; set model to hyperdm, audiff or eudiff, or give a checkpoint")
    return path


def find_checkpoint(
    path: Path | str | None,
    modality: str | None = None,
    model: str | None = None,
    bundle_root: Path | str | None = None,
    required: bool = True,
) -> Checkpoint | None:
    """The checkpoint at `path`; or else, if one is `required`, the bundle's own."""
    if path is None and not required:
        return None
    path = Path(path or shipped_checkpoint(modality_named(str(modality)).name, model, bundle_root))
    checkpoint = Checkpoint.load(path)
    record = checkpoint.record
    if modality not in (None, record.modality):
        asked, found = str(modality).upper(), record.modality.upper()
        raise InputError(f"the modality setting says {asked}, but the checkpoint {path} says {found}")
    if model not in (None, record.model):
        raise InputError(f"{path}: holds the {record.model} model, but this run needs {model}")
    return checkpoint


class BundledNetwork(HyperDM):
    """Measures an image the default way. Real measurements and error bars need the configs or `uqrecon.load`."""

    modality: str
    checkpoint: Checkpoint | None

    def forward(self, images: Tensor) -> Tensor:
        """(batch, 1, height, width) or (batch, 1, x, y, z) in real units, to the reconstruction, AU and EU."""
        modality = choose_modality(self.modality, self.checkpoint)
        measure = Measured(modality, choose_acquisitions(modality, self.checkpoint), self.device)
        reconstructor, outputs = Reconstructor(Sampler(self, self.checkpoint), measure), []
        for image in images:
            scan = Image(image[0].mT, np.diag([-1, -1, 1, 1])) if images.ndim == 4 else Image(image)
            scan.modality = self.modality
            results = list(reconstructor.slices(reconstructor.open(Volume.of(scan))))
            stacks = [np.stack([result.maps[kind] for result in results]) for kind in ("recon", "au", "eu")]
            outputs.append([stack[0] if images.ndim == 4 else scan.grid.to_file(stack) for stack in stacks])
        maps = torch.as_tensor(np.array(outputs), device=images.device)
        return maps + torch.zeros_like(images, dtype=maps.dtype)  # a MetaTensor hands on its affine


def build_network(
    checkpoint: Checkpoint | None,
    modality: str,
    device: str | torch.device = "auto",
    seed: int = 0,
    mixed_precision: bool = True,
    like: Checkpoint | None = None,
    denoiser: Any = None,
    begun_as: dict[str, Any] | None = None,
    **architecture: Any,
) -> BundledNetwork:
    """A checkpoint's network; or else a fresh one, shaped `like` another or as a resumed run's was `begun_as`.

    An `architecture` of None leaves them the choice.
    """
    kind, pattern = resolve("denoiser", denoiser, dict.fromkeys(DENOISERS)), checkpoint or like
    architecture["denoiser"] = name_of(kind) if kind else denoiser
    asked = {key: value for key, value in architecture.items() if value is not None}
    usual = pattern.record.architecture.model_dump() if pattern else begun_as
    usual = usual or modality_named(modality).architecture
    if denoiser == "plain" and not (checkpoint or begun_as):
        usual = {"channels": usual["channels"]}
    wanted = Architecture(**usual | asked)
    for key in asked if checkpoint else ():
        if getattr(wanted, key) != usual[key]:
            raise InputError(f"{key} is set to {asked[key]}, but the checkpoint's network has {usual[key]}")
    if kind is None and wanted.denoiser not in DENOISERS:
        raise InputError(f"the checkpoint's denoiser is your own {wanted.denoiser}; set denoiser to that name")
    network = BundledNetwork(wanted, seed, kind)
    network.modality, network.checkpoint, network.denoiser.mixed_precision = modality, pattern, mixed_precision
    if checkpoint:
        checkpoint.restore(network)
    return network.to(choose_device(device))

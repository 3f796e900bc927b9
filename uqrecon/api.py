"""The Python interface. It builds the same parts as the configs, so it gives the command line's numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqrecon.data.case import Case
from uqrecon.data.formats import ReadOptions
from uqrecon.data.image import Image
from uqrecon.data.labels import lesion_mask
from uqrecon.data.naming import folder_name
from uqrecon.data.readers import open_scan
from uqrecon.data.scan import Scan, Volume
from uqrecon.errors import InputError, naming, plain_errors
from uqrecon.inference.label_means import RegionHandler
from uqrecon.inference.methods import Sampler
from uqrecon.inference.networks import BundledNetwork, build_network, find_checkpoint
from uqrecon.inference.probes import ProbeHandler
from uqrecon.inference.reconstructor import Reconstructor
from uqrecon.inference.scoring import ScoreHandler
from uqrecon.memory import require
from uqrecon.modalities import DEFAULT, choose_modality, recognise
from uqrecon.modalities.acquisitions import choose_acquisitions
from uqrecon.modalities.transforms import Measured
from uqrecon.outputs.result import HeldResult, Result, SavedResult
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.configs import build, load_config, refuse_unknown, run_config
from uqrecon.settings import Settings, config_settings

type PathLike = str | Path


def one_case(path: PathLike, part: str | None, **settings: Any) -> Case:
    from uqrecon.pipeline.scans import Scans  # finding files takes the DICOM libraries, which arrays don't need

    cases = Scans(Path(path).expanduser(), **settings).found.cases
    chosen = [case for case in cases if part in (None, case.part, case.name)]
    if len(chosen) != 1:
        names = ", ".join(case.part or case.name for case in cases[:8])
        raise InputError(f"{path}: holds {len(cases)} cases ({names}); name one as part, or use reconstruct_all")
    return chosen[0]


def read(path: PathLike, part: str | None = None, **options: Any) -> Scan:
    """A file or folder as an `Image`, `Sinogram` or `KSpace`. `options` are the command's, such as `axes`."""
    with plain_errors():
        return open_scan(one_case(path, part, **dict(ReadOptions(**options))))


class Model:
    """Settings to run with: any of `configs/inference.json`. Each network is loaded once, when it is first needed."""

    def __init__(self, settings: dict[str, Any], overlays: Sequence[PathLike] = ()) -> None:
        self.settings, self.overlays = settings, overlays
        self.networks: dict[object, BundledNetwork] = {}
        checked = self.checked({})
        self.checkpoint = find_checkpoint(checked.checkpoint, checked.modality, checked.model, required=False)

    def checked(self, changes: dict[str, Any]) -> Settings:
        given = {key: value for key, value in (self.settings | changes).items() if value is not None and "#" not in key}
        defaults = config_settings("inference")
        refuse_unknown(given, defaults)
        with plain_errors():
            return Settings(**defaults | given)

    def reconstructor(self, scan: Scan, changes: dict[str, Any]) -> Reconstructor:
        settings, given = self.checked(changes), self.settings | changes
        loaded = None if changes.keys() & {"checkpoint", "modality", "model"} else self.checkpoint
        loaded = loaded or find_checkpoint(settings.checkpoint, settings.modality, settings.model, required=False)
        name = settings.modality or (loaded and loaded.record.modality) or scan.modality
        name = name or (DEFAULT if settings.intensity_range else recognise(scan))
        if self.overlays or any("#" in key for key in given):
            return build(load_config("inference", self.overlays, **given | {"modality": name}), "reconstructor")
        key = loaded.digest if loaded else name, settings.model, settings.device, settings.mixed_precision
        if key not in self.networks:
            loaded = loaded or find_checkpoint(None, name, settings.model)
            self.networks[key] = build_network(
                loaded, name, settings.device, mixed_precision=settings.mixed_precision, denoiser=settings.denoiser
            )
        network = self.networks[key]
        checkpoint = network.checkpoint
        modality = choose_modality(name, checkpoint, settings.intensity_range)
        asked = {field: getattr(settings, field) for field in Acquisition.model_fields}
        acquisitions = choose_acquisitions(modality, checkpoint, **asked)
        measure = Measured(modality, acquisitions, network.device, settings.image_size, scoring=False)
        drawn = settings.preset, settings.weight_sets, settings.trajectories, settings.sampler_steps
        sampler = Sampler(network, checkpoint, *drawn, settings.seed, settings.save_samples, settings.sample_kind)
        how = settings.method, settings.level, settings.slice_stride, settings.check
        return Reconstructor(sampler, measure, checkpoint, *how)

    def reconstruct(
        self, scan: Any, affine: Any = None, name: str | None = None, part: str | None = None, **changes: Any
    ) -> Result:
        """Reconstruct one scan in memory: a `KSpace`, a `Sinogram`, a path, or an image array in real units.

        An array is (x, y) or (x, y, z), with an `affine` as for `Image`.
        """
        settings, case = self.checked(changes), Case("array", Path("array"), patient="array")
        if affine is not None and isinstance(scan, str | Path | Scan):
            raise InputError("affine is for an image array; a file, Sinogram or KSpace has its own")
        if isinstance(scan, str | Path):
            options = {key: getattr(settings, key) for key in (*ReadOptions.model_fields, "annotations")}
            scan = open_scan(case := one_case(scan, part, **options))
        scan = scan if isinstance(scan, Scan) else Image(scan, affine)
        case = replace(case, name=folder_name(name), patient=folder_name(name)) if name else case
        with plain_errors():
            reconstructor = self.reconstructor(scan, changes)
        run = reconstructor.begin(Volume.of(scan, reconstructor.measure.thin), case)
        handlers = [*[ProbeHandler()] * settings.probes, ScoreHandler(), RegionHandler()]
        run.lesions = lesion_mask(case, scan, run.measured.grid)
        handlers[0].plan([case])
        with naming(scan.path):
            require(4 * (7 + settings.save_samples) * math.prod(run.grid.shape))  # every map is held
            slices = list(reconstructor.checked_slices(run))
            run.feed(slices, handlers)
        return HeldResult(run, slices)

    def reconstruct_all(
        self, paths: PathLike | Sequence[PathLike], output_dir: PathLike, **changes: Any
    ) -> list[SavedResult]:
        """Reconstruct files and folders into `output_dir`, with the tables and the report."""
        given = self.settings | changes | {"input": paths, "output_dir": output_dir}
        return [SavedResult(folder) for folder in run_config("inference", self.overlays, **given)]


def load(checkpoint: PathLike | None = None, overlays: Sequence[PathLike] = (), **settings: Any) -> Model:
    """A model from a checkpoint file, or else the shipped one for each scan's modality."""
    return Model({"checkpoint": checkpoint} | settings, overlays)


def train(model: str = "eudiff", overlays: Sequence[PathLike] = (), **settings: Any) -> Path:
    """Run `configs/train_MODEL.json`, and return the checkpoint's path."""
    if model not in ("hyperdm", "audiff", "eudiff"):
        raise InputError(f"model is '{model}'; it must be hyperdm, audiff or eudiff")
    return Path(run_config(f"train_{model}", overlays, **settings))


def calibrate(overlays: Sequence[PathLike] = (), **settings: Any) -> Path:
    """Run `configs/calibrate.json`, and return the new checkpoint's path."""
    return Path(run_config("calibrate", overlays, **settings))


def evaluate(overlays: Sequence[PathLike] = (), **settings: Any) -> list[SavedResult]:
    """Run `configs/evaluate.json`."""
    return [SavedResult(folder) for folder in run_config("evaluate", overlays, **settings)]

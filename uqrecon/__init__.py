"""Sparse-view CT and accelerated MRI reconstruction with error bars. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqrecon.api import Model, calibrate, evaluate, load, read, train
    from uqrecon.data.image import Image
    from uqrecon.data.kspace import KSpace
    from uqrecon.data.sinogram import Sinogram
    from uqrecon.errors import InputError
    from uqrecon.outputs.result import Result

__all__ = [
    "Image",
    "InputError",
    "KSpace",
    "Model",
    "Result",
    "Sinogram",
    "calibrate",
    "evaluate",
    "load",
    "read",
    "train",
]
__version__ = "0.1.0"
# The public names by module. Configs and users' code use only these, so modules are free to move.
PUBLIC = {
    "api": "Model calibrate evaluate load read train",
    "data.cache": "SliceCache",
    "data.image": "Image",
    "data.kspace": "KSpace",
    "data.sinogram": "Sinogram",
    "data.loading": "LoadSliced",
    "downstream.channels": "StackUncertaintyd",
    "downstream.classification": "Classification",
    "downstream.plan": "Plan",
    "downstream.segmentation": "Segmentation",
    "downstream.study": "run_study",
    "downstream.sweep": "run_sweep",
    "downstream.training": "run_task train_task",
    "errors": "InputError",
    "inference.evaluator": "Evaluator",
    "inference.methods": "Sampler",
    "inference.networks": "build_network find_checkpoint",
    "inference.probes": "ProbeHandler",
    "inference.reconstructor": "Reconstructor",
    "inference.label_means": "RegionHandler",
    "inference.run": "Handler",
    "inference.scoring": "ScoreHandler",
    "modalities": "choose_modality",
    "modalities.acquisitions": "choose_acquisitions",
    "modalities.base": "Modality Sample",
    "modalities.ct": "CT",
    "modalities.mri": "MRI",
    "modalities.transforms": "Augmentd Measured",
    "model.denoiser": "Condition Denoiser Encoding",
    "model.split": "SplitDenoiser",
    "outputs.maps": "FastmriWriter NiftiWriter",
    "outputs.pictures": "PictureWriter",
    "outputs.report": "ReportWriter",
    "outputs.result": "Result",
    "outputs.folder_tables": "TableWriter",
    "physics.measurement": "Measurement Physics",
    "pipeline.calibrate": "run_calibration",
    "pipeline.conditions": "run_evaluation",
    "pipeline.configs": "bundle_root check_settings",
    "pipeline.reconstruct": "run_inference",
    "pipeline.scans": "Scans modality_name split_scans",
    "pipeline.simulate": "run_simulation",
    "pipeline.train": "hyperdm_steps run_training",
    "ranks": "join_ranks",
    "training.handlers": "LogHandler ProgressHandler ValidationHandler",
    "training.objectives": "AUDiffObjective EUDiffObjective HyperDMObjective Objective",
    "training.batches": "TrainingSlices",
    "training.trainer": "Trainer",
}
HOMES = {name: module for module, names in PUBLIC.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    """A name is imported on first use, which keeps `--help` off torch, and arrays off MONAI's slow import."""
    if name not in HOMES:
        raise AttributeError(f"module 'uqrecon' has no attribute '{name}'")
    return getattr(import_module(f"uqrecon.{HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *HOMES]

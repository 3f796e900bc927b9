"""Sparse-view CT and accelerated MRI reconstruction with error bars. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqrecon.api import InputError, Model, Result, calibrate, evaluate, load, train

__all__ = ["InputError", "Model", "Result", "calibrate", "evaluate", "load", "train"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """The API is imported on first use, which keeps `uqrecon --help` off MONAI's slow import."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("uqrecon.api"), name)

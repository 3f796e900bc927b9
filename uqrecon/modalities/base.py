"""What the rest of the product asks of a modality."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.ndimage
from pydantic import BaseModel, ConfigDict
from torch import Tensor

from uqrecon.data.grid import Grid
from uqrecon.data.scan import Batch, Scan, Volume
from uqrecon.physics.acquisition import Acquisition
from uqrecon.physics.measurement import Measurement

SOURCES = {
    "simulated": "simulated from your image; not an enhancement",
    "undersampled": "undersampled from your fully sampled measurement",
    "measured": "reconstructed from your measurement",
}


@dataclass(frozen=True)
class Sample:
    """A measured batch. `truth` is on the network's scale and grid. `source` is a key of `SOURCES`."""

    measurement: Measurement
    truth: Tensor | None
    source: str


@dataclass(frozen=True)
class Reference:
    """How a case is scored: its data range, the value above which is body, and the window that PSNR looks at."""

    low: float
    span: float
    body_above: float
    window: tuple[int, int] | None = None

    def body(self, truth: np.ndarray) -> np.ndarray:
        """The outline, filled: whatever the background doesn't reach from the edge."""
        background, _ = scipy.ndimage.label(np.pad(truth <= self.body_above, 1, constant_values=True))
        return np.asarray(background[1:-1, 1:-1] != background[0, 0])


@dataclass(frozen=True)
class Phantom:
    """(slices, rows, columns) of values and of lesion masks, and (slice, label) pairs."""

    image: np.ndarray
    mask: np.ndarray
    classes: list[tuple[int, str]]
    field_of_view: float


class Options(BaseModel):
    """A modality's choices of physics, which a checkpoint stores because its weights rely on them.

    A field's default is what a checkpoint that doesn't name it was trained with.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")


class Modality(ABC):
    """
    Attributes:
        settings: The `Acquisition` fields that it uses.
        score_unit, score_span: The unit of RMSE and widths, and the data range in that unit.
        misfit_limit, slips: The most that a sound measurement leaves unexplained, and the likely causes of more.
        architecture, fresh_options: What a model gets that is trained from nothing.
    """

    name: str
    architecture: dict[str, Any]
    fresh_options = Options()
    direct_name: str
    unit: str
    score_unit: str
    score_span: float
    settings: tuple[str, ...]
    acquisitions: tuple[Acquisition, ...]
    intensity_range: tuple[float, float] | None = None
    has_lungs = False
    misfit_limit = 0.3
    slips = "the data or their description are wrong"

    def __init__(
        self, intensity_range: tuple[float, float] | None = None, options: dict[str, Any] | None = None
    ) -> None:
        self.intensity_range = intensity_range
        self.options = self.fresh_options if options is None else type(self.fresh_options)(**options)

    def suited_to(self, volume: Volume) -> Modality:
        """The modality in the units and scale that this scan calls for."""
        return self

    def training_mix(self, acquisitions: list[Acquisition], asked: Collection[str]) -> list[Acquisition]:
        """What training draws from, for a model that is to serve `acquisitions`. The user set the `asked` fields."""
        return acquisitions

    @abstractmethod
    def check(self, volume: Volume, asked: Collection[str]) -> list[str]:
        """Refuse a scan that isn't of this modality or can't use an `asked` setting, and say what will be clipped."""

    @abstractmethod
    def truth(self, batch: Batch, grid: Grid) -> Tensor:
        """The complete scan's slices in real units, on the outputs' grid."""

    @abstractmethod
    def measure(self, batch: Batch, grid: Grid, acquisition: Acquisition, thin: bool) -> Sample:
        """A fully sampled sinogram is thinned only if `thin`. Noise and masks follow from the batch's `keys`."""

    @abstractmethod
    def observe(self, sample: Sample) -> tuple[str, dict[str, float]]:
        """The kind of measurement, and the numbers that decide whether a calibration applies."""

    @abstractmethod
    def declare(self, acquisition: Acquisition, source: str) -> str:
        """The acquisition in words."""

    @abstractmethod
    def reference(self, scan: Scan, images: Callable[[], Iterable[np.ndarray]]) -> Reference:
        """`images` gives the truth slice by slice, or else the reconstruction."""

    @abstractmethod
    def windows(self, reference: Reference) -> dict[str, tuple[float, float]]:
        """Display ranges by name."""

    @abstractmethod
    def phantom(self, size: int, slices: int, rng: np.random.Generator) -> Phantom: ...

    @abstractmethod
    def vary(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Training augmentation of the anatomy and contrast, in real units."""

    @abstractmethod
    def export(self, sample: Sample, grid: Grid) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """A measurement file's arrays: those with a slice axis, and the rest."""

    def tissues(self, truth: np.ndarray) -> dict[str, np.ndarray]:
        return {}

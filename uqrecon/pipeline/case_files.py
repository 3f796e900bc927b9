"""The maps of one case, as files."""

from pathlib import Path

import h5py
import numpy as np

from uqrecon.data.grid import Grid
from uqrecon.data.nifti import MapFile, write_nifti
from uqrecon.files import atomic
from uqrecon.inference.reconstructor import SliceResult


class CaseFiles:
    """Without a calibration `factor`, the error head's map is written under a name that claims no level.

    `for_tasks` adds the truth and the FBP or zero-filled image, which downstream tasks compare with.
    """

    def __init__(
        self, folder: Path, name: str, grid: Grid, factor: float | None, samples: int, for_tasks: bool
    ) -> None:
        self.grid, self.factor, self.label = grid, factor, folder / f"{name}_label.nii.gz"
        bar = "uncalibrated_error" if factor is None else "halfwidth"
        kinds = ["recon", "au", "eu", bar, *(f"sample_{number:03}" for number in range(samples))]
        kinds += ["truth", "direct"] if for_tasks else []
        self.maps = {kind: MapFile(folder / f"{name}_{kind}.nii.gz") for kind in kinds}

    def add(self, result: SliceResult) -> None:
        maps = result.maps
        slices = [maps.recon, maps.au, maps.eu, (self.factor or 1) * maps.predicted, *result.samples]
        slices += [] if maps.truth is None else [maps.truth, maps.direct]
        for file, image in zip(self.maps.values(), slices, strict=False):
            file.append(image)

    def reconstruction(self) -> np.ndarray:
        return self.maps["recon"].stack(self.grid)

    def write_fastmri(self, path: Path) -> None:
        """In the form that fastMRI's scorer and leaderboard read."""
        with atomic(path) as partial, partial.open("wb+") as raw, h5py.File(raw, "w") as file:
            file["reconstruction"] = self.reconstruction()

    def finish(self, description: str, lesions: np.ndarray | None) -> dict[str, str]:
        """Each map's file name."""
        for kind, file in self.maps.items():
            file.finish(self.grid, f"{kind}: {description}")
        names = {kind: file.path.name for kind, file in self.maps.items()}
        if lesions is None:
            return names
        write_nifti(self.label, lesions, self.grid, "label")
        return names | {"label": self.label.name}

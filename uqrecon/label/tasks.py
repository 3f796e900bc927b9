"""The models that the server offers. Each turns a finished reconstruction into one volume and a JSON object."""

import tempfile
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from uqrecon.data.grid import Grid
from uqrecon.data.map_files import placed_header, write_nrrd
from uqrecon.errors import InputError
from uqrecon.files import write_json
from uqrecon.label.studies import about, maps_of
from uqrecon.outputs.result import Result, SavedResult
from uqrecon.pipeline.configs import run_config


def reply_file(voxels: np.ndarray, grid: Grid, extension: str) -> str:
    """A temporary file, which the server deletes once it is sent. 3D Slicer asks for .nrrd."""
    if extension not in (".nii.gz", ".nii", ".nrrd"):
        raise InputError(f"result_extension is '{extension}'; it must be .nii.gz, .nii or .nrrd")
    with tempfile.NamedTemporaryFile(suffix=extension, delete=False) as file:
        if extension == ".nrrd":
            write_nrrd(Path(file.name), grid.to_stack(voxels), grid)
        else:
            nib.save(nib.Nifti1Image(voxels, None, placed_header(grid), dtype=voxels.dtype), file.name)
        return file.name


class Task(InferTask):
    def is_valid(self) -> bool:
        return True

    def volume(self, result: Result, request: dict[str, Any]) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        result: Result = request["result"]
        voxels = self.volume(result, self.config() | request)
        told = {
            key: result.summary[key]
            for key in ("source", "unit", "model", "calibration", "metrics", "flags", "warnings")
        }
        return reply_file(voxels, result.grid, request.get("result_extension") or ".nii.gz"), told | {
            "label_names": self.labels
        }


class Reconstruction(Task):
    def __init__(self) -> None:
        super().__init__(
            InferType.OTHERS, {}, 3, "The reconstruction, as floats in real units. Its maps go to the datastore."
        )

    def volume(self, result: Result, request: dict[str, Any]) -> np.ndarray:
        return result.recon


class UnreliableRegions(Task):
    def __init__(self) -> None:
        text = "Where the error bar is wider than ±threshold, in real units. 0 means 100 HU, or 10% in MRI."
        super().__init__(InferType.SEGMENTATION, {"unreliable": 1}, 3, text, {"threshold": 0.0})

    def volume(self, result: Result, request: dict[str, Any]) -> np.ndarray:
        if result.halfwidth is None:
            raise InputError(result.summary["warnings"][-1])
        threshold = request["threshold"]
        if not isinstance(threshold, int | float) or threshold < 0:
            raise InputError(f"threshold is {threshold!r}; it must be a number from 0")
        usual = 100.0 if result.summary["unit"] == "HU" else 0.1 * np.percentile(result.recon, 99)
        return (result.halfwidth > (threshold or usual)).astype(np.uint8)


class Segmenter(Task):
    def __init__(self, checkpoint: Path) -> None:
        super().__init__(
            InferType.SEGMENTATION, {"lesion": 1}, 3, "Your segmenter, on the reconstruction and its maps."
        )
        self.checkpoint = checkpoint

    def volume(self, result: Result, request: dict[str, Any]) -> np.ndarray:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            saved = result if isinstance(result, SavedResult) else SavedResult(result.save(scratch / "upload"))
            write_json(
                scratch / "datalist.json",
                about(saved) | {"test": [maps_of(saved) | {"case": "case", "patient": "case"}]},
            )
            run_config("segment", dataset_dir=scratch, checkpoint=self.checkpoint, output_dir=scratch / "out")
            mask: Any = nib.load(scratch / "out" / "masks" / "case_mask.nii.gz")
            return np.asarray(mask.dataobj)

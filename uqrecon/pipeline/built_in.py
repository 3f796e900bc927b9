"""The built-in data set."""

from pathlib import Path

from uqrecon import ranks
from uqrecon.data.grid import Grid, centred_affine
from uqrecon.data.map_files import write_nifti
from uqrecon.files import atomic, write_json
from uqrecon.modalities.base import Modality
from uqrecon.seeds import numpy_rng

SIZE, SLICES = 128, 4


def write_phantoms(parent: Path, modality: Modality, patients: int, size: int, seed: int) -> Path:
    """A folder of labelled phantoms with a datalist, made once."""
    folder = parent / f"{modality.name}_{patients}_of_{size}_seed_{seed}"
    if ranks.is_main() and not folder.exists():
        with atomic(folder) as partial:
            entries = []
            for number in range(patients):
                phantom, name = (
                    modality.phantom(size, SLICES, numpy_rng(seed, "phantom", number)),
                    f"phantom_{number:03}",
                )
                shape, pixel = (size, size, SLICES), phantom.field_of_view / size
                grid = Grid(shape, centred_affine(shape, (pixel, pixel, 2 * pixel + 1)))
                write_nifti(partial / f"{name}.nii.gz", phantom.image, grid, "phantom")
                write_nifti(partial / f"{name}_mask.nii.gz", phantom.mask, grid, "phantom")
                files = {"image": f"{name}.nii.gz", "label": f"{name}_mask.nii.gz", "patient": f"{name}_seed_{seed}"}
                entries.append(files | {"classes": [], "slice_classes": phantom.classes})
            write_json(partial / "datalist.json", {"modality": modality.name, "training": entries})
    ranks.barrier()
    return folder

"""Says how a file, folder or checkpoint will be read."""

from collections.abc import Iterator
from pathlib import Path

import nibabel as nib

from uqrecon.data.case import Case
from uqrecon.data.readers import open_scan
from uqrecon.errors import InputError
from uqrecon.modalities import modality_named, recognise
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.job import find_data
from uqrecon.pipeline.reconstruct import refuse_failures
from uqrecon.uncertainty.calibration import Calibration


def describe_checkpoint(path: Path) -> Iterator[str]:
    checkpoint = Checkpoint.load(path)
    record, modality = checkpoint.record, modality_named(checkpoint.record.modality)
    parameters = sum(weight.numel() for weight in checkpoint.weights.values())
    yield f"{path.name}: {record.model} for {modality.name.upper()}, format version {record.format_version}"
    yield f"  {record.architecture.denoiser} denoiser, {parameters:,} parameters, digest {checkpoint.digest}"
    yield f"  trained on {record.trained_on}: " + ", ".join(f"{p['name']} {p['steps']} steps" for p in record.phases)
    yield f"  by default measures with {modality.declare(record.acquisitions[0], 'simulated')}"
    for calibration in (Calibration(**stored) for stored in record.calibrations):
        yield f"  calibrated on {calibration.patients} patients ({calibration.source}): {calibration}"


def describe_case(case: Case, declared: str | None, listed: bool) -> Iterator[str]:
    scan = open_scan(case)
    grid, name = scan.grid, declared or recognise(scan)
    spacing = " × ".join(f"{size * grid.millimetres:.4g}" for size in nib.affines.voxel_sizes(grid.affine))
    yield f"{case.name}: {name.upper() if name else 'modality unknown (set it)'}, patient {case.patient}" + (
        f", {case.split}" if listed else ""
    )
    yield f"  {' × '.join(map(str, grid.shape))} voxels of {spacing} mm, axes {''.join(nib.aff2axcodes(grid.affine))}"
    yield f"  {scan.slices} slice{'s' * (scan.slices > 1)} along axis {grid.axes[0]}"
    yield f"  {scan.describe()}"
    labels = [f"mask {case.label.name}"] if case.label else []
    labels += ["nodule at ({:g}, {:g}, {:g}), {:g} mm".format(*sphere) for sphere in case.spheres or ()]
    labels += [*(case.classes or ()), *(f"{label} in slice {index}" for index, label in case.slice_classes)]
    yield from (f"  {line}" for line in [*scan.notes, *(f"label: {label}" for label in labels)])


def info(path: Path, annotations: Path | None = None) -> Iterator[str]:
    if path.suffix.lower() in (".pt", ".pth"):
        yield from describe_checkpoint(path)
        return
    dataset = find_data([path], annotations)
    results: list[InputError | None] = []
    for case in dataset.cases:
        try:
            yield from list(describe_case(case, dataset.modality, dataset.listed))
            results.append(None)
        except InputError as error:
            results.append(error)
    refuse_failures(results, "the others can be read")

"""Says how a file, folder or checkpoint will be read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel as nib

from uqrecon.data.case import Case
from uqrecon.data.readers import open_scan
from uqrecon.data.scan import Volume
from uqrecon.errors import InputError
from uqrecon.modalities import modality_named
from uqrecon.modalities.ct import has_air
from uqrecon.model.checkpoint import Checkpoint
from uqrecon.pipeline.scans import Scans
from uqrecon.uncertainty.calibration import Calibration
from uqrecon.uncertainty.matching import in_words, ranges


def describe_checkpoint(path: Path) -> Iterator[str]:
    checkpoint = Checkpoint.load(path)
    record, modality = checkpoint.record, modality_named(checkpoint.record.modality)
    parameters = sum(weight.numel() for weight in checkpoint.weights.values())
    version = checkpoint.as_stored()["format_version"]
    yield f"{path.name}: {record.model} for {modality.name.upper()}, format version {version}"
    yield f"  {record.architecture.denoiser} denoiser, {parameters:,} parameters, digest {checkpoint.digest}"
    yield f"  trained on {record.trained_on}: " + ", ".join(f"{p['name']} {p['steps']} steps" for p in record.phases)
    yield f"  by default measures with {modality.declare(record.acquisitions[0], 'simulated')}"
    if record.method:
        yield f"  its calibrations are for the method {record.method.name}"
    for calibration in (Calibration(**stored) for stored in record.calibrations):
        yield f"  calibrated on {calibration.patients} patients ({calibration.source}): {calibration}"
        if calibration.broad:
            yield "    " + "; ".join(f"{name} {in_words(*span)}" for name, span in ranges(calibration).items())


def describe_case(case: Case, declared: str | None, listed: bool) -> Iterator[str]:
    scan = open_scan(case)
    grid, name = scan.grid, declared or scan.modality
    if name is None:
        stacks = Volume.of(scan).stacks  # a damaged file must fail here, and not pass for an unknown modality
        name = "ct" if has_air(stacks["image"]) else None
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


def describe_path(path: Path, **settings: Any) -> Iterator[str | InputError]:
    if path.suffix.lower() in (".pt", ".pth"):
        yield from describe_checkpoint(path)
        return
    dataset = Scans(path, **settings).found
    for case in dataset.cases:
        try:
            yield from list(describe_case(case, dataset.modality, dataset.listed))
        except InputError as error:
            yield error


def info(paths: list[Path], **settings: Any) -> None:
    """One bad file doesn't stop the others."""
    failures = []
    for path in paths:
        try:
            for line in describe_path(path, **settings):
                if isinstance(line, InputError):
                    failures.append(line)
                else:
                    print(line)
        except InputError as error:
            failures.append(error)
    if failures:
        raise InputError("\n".join(map(str, failures)))

"""Writes the measurement of an image as a sinogram or k-space file."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from uqrecon.data.formats import ARRAY_SUFFIXES, suffix_of
from uqrecon.data.readers import open_scan
from uqrecon.data.readers.arrays import write_arrays
from uqrecon.data.scan import Volume
from uqrecon.errors import InputError, naming
from uqrecon.inference.measured import MeasuredScan
from uqrecon.modalities.transforms import Measured
from uqrecon.pipeline.scans import Scans


def run_simulation(scans: Scans, measure: Measured, output_dir: Path, seed: int) -> list[Path]:
    """The output is one .npz or .h5 file, or a folder that gets CASE.npz for each case."""
    if measure.acquisitions.each[0].simulator == "broad":
        raise InputError("simulator is broad, which draws a scanner for each slice, but a file has one; use realistic")
    cases, single = scans.found.cases, suffix_of(output_dir) in ARRAY_SUFFIXES
    if single and len(cases) > 1:
        raise InputError(f"{output_dir}: is one file, but there are {len(cases)} cases; give a folder")
    paths = [output_dir if single else output_dir / f"{case.name}.npz" for case in cases]
    for path in paths:
        if path.exists():
            raise InputError(f"{path}: exists already; move it, or choose another output")
    for case, path in zip(cases, paths, strict=True):
        with naming(case.path):
            if (scan := open_scan(case)).is_measurement:
                raise InputError("is a measurement already; simulate takes an image")
            measured, stacks = MeasuredScan(Volume.of(scan), measure, seed), defaultdict(list)
            for indices in measured.groups(range(scan.slices)):
                sliced, fixed = measured.modality.export(measured.sample_of(indices), measured.grid)
                for key, values in sliced.items():
                    stacks[key].append(values)
        fixed["affine"] = np.diag([*[measured.grid.millimetres] * 3, 1]) @ fixed["affine"]
        write_arrays(path, {key: np.concatenate(parts) for key, parts in stacks.items()} | fixed)
    return paths

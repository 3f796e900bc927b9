"""Writes the measurement of an image as a sinogram or k-space file."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from uqrecon.data.formats import ARRAY_SUFFIXES, suffix_of
from uqrecon.data.image import Image
from uqrecon.data.readers.arrays import write_arrays
from uqrecon.data.transforms import LoadSliced
from uqrecon.errors import InputError, naming
from uqrecon.inference.reconstructor import CaseReader
from uqrecon.modalities.transforms import Measured
from uqrecon.pipeline.job import Job


def simulate(job: Job, load: LoadSliced, measure: Measured) -> list[Path]:
    """The output is one .npz or .h5 file, or a folder that gets CASE.npz for each case."""
    cases, single = job.dataset.cases, suffix_of(job.output) in ARRAY_SUFFIXES
    if single and len(cases) > 1:
        raise InputError(f"{job.output}: is one file, but there are {len(cases)} cases; give a folder")
    paths = [job.output if single else job.output / f"{case.name}.npz" for case in cases]
    for path in paths:
        if path.exists():
            raise InputError(f"{path}: exists already; move it, or choose another output")
    for case, path in zip(cases, paths, strict=True):
        reader, stacks = CaseReader(case, load, measure, job.settings.seed), defaultdict(list)
        with naming(case.path):
            if not isinstance(reader.scan, Image):
                raise InputError("is a measurement already; simulate takes an image")
            for batch in reader.batches(range(reader.scan.slices)):
                sliced, fixed = job.modality.export(reader.sample(batch, job.acquisition), reader.grid)
                for key, values in sliced.items():
                    stacks[key].append(values)
        fixed["affine"] = np.diag([*[reader.grid.millimetres] * 3, 1]) @ fixed["affine"]
        write_arrays(path, {key: np.concatenate(parts) for key, parts in stacks.items()} | fixed)
    return paths

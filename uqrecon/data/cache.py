"""Decoded slices on disk, so that a training step never inflates a whole volume."""

import re
import shutil
from pathlib import Path

import numpy as np

from uqrecon.data.case import Case
from uqrecon.data.scan import Scan, Stacks
from uqrecon.files import PARTIAL, atomic

LAYOUT = 1


class SliceCache:
    """One folder of .npy stacks a scan, named by its files' paths, sizes and times, and complete or absent.

    It holds values as the file gave them, so no setting can make it stale.
    """

    def __init__(self, folder: Path | None, output_dir: Path = Path()) -> None:
        """Without a `folder` of the user's choice, it lies in `output_dir` until `clear` is called."""
        self.folder, self.temporary = folder or output_dir / ".uqrecon-cache", folder is None

    def entry(self, case: Case) -> Path:
        return self.folder / f"{LAYOUT}-{case.stamp()}"

    def fill(self, case: Case, scan: Scan) -> None:
        """Read the whole scan once, which finds any fault in it."""
        if (entry := self.entry(case)).exists():
            return
        stacks = scan.load(truth=True)
        for index in range(scan.slices):
            scan.read(stacks, index)
        with atomic(entry) as partial:
            partial.mkdir()
            for key, stack in ({} if scan.streams else stacks).items():
                with atomic(partial / f"{key}.npy") as path, path.open("wb") as file:
                    header = {"descr": np.lib.format.dtype_to_descr(stack.dtype), "fortran_order": False}
                    np.lib.format.write_array_header_1_0(file, header | {"shape": stack.shape})
                    file.writelines(image.tobytes() for image in stack)

    def stacks(self, case: Case) -> Stacks:
        """The cached stacks; none if the scan isn't cached or needs no cache."""
        return {path.stem: np.load(path, mmap_mode="r") for path in self.entry(case).glob("*.npy")}

    def clear(self) -> None:
        """Delete a temporary cache's copies of the scans, and nothing else."""
        if self.temporary and self.folder.is_dir():
            for entry in self.folder.iterdir():
                if re.fullmatch(r"\d+-[0-9a-f]{24}", entry.name.removeprefix(PARTIAL)):
                    shutil.rmtree(entry)
            if not any(self.folder.iterdir()):
                self.folder.rmdir()

"""Writes a case's maps as its slices come."""

import h5py

from uqrecon.data.map_files import MapFile, write_nifti
from uqrecon.files import atomic
from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.slices import SliceResult


class NiftiWriter(Handler):
    """With `for_tasks`, a labelled case also gets the truth and direct images that downstream tasks compare with."""

    def __init__(self, for_tasks: bool = False) -> None:
        self.for_tasks = for_tasks

    def start(self, run: ScanRun) -> None:
        labelled = run.lesions is not None or run.case.classes is not None or bool(run.case.slice_classes)
        compared = self.for_tasks and labelled and run.measured.condition.source != "measured"
        self.left_out = () if compared else ("truth", "direct")
        self.files: dict[str, MapFile] = {}

    def add(self, run: ScanRun, result: SliceResult) -> None:
        for kind, image in result.maps.items():
            if kind not in self.left_out:
                if kind not in self.files:
                    self.files[kind] = MapFile(run.new_file(f"_{kind}.nii.gz"))
                self.files[kind].append(image)

    def finish(self, run: ScanRun) -> None:
        for kind, file in self.files.items():
            file.finish(run.grid, f"{kind}: {run.summary['source']}")
            run.summary["maps"][kind] = file.path.name
        if run.lesions is not None:
            write_nifti(path := run.new_file("_label.nii.gz"), run.lesions[run.indices], run.grid, "label")
            run.summary["maps"]["label"] = path.name
        run.summary["files"] += sorted(twin.name for twin in run.folder.glob("*.nrrd"))  # a tilted grid's, for ITK


class FastmriWriter(Handler):
    """A fastMRI file's reconstruction, in the form that fastMRI's scorer and leaderboard read."""

    def start(self, run: ScanRun) -> None:
        self.file = MapFile(run.folder / "fastmri")

    def add(self, run: ScanRun, result: SliceResult) -> None:
        if run.measured.scan.fastmri:
            self.file.append(result.maps["recon"])

    def finish(self, run: ScanRun) -> None:
        if run.measured.scan.fastmri:
            path = run.folder.parent / "fastmri" / f"{run.case.name}.h5"
            with atomic(path) as partial, partial.open("wb+") as raw, h5py.File(raw, "w") as file:
                file["reconstruction"] = self.file.stack(run.grid)
            self.file.scratch.unlink()

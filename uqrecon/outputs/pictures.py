"""Writes a case's picture."""

from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.slices import SliceResult
from uqrecon.outputs.panels import Panels


class PictureWriter(Handler):
    """The middle slice of each map."""

    def start(self, run: ScanRun) -> None:
        self.panels = Panels(run.measured.modality, run.reconstructor.level)

    def add(self, run: ScanRun, result: SliceResult) -> None:
        if result.index == run.indices[len(run.indices) // 2]:
            self.panels.add(run.written_index(result.index), result.maps, False)

    def finish(self, run: ScanRun) -> None:
        assert run.reference is not None
        picture = self.panels.picture(run.case.name, run.summary["source"], run.reference)
        picture.save(run.new_file(".png"), compress_level=1)

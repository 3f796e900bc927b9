"""Writes a case's picture."""

from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.slices import SliceResult
from uqrecon.outputs.panels import Scale, sheet, titles
from uqrecon.outputs.windows import best_window, offered


class PictureWriter(Handler):
    """The middle slice of each map."""

    def add(self, run: ScanRun, result: SliceResult) -> None:
        if result.index == run.indices[len(run.indices) // 2]:
            self.middle = result

    def finish(self, run: ScanRun) -> None:
        assert run.reference is not None
        modality, maps, source = run.measured.modality, self.middle.maps, run.summary["source"]
        windows = offered(modality.windows(run.reference), modality.unit)
        window = best_window(windows, modality.unit, maps.get("truth", maps["recon"]))
        picture = sheet(
            maps,
            titles(modality.direct_name, run.reconstructor.level),
            Scale(*windows[window], f"{modality.unit}, {window}" if len(windows) > 1 else modality.unit, "gray"),
            modality.unit,
            f"{run.case.name[:70]}, slice {run.written_index(self.middle.index)}",
            f"{source[0].upper()}{source[1:]}. Research use only.",
        )
        picture.save(run.new_file(".png"), compress_level=1)

"""The slices of a case that the report's viewer shows."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import nibabel as nib
import numpy as np

from uqrecon.data.grid import Grid
from uqrecon.errors import reading
from uqrecon.inference.scoring import spread_out
from uqrecon.outputs.panels import BARS, VARIANCES, colour_top, squared
from uqrecon.outputs.planes import pack_maps
from uqrecon.outputs.records import CaseRecord
from uqrecon.outputs.windows import Windows, best_window, offered
from uqrecon.ownership import looks_ours

type Preview = dict[str, Any]
CASES = 60  # in the viewer
LARGEST_SHARE = 8  # times an equal share of the page; it bounds the memory while the page is built
MOST_PIXELS = 768**2  # of one slice; a larger one keeps every second or third row and column
MASKED, FLAGGED = -2, -1  # ranks; where room is short, slices of lower rank stay


def spread_ranks(slices: int, count: int) -> dict[int, int]:
    """Evenly spaced slices, ranked from the middle outwards so that the best few are evenly spaced too."""
    places = spread_out(slices, count)
    middle = len(places) // 2
    order = sorted(range(len(places)), key=lambda place: -math.gcd(place - middle, 64))
    return {places[place]: rank for rank, place in enumerate(order)}


class Previews:
    """Packs slices as they come, so that no volume is held."""

    def __init__(self, grid: Grid, unit: str) -> None:
        self.grid, self.unit = grid, unit
        self.stride = math.ceil(math.sqrt(math.prod(grid.stack_shape[1:]) / MOST_PIXELS))
        self.slices: list[dict[str, Any]] = []
        self.tops: list[dict[str, float]] = []

    def add(self, index: int, maps: dict[str, np.ndarray], rank: int) -> None:
        """`index` is the slice's in the written files."""
        maps = {kind: values[:: self.stride, :: self.stride] for kind, values in maps.items()}
        if all(rank < other["rank"] for other in self.slices):
            self.first_shown = maps.get("truth", maps["recon"])
        self.slices.append({"index": index, "rank": rank, "planes": pack_maps(maps)})
        self.tops.append({kind: colour_top(maps[kind]) for kind in (*BARS, *VARIANCES) if kind in maps})

    def finish(self, windows: Windows) -> Preview:
        grid, windows = self.grid, offered(windows, self.unit)
        row_spacing, column_spacing = nib.affines.voxel_sizes(grid.affine)[list(grid.axes[1:])]
        height, width = self.first_shown.shape
        return {
            "units": {"plain": self.unit, "squared": squared(self.unit)},
            "pixels": {"width": width, "height": height, "aspect": row_spacing / column_spacing, "stride": self.stride},
            "file": {"shape": [int(side) for side in (*grid.shape, 1)[:3]], "axes": grid.axes, "flipped": grid.flipped},
            "windows": [[name, float(low), float(high)] for name, (low, high) in windows.items()],
            "window": best_window(windows, self.unit, self.first_shown),
            "tops": {kind: float(np.quantile([tops[kind] for tops in self.tops], 0.75)) for kind in self.tops[0]},
            "slices": sorted(self.slices, key=lambda piece: piece["index"]),
        }


def stored_preview(record: CaseRecord) -> Preview | None:
    preview = record.part("previews")
    return from_maps(record, preview) if preview and "legends" in preview else preview


def from_maps(record: CaseRecord, pictures: dict[str, Any]) -> Preview | None:
    """Format version 1 stored pictures without values, so the same slices are read from the case's NIfTI files."""
    summary = record.part("summary")
    paths = {kind: record.folder / name for kind, name in summary["maps"].items() if not kind.startswith("sample")}
    if not all(map(looks_ours, paths.values())):
        return None
    shown = [pictures["slices"][place] for place in spread_out(len(pictures["slices"]), 3)]
    ranks = {piece["index"]: abs(place - len(shown) // 2) for place, piece in enumerate(shown)}
    ranks |= {flag["slice"]: FLAGGED for flag in summary["flags"][:2]}
    with reading(record.folder):
        images: dict[str, Any] = {kind: nib.load(path, keep_file_open=True) for kind, path in paths.items()}
        grid = Grid.of(images["recon"].shape, images["recon"].affine)
        previews, through = Previews(grid, summary["unit"]), grid.axes[0]
        for index in sorted(ranks):
            cut = tuple(slice(index, index + 1) if axis == through else slice(None) for axis in range(len(grid.shape)))
            voxels = {kind: np.atleast_3d(image.dataobj[cut]) for kind, image in images.items()}
            maps = {kind: np.flip(values, grid.flipped).transpose(grid.axes)[0] for kind, values in voxels.items()}
            previews.add(index, maps, ranks[index])
    labels = {name: legends[0]["labels"] for name, legends in pictures["legends"].items()}
    preview = previews.finish({name: (float(low), float(high)) for name, (low, _, high) in labels.items()})
    return preview | {"note": "An earlier release made this case, so only the maps in its folder are shown."}


def size_of(part: Any) -> int:
    return len(json.dumps(part)) + len(", ")


def fitted(preview: Preview, room: float) -> Preview:
    """The slices of best rank that fit. One always stays, if need be with fewer maps."""
    ranked = sorted(preview["slices"], key=lambda piece: piece["rank"])
    room -= size_of(preview | {"slices": []})
    if fitting := int((np.cumsum([size_of(piece) for piece in ranked]) <= room + len(", ")).sum()):
        return preview | {"slices": sorted(ranked[:fitting], key=lambda piece: piece["index"])}
    for left_out in (VARIANCES, (*VARIANCES, "direct")):
        planes = {kind: plane for kind, plane in ranked[0]["planes"].items() if kind not in left_out}
        if size_of(planes) <= room:
            break
    return preview | {"slices": [ranked[0] | {"planes": planes}], "note": "Some maps are left out to save room."}


def fitting_previews(loaders: Sequence[Callable[[], Preview | None]], room: int) -> list[Preview]:
    """As many of the first cases as `room` bytes hold. The large ones share equally what the small ones leave."""
    loaders = loaders[:CASES]
    loaded = (load() for load in loaders)
    previews = [fitted(preview, LARGEST_SHARE * room / len(loaders)) for preview in loaded if preview]
    sizes = sorted(map(size_of, previews))
    share = max(((room - sum(sizes[:small])) / (len(sizes) - small) for small in range(len(sizes))), default=0)
    previews = [fitted(preview, share) for preview in previews]
    return previews[: (np.cumsum([size_of(preview) for preview in previews]) <= room).sum()]

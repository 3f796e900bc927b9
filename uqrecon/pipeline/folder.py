"""An output folder belongs to one set of settings, and to one run at a time."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from uqrecon import ranks
from uqrecon.errors import InputError, reading
from uqrecon.files import write_json
from uqrecon.inference.reconstructor import FORMAT_VERSION
from uqrecon.model.architecture import Architecture
from uqrecon.model.checkpoint import SEEN_FILE
from uqrecon.outputs.records import records_in
from uqrecon.ownership import CASE_FILE, RUN_FILE, check_replaceable, is_output, looks_ours, note
from uqrecon.physics.acquisition import Acquisition
from uqrecon.pipeline.resuming import begun_in

TABLES = ("datalist.json", "metrics.csv", "scorecard.csv", "scorecard.json", "report.html")
MODELS = ("model.pt", SEEN_FILE)
TRAINING_FILES = (*MODELS, "hyperdm.pt", "split.json", *TABLES)


def earlier_settings(folder: Path) -> dict[str, Any] | None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; output_dir must be a folder")
    if not (path := folder / RUN_FILE).exists():
        return None
    with reading(path):
        settings = json.loads(path.read_bytes())
    if not (isinstance(settings, dict) and {"format_version", "task"} <= settings.keys()):
        raise InputError(f"{path}: is not from a run of uqrecon here; choose another output_dir")
    return settings


def adopt_version_1(folder: Path) -> None:
    """That format had no ledger. Its files are known by their names, and by their cases' records."""
    names = (*TRAINING_FILES, "channels.json", "scores.json", "predictions.csv", "sweep.png", "case.png")
    tables = ("data.csv", "uncertainty.csv", "sweep.csv", "downstream.csv")
    files = [folder / name for name in (*names, *tables) if name != "datalist.json" or is_output(folder / name)]
    files += [*folder.glob("resume/*.pt"), *folder.glob("masks/*_mask.nii.gz")]
    for record in records_in(folder):
        files += [*record.files(), record.folder / CASE_FILE, folder / "fastmri" / f"{record.folder.name}.h5"]
    for path in files:
        if path.is_file():
            note(path.parent, [(path.name, path)])


def has_results(folder: Path) -> bool:
    models = (path for pattern in ("*.pt", "resume/*.pt") for path in folder.glob(pattern) if looks_ours(path))
    return any(chain(models, folder.glob(f"[!.]*/{CASE_FILE}"), folder.glob(f"[!.]*/{RUN_FILE}")))


def first_difference(old: Any, new: Any, name: str = "") -> str | None:
    if old == new:
        return None
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = ({f"{name}[{index}]": item for index, item in enumerate(items)} for items in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        differences = (first_difference(old.get(key), new.get(key), key) for key in new | old)
        return next(filter(None, differences), None)
    return f"{name} was {str(old)[:40]}, and is now {str(new)[:40]}"


def changed_setting(earlier: dict[str, Any], now: dict[str, Any]) -> str | None:
    """A field that an earlier release didn't have was at its default. What it didn't record can't be compared."""
    if earlier.get("format_version", 0) > FORMAT_VERSION:
        return "they are from a later release"
    earlier = {"method": None, "samples that are the model's own draws": earlier.get("save_samples", 0)} | earlier
    if "acquisitions" in earlier:
        defaults = {key: Acquisition.model_fields[key].default for key in now.get("acquisitions", [{}])[0]}
        earlier["acquisitions"] = [defaults | stored for stored in earlier["acquisitions"]]
    if "architecture" in earlier:
        earlier["architecture"] = Architecture(**earlier["architecture"]).model_dump(mode="json")
    shared = [key for key in now if key in earlier and key != "format_version"]
    return first_difference({key: earlier[key] for key in shared}, {key: now[key] for key in shared})


@contextmanager
def claim(folder: Path, settings: dict[str, Any], writes: Sequence[str] = ()) -> Iterator[None]:
    """Lock the folder. Refuse it if it holds results of other settings, or the user's files where the run `writes`."""
    with ExitStack() as stack:
        if ranks.is_main():
            earlier = earlier_settings(folder)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / ".uqrecon-lock", timeout=0))
            except Timeout:
                raise InputError(f"{folder}: another run is writing here") from None
            if earlier and earlier["format_version"] == 1:
                adopt_version_1(folder)
            for name in writes:
                check_replaceable(folder / name)
            settings = json.loads(json.dumps({"format_version": FORMAT_VERSION} | settings, default=str))
            if earlier and has_results(folder) and (difference := changed_setting(earlier, settings)):
                raise InputError(f"{folder}: holds results of other settings ({difference}); choose another output_dir")
            note(folder, [])
            settings["begun_in"] = begun_in(earlier or settings)
            write_json(folder / RUN_FILE, settings)
        ranks.barrier()
        yield

"""An output folder belongs to one set of settings, and to one run at a time."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from uqrecon import ranks
from uqrecon.data.case import Case
from uqrecon.errors import InputError, reading
from uqrecon.files import write_json
from uqrecon.inference.reconstructor import FORMAT_VERSION
from uqrecon.model.architecture import Architecture
from uqrecon.outputs.records import CaseRecord
from uqrecon.ownership import CASE_FILE, OUR_FOLDERS, RUN_FILE
from uqrecon.physics.acquisition import Acquisition

OUR_FILES = (
    "model.pt",
    "hyperdm.pt",
    "datalist.json",
    "split.json",
    "metrics.csv",
    "scorecard.csv",
    "scorecard.json",
    "report.html",
)
RESERVED = {*OUR_FILES, *OUR_FOLDERS, RUN_FILE}


def refuse_foreign(folder: Path) -> None:
    """Never write over a file that an earlier run of ours didn't write."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; output_dir must be a folder")
    if not (folder / RUN_FILE).exists():
        for name in (*OUR_FILES, "resume", "fastmri"):
            if (folder / name).exists():
                raise InputError(f"{folder / name}: is not from a run of uqrecon here; choose another output_dir")


def has_results(folder: Path) -> bool:
    patterns = ("*.pt", "resume/*.pt", f"[!.]*/{CASE_FILE}", f"[!.]*/{RUN_FILE}")
    return any(
        next((p for p in folder.glob(pattern) if not p.name.startswith(".partial")), None) for pattern in patterns
    )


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
    earlier = {"method": None} | earlier
    if "acquisitions" in earlier:
        defaults = {key: Acquisition.model_fields[key].default for key in now.get("acquisitions", [{}])[0]}
        earlier["acquisitions"] = [defaults | stored for stored in earlier["acquisitions"]]
    if "architecture" in earlier:
        earlier["architecture"] = Architecture(**earlier["architecture"]).model_dump(mode="json")
    shared = [key for key in now if key in earlier and key != "format_version"]
    return first_difference({key: earlier[key] for key in shared}, {key: now[key] for key in shared})


@contextmanager
def claim(folder: Path, settings: dict[str, Any]) -> Iterator[None]:
    """Lock the folder, and refuse it if it holds results that other settings gave."""
    with ExitStack() as stack:
        if ranks.is_main():
            refuse_foreign(folder)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"{folder}: another run is writing here") from None
            settings = json.loads(json.dumps({"format_version": FORMAT_VERSION} | settings, default=str))
            if (folder / RUN_FILE).exists() and has_results(folder):
                with reading(folder / RUN_FILE):
                    earlier = json.loads((folder / RUN_FILE).read_bytes())
                if difference := changed_setting(earlier, settings):
                    raise InputError(
                        f"{folder}: holds results of other settings ({difference}); choose another output_dir"
                    )
            write_json(folder / RUN_FILE, settings)
        ranks.barrier()
        yield


def place_cases(cases: list[Case], folder: Path) -> list[Case]:
    """Number any case whose name is taken in the output folder by something else."""
    present = {path.name.casefold(): path.name for path in folder.iterdir()}
    taken, placed = RESERVED | {case.name.casefold() for case in cases}, []
    for case in cases:
        for number in count(1):
            name = case.name if number == 1 else f"{case.name}_{number}"
            if name.casefold() in (RESERVED if number == 1 else taken):
                continue
            if name.casefold() not in present or (
                present[name.casefold()] == name and CaseRecord(folder / name).is_of(case)
            ):
                break
        taken.add(name.casefold())
        placed.append(replace(case, name=name))
    renamed = {old.name: new.name for old, new in zip(cases, placed, strict=True)}
    return [case if case.named else replace(case, patient=renamed.get(case.patient, case.patient)) for case in placed]

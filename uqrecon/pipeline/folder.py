"""An output folder belongs to one set of settings, and to one run at a time."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from uqrecon import ranks
from uqrecon.errors import InputError, reading
from uqrecon.files import write_json
from uqrecon.ownership import CASE_FILE, RUN_FILE

FORMAT_VERSION = 1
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
OUR_FOLDERS = ("resume", "tensorboard", "phantoms", "fastmri")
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
                if difference := first_difference(earlier, settings):
                    raise InputError(
                        f"{folder}: holds results of other settings ({difference}); choose another output_dir"
                    )
            write_json(folder / RUN_FILE, settings)
        ranks.barrier()
        yield

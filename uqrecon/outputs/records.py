"""The hidden record in each case's folder, from which a run resumes and its tables are rebuilt."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uqrecon.data.case import Case
from uqrecon.errors import InputError, reading
from uqrecon.ownership import CASE_FILE, LEDGER, discard, looks_ours
from uqrecon.seeds import seed_of
from uqrecon.uncertainty.tally import Tally


@dataclass(frozen=True)
class CaseRecord:
    folder: Path

    def part(self, name: str) -> Any:
        with reading(self.folder / CASE_FILE), np.load(self.folder / CASE_FILE, allow_pickle=False) as archive:
            return archive[name] if name == "pixels" else json.loads(archive[name].tobytes())

    def write(self, tally: Tally, **parts: Any) -> None:
        parts["tally"] = {"rate": tally.rate, "sums": tally.sums}
        texts: dict[str, Any] = {
            name: np.frombuffer(json.dumps(part).encode(), np.uint8) for name, part in parts.items()
        }
        np.savez(self.folder / CASE_FILE, pixels=tally.pixels, **texts)

    def tally(self) -> Tally:
        return Tally(**self.part("tally"), parts=[self.part("pixels")])

    def source(self) -> set[str]:
        """Marks of the files that the case was read from. Format version 1 has none."""
        with reading(self.folder / CASE_FILE), np.load(self.folder / CASE_FILE) as archive:
            return set(self.part("source")) if "source" in archive else set()

    def is_of(self, case: Case) -> bool:
        """Whether this folder holds a result for the very same content."""
        try:
            with reading(case.path):
                return (self.folder / CASE_FILE).exists() and self.part("origin")["input"] == case.digest(whole=True)
        except InputError:
            return False

    def files(self) -> list[Path]:
        return [self.folder / name for name in self.part("summary")["files"]]

    def is_current(self, origin: dict[str, Any]) -> bool:
        if not (self.folder / CASE_FILE).exists() or self.part("origin") != origin:
            return False
        return all(looks_ours(path) and path.stat().st_size for path in self.files())

    def discard(self) -> None:
        """Whatever the user has added or changed stays."""
        discard(*self.files(), self.folder / CASE_FILE, self.folder.parent / "fastmri" / f"{self.folder.name}.h5")
        (self.folder / LEDGER).unlink(missing_ok=True)
        if not any(self.folder.iterdir()):
            self.folder.rmdir()


def source_of(case: Case) -> set[str]:
    """It stays the same when a file is corrected, and overlaps when a series is completed."""
    return {f"{seed_of((ascii(str(path.resolve())), case.part)):x}" for path in case.series or [case.path]}


def records_in(folder: Path) -> list[CaseRecord]:
    return [CaseRecord(path.parent) for path in sorted(folder.glob(f"[!.]*/{CASE_FILE}"))]

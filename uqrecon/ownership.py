"""Tells what uqrecon wrote from the user's own files beside it.

A folder of ours has a ledger, with a line for each file that we have put there. Only a file that is on it, byte for
byte, is ever replaced or deleted.
"""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from uqrecon.errors import InputError

RUN_FILE, CASE_FILE, LEDGER = "uqrecon.json", ".record.npz", ".uqrecon-files"
OUR_FOLDERS = ("resume", "tensorboard", "phantoms", "fastmri", "masks")


def label(name: str, content: Path) -> str:
    return f"{quote(name, errors='surrogateescape')} {content.stat().st_size} "


def entry(name: str, content: Path) -> str:
    with content.open("rb") as file:
        return label(name, content) + hashlib.file_digest(file, "sha256").hexdigest()[:24]


def ledger(folder: Path) -> list[str]:
    return (folder / LEDGER).read_text().splitlines() if (folder / LEDGER).exists() else []


def note(folder: Path, files: Iterable[tuple[str, Path]]) -> None:
    """Add names, each with the file whose content it is about to get. Appending lets several ranks share a ledger."""
    with (folder / LEDGER).open("a") as file:
        file.writelines(f"{entry(name, content)}\n" for name, content in files)


def keeps_ledger(folder: Path) -> bool:
    return (folder / LEDGER).exists() or (folder.name in OUR_FOLDERS and (folder.parent / LEDGER).exists())


def looks_ours(path: Path) -> bool:
    """By name and size alone, which is quick enough for every file of every case."""
    return path.is_file() and any(line.startswith(label(path.name, path)) for line in ledger(path.parent))


def is_ours(path: Path) -> bool:
    return not path.is_symlink() and looks_ours(path) and entry(path.name, path) in ledger(path.parent)


def check_replaceable(path: Path) -> None:
    """An empty file is what a crash leaves, and holds nothing to lose."""
    if path.is_symlink() or (path.exists() and not is_ours(path) and (path.is_dir() or path.stat().st_size)):
        raise InputError(
            f"{path}: is not from a run of uqrecon here, or has been changed; move it, or choose another output_dir"
        )


def discard(*paths: Path) -> None:
    for path in paths:
        if is_ours(path):
            path.unlink()


def is_output(path: Path) -> bool:
    """Whether a file or folder is one of our results, and so no scan."""
    if path.is_dir():
        phantoms = path.parent.name == "phantoms" and re.fullmatch(r"\w+_\d+_of_\d+_seed_\d+", path.name)
        made_by_label = path.name == "labelling" and (path / RUN_FILE).exists()
        no_ledger = (path.parent / RUN_FILE).exists() and not (path.parent / LEDGER).exists()
        return (path / CASE_FILE).exists() or bool(phantoms) or made_by_label or (no_ledger and path.name == "fastmri")
    if path.name == "datalist.json" and path.exists() and (path.parent / RUN_FILE).exists():
        return b'"recon"' in (content := path.read_bytes()) and b'"digest"' in content
    return path.parent.name == "fastmri" and looks_ours(path)

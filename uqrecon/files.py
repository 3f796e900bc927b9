"""The one writer: a file or folder appears whole or not at all."""

import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from uqrecon import ownership

PARTIAL = ".uqrecon-partial."


def remove_partial(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def move_file(partial: Path, path: Path) -> None:
    if ownership.keeps_ledger(path.parent) and path.name != ownership.RUN_FILE:
        ownership.check_replaceable(path)
        ownership.note(path.parent, [(path.name, partial)])
    partial.replace(path)


def move_folder(partial: Path, path: Path) -> None:
    """Our files in an earlier folder make way, and the user's stay. Hidden files mark completion, so they go last."""
    files = sorted(partial.iterdir(), key=lambda file: file.name.startswith("."))
    if not path.exists():
        if (path.parent / ownership.LEDGER).exists():
            ownership.note(partial, [(file.name, file) for file in files])
        partial.replace(path)
        return
    for file in files:
        ownership.check_replaceable(path / file.name)
    ownership.note(path, [(file.name, file) for file in files])
    ownership.discard(*(old for old in path.iterdir() if not (partial / old.name).exists()))
    for file in files:
        file.replace(path / file.name)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path at which to build a file or folder, then move it into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL + path.name)
    remove_partial(partial)  # what a killed run left
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        (move_folder if partial.is_dir() else move_file)(partial, path)
    except OSError as error:
        if error.errno is not None and (error.filename is None or str(partial) in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        remove_partial(partial)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(
        path,
        (json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode(errors="backslashreplace"),
    )


def write_torch(path: Path, content: Any) -> None:
    buffer = io.BytesIO()  # torch's own file writer hides a full disk behind a RuntimeError
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue())

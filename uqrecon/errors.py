"""The one exception that users are meant to see."""

import errno
import logging
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType

from pydantic import ValidationError

MORE_MEMORY = "Set a smaller image_size or batch_size, split the scan, or use a machine with more memory"


class InputError(ValueError):
    """A file or setting that can't be used. The message names it and the cause, in a line or two."""


@contextmanager
def enough_memory(subject: object = None) -> Iterator[None]:
    """Torch and ITK report a lack of memory only in their words."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        said = re.search(r"(can.?t|cannot|failed to) allocate|out of memory|bad_alloc", str(error), re.IGNORECASE)
        if not (said or isinstance(error, MemoryError)):
            raise
        raise InputError(f"{subject or 'the scan'}: ran out of memory. {MORE_MEMORY}") from error


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        with enough_memory(path):
            yield
    except InputError as error:
        if path is None or str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


@contextmanager
def reading(path: Path | None) -> Iterator[None]:
    """Blame the file for whatever goes wrong while a format library reads it."""
    with naming(path):
        try:
            with enough_memory(path):
                yield
        except InputError:
            raise
        except Exception as error:  # nibabel, SimpleITK, h5py and zlib share no narrower base class
            disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
            if path is None or disk_full:
                raise
            cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
            raise InputError(f"can't be read; it may be truncated or damaged ({cause[:200]})") from error


def describe(error: ValidationError) -> str:
    """The first complaint, in one line that names the field."""
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if not first["loc"]:
        return message
    found = "" if first["type"] == "missing" else f" is {str(first['input'])[:60]!r}"
    return f"{first['loc'][0]}{found}: {message[0].lower()}{message[1:]}"


def user_message(error: BaseException | None) -> str | None:
    """The line to show for an error that a user can mend, however deeply MONAI wrapped it; None for a bug."""
    wrapped = False
    while error is not None:
        if isinstance(error, InputError):
            return str(error)
        if isinstance(error, ValidationError):
            return describe(error)
        if isinstance(error, OSError) and error.errno is not None:
            return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        if isinstance(error, TypeError) and "unexpected keyword" in str(error) and wrapped:
            return f"an override isn't a setting of its component: {error}"
        error, wrapped = error.__cause__, str(error).startswith("Failed to instantiate")
    return None


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn pydantic's complaints, and what MONAI wraps, into `InputError`."""
    try:
        yield
    except (RuntimeError, ValidationError) as error:
        if (message := user_message(error)) is None:
            raise
        raise InputError(message) from error


def report_briefly() -> None:
    """From here on, an error that the user can mend ends the program with its message and no traceback."""

    def report(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        message = "interrupted; run the same command to go on" if kind is KeyboardInterrupt else user_message(error)
        if message is None:
            sys.__excepthook__(kind, error, traceback)
        else:
            print(f"error: {message}", file=sys.stderr)

    sys.excepthook = report
    logging.getLogger("ignite.engine").setLevel(logging.CRITICAL)  # it would log the error twice on its way up
    # TensorBoard's writer thread hands a full disk on to the main thread, which reports it.
    threading.excepthook = lambda event: None if user_message(event.exc_value) else threading.__excepthook__(event)

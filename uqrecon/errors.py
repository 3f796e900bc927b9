"""The one exception that users are meant to see."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError


class InputError(ValueError):
    """A file or setting that can't be used. The message names it and the cause, in a line or two."""


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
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
    while error is not None:
        if isinstance(error, InputError):
            return str(error)
        if isinstance(error, ValidationError):
            return describe(error)
        if isinstance(error, OSError) and error.errno is not None:
            return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
        error = error.__cause__
    return None

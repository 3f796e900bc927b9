"""Keeps what was last worked out from a file, so that its cases and slices share one pass over it."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any


def remembered[Result](files: int) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Like `lru_cache`, for a function whose first argument is a file. A file that has changed is read again."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @lru_cache(files)
        def cached(version: object, path: Path, *arguments: Any) -> Result:
            return function(path, *arguments)

        @wraps(function)
        def call(path: Path, *arguments: Any) -> Result:
            stat = path.stat()
            return cached((stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns), path, *arguments)

        return call

    return decorate

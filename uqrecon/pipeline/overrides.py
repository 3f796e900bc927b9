"""Makes `python -m monai.bundle run` strict about its flags and brief about mistakes."""

import difflib
import logging
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple

from uqrecon.errors import InputError, user_message

MONAI_FLAGS = {"config_file", "meta_file", "logging_file", "args_file", "tracking", "run_id", "init_id", "final_id"}


def command_line() -> dict[str, str]:
    """The flags as they were typed, when MONAI's command line is what is running."""
    if getattr(sys.modules["__main__"].__spec__, "name", "") != "monai.bundle.__main__":
        return {}
    flags = {}
    for word, following in zip(sys.argv, [*sys.argv[1:], ""], strict=True):
        if word.startswith("--") and word != "--":
            name, equals, value = word[2:].partition("=")
            flags[name.replace("-", "_")] = value if equals else following
    return flags


def typed_text(name: str) -> str | None:
    """A path as it was typed: MONAI's command line would read 2024_01 as a number and cut `scan #1` short."""
    return command_line().get(name)


def running_bundle() -> Path | None:
    """The bundle whose config MONAI's command line is running."""
    files = ensure_tuple(DefaultParseValue(command_line().get("config_file", "")))
    return Path(files[0]).resolve().parent.parent if files[0] else None


def refuse_unknown(parser: ConfigParser, names: Iterable[str]) -> None:
    for name in names:
        if name.removeprefix("+") not in parser:
            close = difflib.get_close_matches(name, list(parser.get()), 1)
            raise InputError(
                f"--{name} isn't a setting of this command" + (f"; did you mean --{close[0]}?" if close else "")
            )


def check_overrides() -> None:
    """The first `initialize` item of every config. MONAI alone would accept a mistyped flag silently."""
    if "config_file" not in (flags := command_line()):
        return
    report_briefly()
    parser = ConfigParser()
    parser.read_config(DefaultParseValue(flags["config_file"]))
    refuse_unknown(parser, (name for name in flags if name not in MONAI_FLAGS))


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

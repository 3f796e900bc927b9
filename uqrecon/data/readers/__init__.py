"""One module a format. Each turns a case into a value, reading its header and no more."""

from importlib import import_module
from types import ModuleType

from uqrecon.data.case import Case
from uqrecon.data.formats import FORMATS, NAMES, suffix_of
from uqrecon.data.scan import Scan
from uqrecon.errors import InputError, reading


def reader_of(case: Case) -> ModuleType:
    if not case.path.exists():
        raise InputError("no such file")
    suffix = "" if case.series else suffix_of(case.path)
    for kind in FORMATS:
        if suffix in kind.suffixes:
            reader = import_module(f"{__name__}.{kind.reader}")
            if case.series or not hasattr(reader, "accepts") or reader.accepts(case.path):
                return reader
    raise InputError(f"isn't in a format that can be read ({NAMES})")


def open_scan(case: Case) -> Scan:
    with reading(case.path):
        scan: Scan = reader_of(case).read(case)
    scan.path = case.path
    return scan


def header_patient(case: Case) -> str:
    """The patient identifier in the file's header, or ''. A damaged file is named when it is opened."""
    try:
        with reading(case.path):
            reader = reader_of(case)
            return reader.patient(case) if hasattr(reader, "patient") else ""
    except InputError:
        return ""

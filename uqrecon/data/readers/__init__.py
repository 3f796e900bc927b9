"""One module a format. Each turns a case into a value, reading its header and no more."""

from uqrecon.data.case import Case
from uqrecon.data.scan import Scan
from uqrecon.errors import InputError, reading


def open_scan(case: Case) -> Scan:
    with reading(case.path):
        kind = case.format
        parts = kind.reader.parts(case) if hasattr(kind.reader, "parts") else []
        if len(parts) > 1 and case.part not in parts:
            more = ", …" if len(parts) > 8 else ""
            raise InputError(f"holds {len(parts)} scans; choose a `part` from {', '.join(parts[:8])}{more}")
        scan: Scan = kind.reader.read(case)
        if not kind.measured and (given := case.options.given()):
            raise InputError(f"is an image, which has no use for {', '.join(f'--{name}' for name in given)}")
    scan.path = case.path
    return scan


def header_patient(case: Case) -> str:
    """What tells which cases share a patient: the header's identifier, or else the file whose parts they are."""
    return str(case.ask_reader("patient", "") or (case.path.resolve() if case.part else ""))

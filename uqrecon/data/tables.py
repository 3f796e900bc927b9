"""CSV tables, in and out."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uqrecon.errors import InputError
from uqrecon.files import write_bytes


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    decimal_comma: bool

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    def number(self, column: str) -> float:
        text = self[column].replace("−", "-")
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{self.place}: {column} is '{self[column]}', which isn't a plain number")
        return value


def read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.readlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: isn't UTF-8 text; save it as CSV UTF-8") from error


def tidy(cell: str) -> str:
    return " ".join(cell.replace("\0", " ").split())


def column_key(cell: str) -> str:
    return "".join(filter(str.isalnum, cell.lower()))


def find_header(lines: list[str], columns: Sequence[str]) -> tuple[int, str] | None:
    """The line that names all the columns, and its delimiter."""
    for number, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if set(map(column_key, columns)) <= set(map(column_key, cells)):
                return number, delimiter
    return None


def read_table(path: Path, columns: Sequence[str]) -> list[Row]:
    """The named columns. Lines above the header, empty rows and repeated headers are passed over."""
    lines = read_lines(path)
    if (found := find_header(lines, columns)) is None:
        raise InputError(f"{path}: has no header row with the columns {', '.join(columns)}")
    start, delimiter = found
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = [column_key(cell) for cell in next(reader)]
    if repeated := [column for column in columns if header.count(column_key(column)) > 1]:
        raise InputError(f"{path}: has two columns called {repeated[0]}")
    places = {column: header.index(column_key(column)) for column in columns}
    rows = []
    for raw in reader:
        cells, place = [tidy(cell) for cell in raw], f"{path}, line {start + reader.line_num}"
        if not any(cells) or [column_key(cell) for cell in cells] == header:
            continue
        if len(cells) <= max(places.values()) or any(cells[len(header) :]):
            raise InputError(f"{place}: has {len(cells)} cells under {len(header)} columns")
        rows.append(Row(place, {column: cells[index] for column, index in places.items()}, delimiter != ","))
    if not rows:
        raise InputError(f"{path}: has no rows under its header")
    return rows


def cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, float):
        return f"{value:.6g}" if math.isfinite(value) else ""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value


def csv_line(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(map(cell, values))  # it quotes what holds either character
    return line.getvalue().removesuffix("\r\n") + "\n"


def write_table(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [csv_line(columns), *(csv_line(row.get(column) for column in columns) for row in rows)]
    write_bytes(path, "".join(lines).encode(errors="backslashreplace"))

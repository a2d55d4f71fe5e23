"""Reads delimited text as people and spreadsheets save it."""

import codecs
import csv
import dataclasses
import io
import itertools
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uqjax.errors import InputError

MAX_BYTES = 256 * 2**20
_MAX_ROWS_ABOVE_HEADER = 50
_DELIMITERS = (",", ";", "\t", "|", " ")
_INDEX_NAMES = {"", "#", "id", "idx", "index", "row", "unnamed: 0"}
_NUMBER_SPELLINGS = str.maketrans({",": ".", "\N{MINUS SIGN}": "-", " ": None, "'": None})


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of trimmed text. `lines` has each row's line in the file, for messages."""

    path: Path
    names: list[str]
    columns: list[tuple[str, ...]]
    lines: list[int]

    def place(self, row: int) -> str:
        return f"row {self.lines[row]} of {self.path}"

    def column(self, name: str) -> int:
        found = [i for i, own in enumerate(self.names) if folded(own) == folded(name)]
        if not found:
            raise InputError(f"{self.path} has no column named {name!r}, which the model needs.")
        if len(found) > 1:
            raise InputError(f"{self.path} has two columns named {name!r}. Rename or remove one.")
        return found[0]

    def is_index(self, column: int) -> bool:
        return folded(self.names[column]) in _INDEX_NAMES

    def serial_start(self, column: int) -> int | None:
        """The number that the column counts up from, if it does."""
        first = list(map(number, self.columns[column][:1000]))
        if len(first) < 4 or first[0] is None or not first[0].is_integer():
            return None
        return int(first[0]) if first == [first[0] + i for i in range(len(first))] else None

    def numbers(self, column: int) -> np.ndarray:
        values = list(map(number, self.columns[column]))
        if None in values:
            row = values.index(None)
            cell = self.columns[column][row]
            raise InputError(
                f"In {self.place(row)}, {self.names[column]!r} is "
                f"{repr(cell) if cell else 'empty'}, but must be a number. Fix or remove that row."
            )
        return np.array(values)


def folded(text: str) -> str:
    """Text as it is compared: without case, outer spaces or differences in Unicode form."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def canonical(cell: str) -> str:
    """A label as it is compared: folded, and with 1.0 the same as 1."""
    value = number(cell)
    return str(int(value)) if value is not None and value.is_integer() else folded(cell)


def number(cell: str) -> float | None:
    """A number with a decimal point or comma, or a percentage. There is no thousands separator."""
    try:
        value = float(cell)
    except ValueError:
        cell = unicodedata.normalize("NFKC", cell).translate(_NUMBER_SPELLINGS)
        try:
            value = float(cell.removesuffix("%")) / (100 if cell.endswith("%") else 1)
        except ValueError:
            return None
    return None if value != value else value


def read_table(path: Path, key_column: str, *, alone: bool = False) -> Table:
    """The table whose header names `key_column`, which also reveals the delimiter.

    Rows above the header, blank rows, comments and repeats of the header are passed over.
    `alone` admits a table of that one column.
    """
    text = _decode(path)
    try:
        header, rows = _from_header(text, key_column, path, alone)
        same = list(map(folded, header))
        body = [
            (line, cells)
            for line, cells in rows
            if any(cells) and not _is_comment(cells, header) and not _repeats(cells, same)
        ]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as CSV ({error}). Check its quotes.") from error
    if not body:
        raise InputError(f"{path} has a header but no rows.")
    if all(len(cells) == len(header) + 1 and cells[-1] for _, cells in body):
        header = ["", *header]  # R writes no heading over its row names.
    for line, cells in body:
        if any(cells[len(header) :]) or any(header[len(cells) :]):
            raise InputError(
                f"Row {line} of {path} has {len(cells)} cells, but the header has {len(header)}. "
                "Fix or remove that row; decimal commas need quotes, or semicolons between cells."
            )
    columns = itertools.zip_longest(*(cells for _, cells in body), fillvalue="")
    used = [
        (name, column) for name, column in zip(header, columns, strict=False) if name or any(column)
    ]
    return Table(path, [name for name, _ in used], [c for _, c in used], [line for line, _ in body])


def _decode(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB. Use an .npz file.")
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\x93NUMPY")):
        raise InputError(f"{path} is a workbook or another binary file. Save it as CSV or .npz.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data[:4]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    file = io.StringIO(text, newline=None)
    lines = map(str.strip, file) if delimiter == " " else file
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip().strip("\ufeff\x1a\0") for cell in cells]


def _from_header(
    text: str, key_column: str, path: Path, alone: bool
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    # A lone column is read with semicolons, so that it may have decimal commas.
    for delimiter, least in [*((d, 2) for d in _DELIMITERS), *[(";", 1)] * alone]:
        rows = _rows(text, delimiter)
        for _, cells in itertools.islice(rows, _MAX_ROWS_ABOVE_HEADER):
            # numpy.savetxt writes its header as a comment.
            cells = cells[1:] if delimiter == " " and cells[:1] == ["#"] else cells
            cells[:1] = [cell.removeprefix("# ") for cell in cells[:1]]
            if sum(map(bool, cells)) >= least and folded(key_column) in map(folded, cells):
                return cells, rows
    others = "" if alone else " and some other"
    raise InputError(
        f"{path} has no header with a column named {key_column!r}{others}. "
        f"It begins {text.lstrip().splitlines()[0][:100] if text.strip() else ''!r}."
    )


def _is_comment(cells: list[str], header: list[str]) -> bool:
    return cells[0].startswith("#") and (len(cells) != len(header) or not any(cells[1:]))


def _repeats(cells: list[str], folded_header: list[str]) -> bool:
    return all(folded(a) == b for a, b in zip(cells, folded_header, strict=False))

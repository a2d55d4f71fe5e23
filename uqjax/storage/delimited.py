"""Finds the table in a delimited text file, and has pyarrow parse it into columns of text."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from uqjax.errors import InputError
from uqjax.storage.text import folded

MAX_ROWS_ABOVE_HEADER = 50
_BLOCK = 2**21  # The bytes that are parsed at a time, and so the limit of one row.
_DELIMITERS = (",", ";", "\t", "|", " ")
BLANKS = " \t\r\n\u00a0\u2009\u202f\u3000\ufeff\x1a\0"
# In a row of full width, a cell like #17 is an id.
_COMMENT = r"^#($|[\s#])"
_NUMBER = r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?"


class Start(NamedTuple):
    """How a table begins: its delimiter, its names, and the rows and characters before its data."""

    delimiter: str
    names: list[str]
    rows: int
    offset: int


def find_start(
    text: str, name: str, keys: Collection[str], header: bool | None, alone: bool
) -> Start:
    """Finds a table's delimiter, its header, and where its data begins.

    The header is the row that names one of `keys`, or without keys the first full row. With
    `header=False`, the columns are numbered from 0. `alone` admits a table of one column.
    """
    choices = [(delimiter, 2) for delimiter in _DELIMITERS]  # With the fewest cells of a row.
    if alone:  # A lone column is read with semicolons, so that it may have decimal commas.
        choices.append((";", 1))
    if header is False:
        return _first_data_row(text, name, choices)
    if not keys:
        start = _first_data_row(text, name, choices)
        cells, _, end = next(_first_rows(text[start.offset :][:_BLOCK], start.delimiter))
        return Start(start.delimiter, cells, start.rows + 1, start.offset + end)
    found = [each for choice in choices if (each := _find_header(text, *choice, keys))]
    if found:
        # Spaces rank low, as a title has them too. The earliest row wins, as a later one is data.
        start, is_data = min(
            found, key=lambda f: (len(f[0].names) == 1, f[0].delimiter == " ", f[0].rows)
        )
        if header is None and is_data:
            raise first_row_is_data(name, start.names)
        return start
    first = re.match(r"\s*([^\r\n]{0,100})", text)[1]  # type: ignore[index]
    words = re.split(r"[,;|\s]+", first)
    if header is None and 2 * sum(bool(re.fullmatch(_NUMBER, word)) for word in words) > len(words):
        raise first_row_is_data(name, words)
    others = "" if alone else " and some other"
    raise InputError(
        f"{name} has no header with a column named {next(iter(keys))!r}{others}. "
        f"It begins {first!r}."
    )


def first_row_as_header(text: str, name: str) -> Start:
    """Finds the header of a table of sentences, which is its first row or one like `text,label`.

    Only the header decides the delimiter, because sentences may be full of any. A lone column is
    read with tabs, which they seldom have.
    """
    for delimiter in "\t,;|":
        usual, _ = _find_header(text, delimiter, 2, ["text", "sentence"]) or (None, None)
        if usual and {"label", "labels"} & set(map(folded, usual.names)):
            return usual

    def header(delimiter: str) -> Start | None:
        rows = enumerate(_first_rows(text, delimiter), start=1)
        filled = (Start(delimiter, x, row, end) for row, (x, _, end) in rows if _is_data(x, []))
        return next(filled, None)

    if not (found := list(filter(None, map(header, "\t,;|")))):
        raise InputError(f"{name} has no rows.")
    return max(found, key=lambda start: len(start.names) > 1)


def _find_header(
    text: str, delimiter: str, least: int, keys: Collection[str]
) -> tuple[Start, bool] | None:
    """Finds the header under one delimiter, and says whether it looks like a row of data."""
    above: list[list[str]] = []
    for row, (cells, _, end) in enumerate(_first_rows(text, delimiter), start=1):
        # numpy.savetxt writes its header as a comment.
        cells = cells[1:] if delimiter == " " and cells[:1] == ["#"] else cells
        cells[:1] = [cell.removeprefix("# ") for cell in cells[:1]]
        named = set(map(folded, cells)) & set(map(folded, keys))
        if named and sum(map(bool, cells)) >= least:
            return Start(delimiter, cells, row, end), _looks_like_data(cells, min(named), above)
        above.append(cells)
    return None


def first_row_is_data(name: str, cells: list[str]) -> InputError:
    return InputError(
        f"The first row of {name} looks like data, and not like names: {', '.join(cells[:6])}. If "
        "it is data, set --header=false and give columns by their numbers from 0. If it does hold "
        "the names, set --header=true."
    )


def _looks_like_data(cells: list[str], key: str, above: list[list[str]]) -> bool:
    """Whether a row that has the number `key` as a cell is more likely data than a header."""
    is_numbering = any(
        cells[skip:] == [str(i) for i in range(len(cells) - skip)] for skip in (0, 1)
    )
    if is_numbering or not re.fullmatch(_NUMBER, key):
        return False
    all_numbers = all(re.fullmatch(_NUMBER, cell) for cell in cells)
    return all_numbers or any(len(row) == len(cells) and all(row) for row in above)


def _first_data_row(text: str, name: str, choices: list[tuple[str, int]]) -> Start:
    # Commas and spaces also occur inside cells, so the other delimiters are tried first.
    def is_uneven(delimiter: str) -> bool:
        widths = {len(cells) for cells, _, _ in _first_rows(text, delimiter) if any(cells)}
        return len(widths) > 1

    def rank(choice: tuple[str, int]) -> tuple[int, bool, int]:
        # Joined labels put a bar or a semicolon into most rows, but not equally often into all.
        is_in_cells = choice[0] in ";|" and is_uneven(choice[0]) and not is_uneven(",")
        return -choice[1], is_in_cells and "," in text.partition("\n")[0], "\t;|, ".index(choice[0])

    for delimiter, least in sorted(choices, key=rank):
        rows = enumerate(_first_rows(text, delimiter))
        filled = [
            (row, cells, begin)
            for row, (cells, begin, _) in rows
            if any(cells) and cells[0][:1] != "#"
        ]
        wide = [each for each in filled if len(each[1]) >= least]  # A title is a single cell.
        if 2 * len(wide) > len(filled) and not re.match(rf"{_NUMBER} +{_NUMBER} ", wide[0][1][0]):
            row, cells, begin = wide[0]
            return Start(delimiter, [str(i) for i in range(len(cells))], row, begin)
    raise InputError(f"{name} does not begin with a row of several cells.")


def _first_rows(text: str, delimiter: str) -> Iterator[tuple[list[str], int, int]]:
    """Yields the cells of the first few rows, each with where it begins and ends in `text`."""
    ends = [0]

    def lines() -> Iterator[str]:
        for line in re.finditer(r"[^\r\n]+(\r\n?|\n)?|\r\n?|\n", text):
            ends.append(line.end())
            yield line[0].strip().replace("\t", " ") + "\n" if delimiter == " " else line[0]

    reader, begin = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in itertools.islice(reader, MAX_ROWS_ABOVE_HEADER):
            yield [cell.strip(BLANKS) for cell in cells], begin, ends[-1]
            begin = ends[-1]
    except csv.Error:  # This delimiter does not lead to a header.
        return


def body_of(text: str, start: Start) -> bytes:
    """Returns the rows of data as UTF-8, without the padding that pyarrow would misread."""
    pieces = range(start.offset, len(text), _BLOCK)  # A slice of it all would be a further copy.
    with io.BytesIO() as file:
        file.writelines(text[i : i + _BLOCK].encode(errors="replace") for i in pieces)
        body = file.getvalue()
    quoted = rb'("(?:[^"]|"")*+")'  # Whatever is inside quotes stays as it is.
    # Pyarrow gives a blank line empty cells, like a row that has no values. A comment differs.
    if re.search(rb"(\A|\n)[ \t]*\r?\n|\r\r", body):
        blank = rb"(?:\A|(?<=\n)|(?<=\r)(?!\n))[ ]*(?=[\r\n])"
        in_cell = rb"(?:\A|(?<=[\r\n" + re.escape(start.delimiter.encode()) + rb"])) *" + quoted
        body = _replaced(in_cell + b"|" + blank, lambda found: found[0] if found[1] else b"#", body)
    if start.delimiter == " ":
        padding = rb"(?m)(?<!\S)" + quoted + rb"|^[ \t]+|[ \t]+(?=\r?$)|([ \t]{2,}|\t)"
        return _replaced(padding, lambda found: found[1] or (b" " if found[2] else b""), body)
    cell_start = rb"(?m)(?:^|(?<=" + re.escape(start.delimiter.encode()) + b")) *"
    return _replaced(cell_start + quoted, lambda found: found[1], body) if b' "' in body else body


def _replaced(pattern: bytes, replace: Callable[[re.Match[bytes]], bytes], body: bytes) -> bytes:
    """Replaces every match. Unlike `re.sub`, it does not hold an object for each in memory."""
    with io.BytesIO() as file:
        end = 0
        for found in re.finditer(pattern, body):
            file.write(body[end : found.start()] + replace(found))
            end = found.end()
        file.write(memoryview(body)[end:])
        return file.getvalue()


def parse_rows(body: bytes, start: Start, name: str) -> tuple[list[str], list[Any], np.ndarray]:
    """Returns the names, the columns of trimmed text, and each row's number in the file.

    Blank lines, comments and repeats of the header are passed over.
    """
    names = start.names
    ragged: dict[int, list[str]] = {}  # Rows of another width, with their cells if they hold data.
    sample = body[: 2**20].decode(errors="ignore")
    firsts = [
        cells for cells, _, _ in _first_rows(sample, start.delimiter) if _is_data(cells, names)
    ][:10]
    if firsts and all(len(cells) == len(names) + 1 and cells[-1] for cells in firsts):
        names = ["", *names]  # R writes no heading over its row names.
    # Pyarrow takes rows of one width. A spreadsheet may end each in a delimiter, or its header.
    width = len(firsts[0]) if firsts and not _misfits_header(firsts[0], names) else len(names)

    def set_aside(row: Any) -> str:
        cells = next(_first_rows(row.text, start.delimiter), ([], 0, 0))[0]
        if not cells and row.text.strip():  # The csv module could not parse it.
            cells = [row.text]
        elif not _is_data(cells, start.names):
            cells = []
        ragged[row.number] = cells
        return "error" if cells and _misfits_header(cells, names) else "skip"

    columns = _arrow_columns(body, start.delimiter, width, set_aside)
    if columns is None:
        _check_quotes(body, start, name)
        raise _parse_error(name, start, names, ragged)
    total = len(columns[0]) + len(ragged)
    numbers = np.delete(np.arange(1, total + 1), np.array([*ragged], int) - 1)
    # Ragged rows of data get the table's width, and go back in.
    if resized := {number: cells for number, cells in ragged.items() if cells}:
        numbers = np.append(numbers, [*resized])
        extra = zip(*((cells + [""] * width)[:width] for cells in resized.values()), strict=True)
        columns = [pa.chunked_array([*c.chunks, e]) for c, e in zip(columns, extra, strict=True)]
    rows = np.flatnonzero(_has_data(columns, names))
    if resized or len(rows) < len(numbers):
        rows = rows[np.argsort(numbers[rows])]
        for index, column in enumerate(columns):  # One at a time, to bound memory.
            columns[index] = column.take(rows)
    numbers = numbers[rows] + start.rows
    for column in columns[len(names) :]:
        if (row := pc.index(pc.not_equal(column, ""), True).as_py()) >= 0:
            raise InputError(f"Row {numbers[row]} of {name} has more cells than its header.")
    if b'"' in body and any(pc.any(pc.match_substring_regex(c, "[\r\n]")).as_py() for c in columns):
        _check_quotes(body, start, name)
    return names, columns, numbers


def _arrow_columns(
    body: bytes, delimiter: str, width: int, set_aside: Callable[[Any], str]
) -> list[Any] | None:
    """Returns columns of trimmed text, or None if pyarrow cannot parse the rows."""
    names = [str(i) for i in range(width)]
    try:
        batches = arrow_csv.open_csv(
            pa.BufferReader(body or b"\n"),
            # With threads, it would not number the rows that it sets aside.
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        trimmed = [[pc.utf8_trim(column, BLANKS) for column in batch.columns] for batch in batches]
    except pa.ArrowInvalid:
        return None
    return [pa.chunked_array([each[i] for each in trimmed], pa.string()) for i in range(width)]


def _is_data(cells: list[str], names: list[str]) -> bool:
    """Whether a row is neither blank, a comment nor a repeat of the header."""
    if len(cells) == len(names):
        is_comment = bool(re.match(_COMMENT, cells[0])) and not any(cells[1:])
    else:
        is_comment = bool(cells) and cells[0].startswith("#")
    return any(cells) and not is_comment and list(map(folded, cells)) != list(map(folded, names))


def _misfits_header(cells: list[str], names: list[str]) -> bool:
    """Whether a row has a filled cell beyond the names, or lacks the cell of a name."""
    return any(cells[len(names) :]) or any(names[len(cells) :])


def _has_data(columns: list[Any], names: list[str]) -> np.ndarray:
    """Whether each row is neither a comment nor a repeat of the header. Empty rows count."""
    filled = ~pc.match_substring_regex(columns[0], _COMMENT).to_numpy()
    for column in columns[1:]:
        filled |= pc.binary_length(column).to_numpy() > 0
    repeats = np.full(len(filled), not all(name.isdecimal() for name in names))
    for column, name in zip(columns, names, strict=False):
        if repeats.any():
            repeats &= pc.equal(pc.utf8_lower(column), name.lower()).to_numpy()
    return filled & ~repeats


def _check_quotes(body: bytes, start: Start, name: str) -> None:
    """Refuses an unclosed quote, with which pyarrow would take the later rows for one cell."""
    lines = io.TextIOWrapper(io.BytesIO(body), "utf-8", newline="")
    reader, row, line = csv.reader(lines, delimiter=start.delimiter, strict=True), start.rows, 0
    while True:
        row, line = row + 1, reader.line_num
        cells: list[str] = []
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # Text after a closing quote does no harm while the cell stays on its line.
            if reader.line_num > line + 1 or "end of data" in str(error):
                raise InputError(
                    f"Row {row} of {name} opens a quote that it does not close. Close or remove it."
                ) from error
        # Files with tabs seldom quote, so there two stray quotes can swallow the rows between them.
        if start.delimiter == "\t" and any(re.search(r"\t.*\n|\n.*\t", cell) for cell in cells):
            raise InputError(
                f"A quote in row {row} of {name} makes one cell of several rows. Remove it, or "
                "save the table as CSV."
            )


def _parse_error(name: str, start: Start, names: list[str], ragged: dict[int, Any]) -> InputError:
    cells = ragged[max(ragged)] if ragged else []
    if not cells or not _misfits_header(cells, names):
        return InputError(
            f"{name} cannot be read as CSV. Look for a quote that is never closed, or a row of "
            "over 2 MiB."
        )
    return InputError(
        f"Row {max(ragged) + start.rows} of {name} has {len(cells)} cells, but the header has "
        f"{len(names)}. Fix or remove that row; decimal commas need quotes, or semicolons between "
        "cells."
    )

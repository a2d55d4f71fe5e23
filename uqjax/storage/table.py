"""A table of typed columns, and the numbers and dates in its cells."""

import collections
import dataclasses
import functools
import re
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uqjax.errors import InputError
from uqjax.storage import dates
from uqjax.storage.formatting import first_few
from uqjax.storage.text import folded, whole_number_text

MISSING = ("", "na", "n/a", "nan", "null", "<na>", "#n/a", "?", "-")
_INDEX_NAMES = {"", "#", "id", "idx", "index", "row", "unnamed: 0", "__index_level_0__"}
# Each decimal mark, and the mark that then divides thousands.
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_SEPARATOR = "[ '\N{RIGHT SINGLE QUOTATION MARK}]"
_SPACED_NUMBER = rf"^[+-]? ?(\d{{1,3}}({_SEPARATOR}\d{{3}})+|\d+)([.,]\d*)? ?%?$"


def _number_pattern(decimal: str) -> str:
    mark, group = map(re.escape, _MARKS[decimal])
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?%?|inf|infinity)$"


@dataclasses.dataclass(frozen=True)
class Table:
    """Named pyarrow columns, each of integers, floats, booleans, timestamps or trimmed text.

    Attributes:
        source: What messages call the table.
        rows: Each row's number in the file, as a spreadsheet would show it. Those of a DataFrame
            count from 0.
        decimal: The decimal mark, if it is known.
        delimiter: What stood between the cells, if it was a text file.
        may_lack_header: Whether it is only a guess that the file's first row holds the names.
        categories: The columns whose type says that they hold categories, even if of numbers.
        kept: The `positions`, once rows have been left out.
    """

    source: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    decimal: str | None
    delimiter: str = ""
    may_lack_header: bool = False
    categories: frozenset[int] = frozenset()
    kept: np.ndarray | None = None
    # What has been found out about the columns, since each answer takes a pass over one.
    _cache: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False)

    @property
    def positions(self) -> np.ndarray:
        """Each row's number from 0, counted before any row was left out."""
        return np.arange(len(self.rows)) if self.kept is None else self.kept

    def place(self, row: Any) -> str:
        return f"row {self.rows[row]} of {self.source}"

    def column(self, name: str) -> int:
        # A text file's reader takes the "# " before its first name for a comment sign.
        spellings = map(folded, (name, f"# {name}", name.removeprefix("# ")))
        found = next(filter(None, map(self._places.get, spellings)), None)
        if not found:
            listed = first_few(self.names, 20)
            raise InputError(f"{self.source} has no column named {name!r}. It has {listed}.")
        if len(found) > 1:
            raise InputError(f"{self.source} has two columns named {name!r}. Rename or remove one.")
        return found[0]

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places = collections.defaultdict(list)
        for place, name in enumerate(self.names):
            places[folded(name)].append(place)
        return places

    def holds_numbers(self, column: int) -> bool:
        """Whether the column has a numeric type, and so needs no parsing."""
        return is_numeric(self.columns[column].type)

    def holds_times(self, column: int) -> bool:
        return bool(pa.types.is_timestamp(self.columns[column].type))

    def has_written_dates(self, column: int) -> bool:
        """Whether nearly all of the column's filled cells are texts in the form of a date."""
        if self.columns[column].type != pa.string():
            return False
        filled = self.columns[column].filter(~self.is_missing(column))[:1000]
        return len(filled) > 0 and dates.are_written(filled).mean() >= 0.9

    def days(self, column: int, day_first: bool | None = None) -> np.ndarray:
        """Reads a column of dates as days since 1970, with NaN for any missing cells."""
        missing = self.is_missing(column)
        if self.holds_times(column):
            return dates.of_timestamps(self.columns[column])
        if self.has_only_numbers(column):
            values = self.numbers(column, allow_missing=True)
            if (days := dates.of_numbers(values)) is None:  # Blame the least typical cell.
                gaps = abs(values - np.median(values[~missing] if (~missing).any() else 0))
                days = np.where(gaps == np.fmax.reduce(gaps), np.nan, values)
        else:
            texts, codes = self.texts(column)
            days = dates.of_texts(texts, dates.day_comes_first(texts, day_first))[codes]
        if (invalid := np.isnan(days) & ~missing).any():
            raise InputError(
                f"In {self.place(row := invalid.argmax())}, {self.names[column]!r} is "
                f"{self.cell(column, row)!r}, but must be a date. Fix or remove that row."
            )
        return days

    def cell(self, column: int, row: Any) -> str:
        return _as_texts(self.columns[column].slice(int(row), 1))[0]

    def texts(self, column: int) -> tuple[list[str], np.ndarray]:
        """Returns the column's distinct texts, and each row's code: the index of its text."""
        if self._cache.get("last texts", (None,))[0] != column:  # All would take too much memory.
            cells = self.columns[column].combine_chunks().dictionary_encode(null_encoding="encode")
            texts, codes = _as_texts(cells.dictionary), cells.indices.to_numpy()
            self._cache["last texts"] = column, (texts, codes)
        return self._cache["last texts"][1]

    def without_rows(self, dropped: np.ndarray) -> "Table":
        columns = [column.filter(~dropped) for column in self.columns]
        rows, kept = self.rows[~dropped], self.positions[~dropped]
        return dataclasses.replace(self, columns=columns, rows=rows, kept=kept)

    def is_index(self, column: int) -> bool:
        return folded(self.names[column]) in _INDEX_NAMES

    def serial_start(self, column: int) -> int | None:
        """Returns the number that the column counts up from, if it does."""
        if self.holds_numbers(column):
            numbers = self.columns[column][:1000].to_numpy()
            counts_up = len(numbers) >= 4 and (np.diff(numbers.astype(object)) == 1).all()
            return int(numbers[0]) if counts_up and numbers[0] % 1 == 0 else None
        first = _as_texts(self.columns[column][:1000])
        if len(first) < 4 or not all(re.fullmatch(r"-?\d{1,18}(\.0*)?", cell) for cell in first):
            return None
        values = [int(cell.partition(".")[0]) for cell in first]
        return values[0] if (np.diff(values) == 1).all() else None

    def is_missing(self, column: int) -> np.ndarray:
        if ("missing", column) not in self._cache:
            cells = self.columns[column]
            if cells.type == pa.string():
                found = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING))
            else:
                found = cells.is_null(nan_is_null=True)
            self._cache["missing", column] = found.to_numpy()
        return self._cache["missing", column]

    def is_number(self, column: int) -> np.ndarray:
        """Whether each cell is a number under some decimal mark. A boolean is not."""
        if self.columns[column].type != pa.string():
            return ~self.is_missing(column) & self.holds_numbers(column)
        if (plain := self._plain_numbers(column)) is not None:
            return ~np.isnan(plain)
        return np.logical_or(*self._fits_by_mark(column).values())

    def has_only_numbers(self, column: int) -> bool:
        """Whether every cell is a number or missing."""
        return bool((self.is_number(column) | self.is_missing(column)).all())

    def _fits_by_mark(self, column: int) -> dict[str, np.ndarray]:
        """Says for each decimal mark which cells are numbers under it."""
        if ("fits", column) not in self._cache:
            cells = _normalised_numbers(self.columns[column])
            self._cache["fits", column] = {decimal: _fits(cells, decimal) for decimal in _MARKS}
        return self._cache["fits", column]

    def numbers(self, column: int, *, allow_missing: bool = False) -> np.ndarray:
        """Reads a column of numbers or booleans as float64, with NaN for any missing cells."""
        missing, is_text = self.is_missing(column), self.columns[column].type == pa.string()
        readable = self.is_number(column) if is_text or self.holds_times(column) else ~missing
        if not (valid := readable | (missing & allow_missing)).all():
            cell = self.cell(column, row := valid.argmin())
            raise InputError(
                f"In {self.place(row)}, {self.names[column]!r} is "
                f"{repr(cell) if cell else 'empty'}, but must be a number. Fix or remove that row."
            )
        if not is_text:
            return self.columns[column].cast(pa.float64(), safe=False).to_numpy()
        plain = None if self.decimal == "comma" else self._plain_numbers(column)
        if plain is not None and (self.decimal or not self._may_have_thousands(column, missing)):
            return plain
        cells = _normalised_numbers(self.columns[column])
        mark, group = _MARKS[self._decimal_of(column, cells, missing)]
        percent = pc.ends_with(cells, "%").to_numpy()
        for old, new in ((group, ""), (mark, "."), ("%", "")):
            cells = pc.replace_substring(cells, old, new)
        values = pc.cast(pc.if_else(missing, "nan", cells), pa.float64()).to_numpy()
        return values / np.where(percent, 100, 1)

    def _plain_numbers(self, column: int) -> np.ndarray | None:
        """Casts a column of text to floats, or returns None if some cell needs more parsing."""
        try:
            cells, missing = self.columns[column], self.is_missing(column)
            pc.cast(cells[:100].filter(~missing[:100]), pa.float64())  # Most others fail early.
            cells = pc.if_else(missing, "nan", cells) if missing.any() else cells
            return pc.cast(cells, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None

    def _may_have_thousands(self, column: int, missing: np.ndarray) -> bool:
        """Whether every point in the column could divide thousands, and there is one."""
        cells = self.columns[column]
        first_fit = (_fits(cells[:100], "comma") | missing[:100]).all()
        return bool(first_fit and pc.any(pc.match_substring(cells, ".")).as_py())

    def _decimal_of(self, column: int, cells: Any, missing: np.ndarray) -> str:
        """Decides whether the column has decimal points or commas, or refuses it as unclear."""
        fits = {decimal: fit | missing for decimal, fit in self._fits_by_mark(column).items()}
        allowed = [self.decimal] if self.decimal else list(_MARKS)
        possible = [d for d in allowed if fits[d].all()]
        if len(possible) == 1:
            return possible[0]
        if not possible:
            row = max(fits[d].argmin() for d in allowed)
            raise InputError(
                f"In {self.place(row)}, {self.cell(column, row)!r} does not have the decimal mark "
                f"of {'--decimal' if self.decimal else 'the rows above'}. Use one mark in a column."
            )
        if (row := pc.index(pc.match_substring_regex(cells, "[.,]"), True).as_py()) < 0:
            return "point"
        has_commas = any(self._has_decimal_comma(other) for other in range(len(self.names)))
        message = (
            f"In {self.place(row)}, the mark in {self.cell(column, row)!r} could be for decimals "
            "or thousands. Name the decimal mark: --decimal=point or --decimal=comma."
        )
        if "," in self.cell(column, row):
            if has_commas and self.delimiter != ",":
                return "comma"
        elif not has_commas:
            if self.delimiter == ";":  # Such files usually have decimal commas.
                warnings.warn(f"{message} Until then it is the point.", stacklevel=2)
            return "point"
        raise InputError(message)

    def _has_decimal_comma(self, column: int) -> bool:
        cells = self.columns[column]
        if cells.type != pa.string() or not pc.any(pc.match_substring(cells, ",")).as_py():
            return False
        fits = self._fits_by_mark(column)
        all_fit = (fits["comma"] | self.is_missing(column)).all()
        return bool(all_fit and (fits["comma"] & ~fits["point"]).any())


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _as_texts(cells: pa.Array | pa.ChunkedArray) -> list[str]:
    """Returns cells as texts that can name classes, categories or rows. A missing one is empty."""
    if cells.type == pa.string():
        return cells.to_pylist()
    if pa.types.is_timestamp(cells.type):
        return [str(time or "").removesuffix(" 00:00:00") for time in cells.to_pylist()]
    # NumPy writes a float32 with the few digits that it has.
    values = (
        cells.to_numpy(zero_copy_only=False) if cells.type == pa.float32() else cells.to_pylist()
    )
    return ["" if v is None or v != v else whole_number_text(str(v)) for v in values]


def _normalised_numbers(cells: Any) -> Any:
    """Makes digits and minus signs plain, and removes spaces and apostrophes between thousands."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        plain = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
        # A power or a fraction would become digits.
        cells = pc.if_else(pc.match_substring_regex(cells, r"\p{No}"), cells, plain)
    joined = pc.replace_substring_regex(cells, _SEPARATOR, "")
    return pc.if_else(pc.match_substring_regex(cells, _SPACED_NUMBER), joined, cells)


def _fits(cells: Any, decimal: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _number_pattern(decimal)).to_numpy(), bool)

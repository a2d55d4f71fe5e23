"""Reads the dates in a table's column as days since 1970, in local time."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SECONDS_PER_DAY = 86_400
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_WRITTEN = (
    r"(?i)^([a-z]+, )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)"
    r"|\d{4}-(0\d|1[012])"
    rf"|(\d\d?[- ])?{_MONTH}[- ](\d\d?,? )?(\d{{4}}|\d\d))([ T,]+\d\d?:\d\d.*)?$"
)
_TWO_NUMBERS = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")
_SPREADSHEET_DAY_OF_1970 = 25_569
_EPOCH = datetime.datetime(1970, 1, 1)


def are_written(texts: pa.ChunkedArray) -> np.ndarray:
    """Whether each text has the form of a date."""
    return pc.match_substring_regex(texts, _WRITTEN).to_numpy()


def day_comes_first(texts: list[str], usual: bool | None = None) -> bool:
    """Whether dates like 03/04/2020 have the day first. `usual` counts if the texts do not tell."""
    found = [match for text in texts if (match := _TWO_NUMBERS.match(text))]
    if not found:
        return bool(usual)
    firsts, seconds = ({int(match[i]) for match in found} for i in (1, 3))
    if max(firsts | seconds) > 12:
        return max(firsts) > 12
    if usual is not None:
        return usual
    # Monthly rows are all on the first day.
    return firsts == {1} if {1} in (firsts, seconds) else found[0][2] == "."


def of_texts(texts: list[str], day_first: bool) -> np.ndarray:
    """Parses dates, ignoring any time zone. A text that is no date becomes NaN."""
    from dateutil import parser

    cells = pa.array(texts, pa.string())
    local = pc.replace_substring_regex(cells, r"(:\d\d(\.\d+)?) ?(Z|UTC|[+-]\d\d:?\d\d)$", r"\1")
    is_date = are_written(pa.chunked_array([cells]))
    try:  # ISO 8601 is much the quickest to read.
        return of_timestamps(pc.cast(pc.if_else(is_date, local, None), pa.timestamp("ns")))
    except pa.ArrowInvalid:
        pass

    def parsed(text: str) -> float:
        is_swapped = day_first and bool(_TWO_NUMBERS.match(text))
        try:
            time = parser.parse(text, default=_EPOCH, dayfirst=is_swapped, ignoretz=True)
        except (ValueError, OverflowError):
            return np.nan
        return (time - _EPOCH).total_seconds() / SECONDS_PER_DAY

    return np.array(
        [parsed(text) if ok else np.nan for text, ok in zip(texts, is_date, strict=True)]
    )


def of_timestamps(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    times = cells.to_numpy(zero_copy_only=False).astype("datetime64[ms]")
    return (times - np.datetime64(0, "ms")) / np.timedelta64(1, "s") / SECONDS_PER_DAY


def of_numbers(values: np.ndarray) -> np.ndarray | None:
    """Reads a spreadsheet's serial numbers, 20240131 or Unix times, if all are of one kind."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if 3000 < low <= high < 1e6:
        return np.round((values - _SPREADSHEET_DAY_OF_1970) * SECONDS_PER_DAY) / SECONDS_PER_DAY
    if low > 2.1e7:
        return values / (1000 if high > 1e11 else 1) / SECONDS_PER_DAY
    if (values % 1 > 0).any():
        return None
    if 1.9e7 < low <= high < 2.1e7:
        digits = pa.array(values, from_pandas=True).cast(pa.int64()).cast(pa.string())
        times = pc.strptime(digits, "%Y%m%d", "s", error_is_null=True)
        return of_timestamps(times) if times.null_count == digits.null_count else None
    return None

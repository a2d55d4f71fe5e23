"""Decides what each column of a training table is, such as a number, a date or an id."""

import dataclasses
import re
import warnings

import numpy as np

from uqjax.data.options import DataOptions
from uqjax.data.tables.features import calendar_part, finite_numbers
from uqjax.errors import InputError
from uqjax.inputs.layout import CALENDAR, DAY_OF_YEAR, DAYS, WAS_MISSING, Feature, Layout
from uqjax.inputs.table import MANY_CATEGORIES, is_about_time, words_of
from uqjax.inputs.text import NEEDS_WEIGHTS
from uqjax.storage import dates
from uqjax.storage.table import Table
from uqjax.storage.text import folded

MAX_CATEGORIES = 10_000
# With fewer groups than these, a split could not hold out a share of them.
_LEAST_GROUPS = 5
# A cell like $5 or 3+ is meant as a number, though it cannot be read as one. A date is not.
_AMOUNT = re.compile(r"(?!\d+\.\d\d?\.)\W{0,2}\d([\d.,]|['\s]\d{3})*\W{0,2}")
_RANGE = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|(or )?more|- ?\d+)")
_ID_WORDS = {"id", "uid", "uuid", "guid"}
# An id's name may be one word, as CUSTOMERID is. These endings are those of ordinary words.
_JOINED_ID = re.compile(r"\w{3,}(?<![aou])(?<!ac|gr|br|rb)(?<!val|sol|lip|hum|rap|cov)id")
_NUMBERING_WORDS = {"no", "nr", "number", "key"}
# A spreadsheet's days from 1927 to 2064. Salaries are such numbers too, so the name must tell.
_SERIALS = (10_000, 60_000)
_RECENT_SERIALS = (36_526, 49_675)
_DATE_WORDS = ("date", "day", "timestamp", "datetime")
# These pass for times under any name: dates like 20240131, and Unix times from 1989 to 2052 in
# seconds or milliseconds.
_WHOLE_TIMES = ((1.9e7, 2.1e7), (6e8, 2.6e9), (6e11, 2.6e12))


def layout_of(table: Table, columns: list[int], reading: DataOptions) -> Layout:
    """Makes features of those `columns` that a model can learn from. Categories come last."""
    kept = set(map(table.column, reading.keep or ()))
    time_column = table.column(reading.time[0]) if reading.time else None
    group = table.column(reading.group) if reading.group else None
    features: list[Feature] = []
    day_first = []
    for column in columns:
        name, is_kept, is_time = table.names[column], column in kept, column == time_column
        reason = None if is_kept else _why_no_feature(table, column, is_alone=len(columns) == 1)
        if column == group and not is_kept:
            continue
        if reason:
            _pass_over(name, reason)
        elif is_date(table, column, by_type=is_kept and not is_time):
            features += _calendar(name, table.days(column), has_trend=is_kept or not is_time)
            if table.has_written_dates(column) and dates.day_comes_first(table.texts(column)[0]):
                day_first.append(name)
        elif is_time and not is_kept:
            continue  # Every later row would lie outside what training saw.
        elif is_numeric(table, column) and not (is_id(table, column) and _repeats(table, column)):
            values = finite_numbers(table, column)
            if not is_kept and _are_whole_within(values, _RECENT_SERIALS):
                warnings.warn(
                    f"{name!r} is read as numbers. If they are a spreadsheet's dates, end the "
                    "column's name in date. Naming it in --keep silences this.",
                    stacklevel=2,
                )
            features.append((name, None))
            if np.isnan(values).any():
                features.append((name, WAS_MISSING))
        elif categories := _categories(table, column, is_kept=is_kept):
            features.append((name, categories))
    if not features:
        raise InputError(
            f"{table.source} has no column of numbers or categories to learn from. To use one "
            f"that was passed over, name it in keep. {NEEDS_WEIGHTS}"
        )
    features.sort(key=lambda feature: isinstance(feature[1], tuple))
    return Layout((len(features),), features=tuple(features), day_first=tuple(day_first))


def is_numeric(table: Table, column: int, *, is_target: bool = False) -> bool:
    """Whether the column is meant as numbers, so that any other cells are mistakes."""
    if column in table.categories:
        return False
    is_number, filled = table.is_number(column), ~table.is_missing(column)
    if (is_number == filled).all():
        return bool(filled.any())
    texts, codes = table.texts(column)
    others, counts = np.unique(codes[filled & ~is_number], return_counts=True)
    if len(texts) <= 20 and not any(re.search(r"\d[.,]\d", text) for text in texts):
        # A range such as 3+ is a category, and so is a text that is too common for a typo.
        are_common = not is_target and counts.min() >= max(2, len(codes) / 20)
        if are_common or all(_RANGE.fullmatch(texts[other]) for other in others):
            return False
    is_text = filled & ~is_number & ~np.array([bool(_AMOUNT.fullmatch(x)) for x in texts])[codes]
    # Many different texts among numbers are codes, such as those of tickets.
    are_codes = len(np.unique(codes[is_text])) > 3 and 10 * is_text.sum() > filled.sum()
    return bool(2 * is_text.sum() < filled.sum() and not are_codes)


def is_date(table: Table, column: int, *, by_type: bool = False) -> bool:
    """Whether the column holds dates: typed, as text, or unless `by_type` as numbers."""
    if table.holds_times(column):
        return not table.is_missing(column).all()
    if table.has_written_dates(column):
        texts = table.texts(column)[0][:100]
        return bool(np.isfinite(dates.of_texts(texts, dates.day_comes_first(texts))).mean() > 0.7)
    are_numbers = table.has_only_numbers(column)
    if by_type or column in table.categories or not are_numbers:
        return False
    values = table.numbers(column, allow_missing=True)
    if not len(values := values[~np.isnan(values)]):
        return False
    words = words_of(table.names[column])
    is_named_so = "per" not in words and any(word.endswith(_DATE_WORDS) for word in words)
    are_serials = is_named_so and _SERIALS[0] <= values.min() and values.max() < _SERIALS[1]
    is_inside = are_serials or any(_are_whole_within(values, span) for span in _WHOLE_TIMES)
    return is_inside and dates.of_numbers(values) is not None


def _are_whole_within(values: np.ndarray, span: tuple[float, float]) -> bool:
    values = values[~np.isnan(values)]
    return bool(((span[0] <= values) & (values < span[1]) & (values % 1 == 0)).all())


def is_id(table: Table, column: int) -> bool:
    """Whether the column is named like an id, and holds no fractions."""
    words = words_of(table.names[column]) or [""]
    is_named_so = _ID_WORDS & {words[0], words[-1]} or _JOINED_ID.fullmatch(words[-1])
    if not (is_named_so or (words[-1] in _NUMBERING_WORDS and not _repeats(table, column))):
        return False
    are_numbers = table.has_only_numbers(column)
    return not (are_numbers and (table.numbers(column, allow_missing=True) % 1 > 0).any())


def with_group(table: Table, columns: list[int], reading: DataOptions) -> DataOptions:
    """Sets `group` to an id column whose values repeat, unless `group` or `time` is given."""
    if reading.group is not None or reading.time:
        return reading
    kept = set(map(table.column, reading.keep or ()))
    ids = [c for c in columns if c not in kept and is_id(table, c) and _repeats(table, c)]
    sizes = {column: len(table.texts(column)[0]) for column in ids}
    group = None
    # Start from the id with most values. If it nests in a coarser one, as visits do in patients,
    # take that, since it keeps both together.
    for column in sorted((c for c in ids if sizes[c] >= _LEAST_GROUPS), key=lambda c: -sizes[c]):
        if group is None or _lies_inside(table, group, column):
            group = column
    return dataclasses.replace(reading, group="" if group is None else table.names[group])


def _lies_inside(table: Table, inner: int, outer: int) -> bool:
    pairs = np.c_[table.texts(inner)[1], table.texts(outer)[1]][~table.is_missing(inner)]
    return len(np.unique(pairs, axis=0)) == len(np.unique(pairs[:, 0]))


def names_of_rows(table: Table, columns: list[int]) -> np.ndarray | None:
    """Returns the cells of the column that best names the rows. Free text never does."""

    def is_label(column: int) -> bool:
        if table.serial_start(column) is not None:
            return True
        if table.is_number(column).any() or _repeats(table, column):
            return False
        is_name = "name" in words_of(table.names[column])
        return is_name or not any(" " in text for text in table.texts(column)[0])

    ids = [c for c in columns if table.is_index(c) or is_id(table, c)]
    ids.sort(key=lambda c: (_repeats(table, c), not is_id(table, c)))
    if (column := next(iter(ids or filter(is_label, columns)), None)) is None:
        return None
    texts, codes = table.texts(column)
    return np.array(texts, object)[codes]


def _why_no_feature(table: Table, column: int, *, is_alone: bool) -> str | None:
    if table.is_index(column) or is_id(table, column):
        return "it is an id"
    # Rows are often sorted by their class, which their number would give away.
    counts_up = table.serial_start(column) is not None
    if counts_up and not (is_alone or is_about_time(table.names[column])):
        return "it counts the rows"
    return None


def _pass_over(name: str, reason: str) -> None:
    if name:
        message = f"Passing over the column {name!r}: {reason}. To use it, name it in --keep."
        warnings.warn(message, stacklevel=2)


def _repeats(table: Table, column: int) -> bool:
    filled = table.texts(column)[1][~table.is_missing(column)]
    return len(np.unique(filled)) < len(filled)


def _calendar(name: str, days: np.ndarray, *, has_trend: bool) -> list[Feature]:
    """Returns the parts of some dates that vary."""
    known = days[~np.isnan(days)]
    # Within one year, the day of the year only repeats the trend.
    is_useful = {DAYS: has_trend, DAY_OF_YEAR: np.ptp(known) > 365}
    parts = [p for p in CALENDAR if is_useful.get(p, True) and np.ptp(calendar_part(known, p)) > 0]
    if parts and len(known) < len(days):
        parts.append(WAS_MISSING)
    return [(name, part) for part in parts]


def _categories(table: Table, column: int, *, is_kept: bool) -> tuple[str, ...]:
    """Returns each category in its commonest spelling, or nothing for a column of free text."""
    name, (texts, codes) = table.names[column], table.texts(column)
    counts, spelling, totals = np.bincount(codes), {}, {}  # type: ignore[var-annotated]
    for index in np.argsort(-counts, kind="stable"):
        spelling.setdefault(key := folded(texts[index]), texts[index])
        totals[key] = totals.get(key, 0) + counts[index]
    if not (1 < len(totals) <= len(codes) // 2 or is_kept):
        _pass_over(name, f"it holds {len(totals):,} different texts")
        return ()
    if len(totals) < len(texts):
        warnings.warn(f"Texts in {name!r} that differ only in case are one category.", stacklevel=2)
    # Among many categories, those of one row count as unknown, and so train that embedding.
    least = 2 if len(totals) > MANY_CATEGORIES and max(totals.values()) > 1 else 1
    common = [key for key in totals if totals[key] >= least][:MAX_CATEGORIES]
    return tuple(spelling[key] for key in sorted(common))

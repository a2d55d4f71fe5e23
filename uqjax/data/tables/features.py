"""Turns a table's columns into the features that a model's layout names."""

import collections
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs.layout import (
    CALENDAR,
    DAY_OF_MONTH,
    DAY_OF_YEAR,
    HOUR,
    WAS_MISSING,
    WEEKDAY,
    Layout,
)
from uqjax.inputs.table import MANY_CATEGORIES
from uqjax.storage.table import MISSING, Table
from uqjax.storage.text import folded, whole_number_text

_THURSDAY = 3  # The weekday of 1 January 1970, counted from Monday.


def encode(table: Table, layout: Layout) -> np.ndarray:
    """Builds the inputs. Missing numbers stay NaN, which a model's `Scaling` fills."""
    # They become float32 once any offset has been taken off.
    inputs = np.empty((len(table.rows), *layout.shape))
    places: dict[str, dict[Any, int]] = collections.defaultdict(dict)
    for place, (name, part) in enumerate(layout.features or ()):
        places[name][part] = place
    for name, parts in places.items():
        column, first = table.column(name), next(iter(parts))
        if first is None or first in CALENDAR:
            is_date = first is not None
            day_first = name in layout.day_first
            values = table.days(column, day_first) if is_date else finite_numbers(table, column)
            for part, place in parts.items():
                is_gap = part == WAS_MISSING
                inputs[:, place] = np.isnan(values) if is_gap else calendar_part(values, part)
            odd, fate = np.isnan(values), "missing. {} such cells get the training rows' mean"
        else:
            if isinstance(first, tuple):
                found = _positions(table, column, first)
                inputs[:, parts[first]] = found
                # Among many categories, unknown ones are to be expected.
                odd = (found < 0) & (len(first) <= MANY_CATEGORIES // 2)
            else:  # Runs of formats 1 and 2 have a one-hot feature for each category.
                found = _positions(table, column, list(parts))
                inputs[:, [*parts.values()]] = found[:, None] == np.arange(len(parts))
                odd = found < 0
            fate = "which training never saw. {} such cells count as no category"
        if odd.any():
            cell = table.cell(column, row := odd.argmax())
            message = f"In {table.place(row)}, {name!r} is {cell!r}, {fate.format(odd.sum())}."
            warnings.warn(message, stacklevel=2)
    return inputs


def calendar_part(days: np.ndarray, part: str | None) -> np.ndarray:
    """Returns the hour, weekday, or day of the month or year. Any other `part` gives `days`."""
    if part == HOUR:
        return (days % 1 * 24).round(6)
    if part == WEEKDAY:
        return (np.floor(days) + _THURSDAY) % 7
    if part not in (DAY_OF_YEAR, DAY_OF_MONTH):
        return days
    dates = np.floor(np.nan_to_num(days)).astype(int).astype("datetime64[D]")
    since = dates - dates.astype("datetime64[Y]" if part == DAY_OF_YEAR else "datetime64[M]")
    return np.where(np.isnan(days), np.nan, since.astype(int) + 1)


def finite_numbers(table: Table, column: int) -> np.ndarray:
    values = table.numbers(column, allow_missing=True)
    if (infinite := abs(values) > np.finfo(np.float32).max).any():
        place = table.place(infinite.argmax())
        raise InputError(
            f"In {place}, {table.names[column]!r} is infinite. Fix or remove that row."
        )
    return values


def _positions(table: Table, column: int, categories: Sequence[str]) -> np.ndarray:
    """Finds each cell among the categories, or gives it -1. An exact match comes first."""

    def loosely(text: str) -> str:  # Ignores a final .0, full stop or time of 00:00:00.
        text = whole_number_text(folded(text).removesuffix("."))
        return "" if text in MISSING else text.partition(" 00:00:00")[0]

    texts, codes = table.texts(column)
    exact = {folded(category): i for i, category in enumerate(categories)}
    loose = {loosely(category): i for i, category in enumerate(categories)}
    found = (exact.get(folded(x)) for x in texts)
    pairs = zip(texts, found, strict=True)
    return np.array([loose.get(loosely(x), -1) if i is None else i for x, i in pairs])[codes]

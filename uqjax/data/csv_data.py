"""A CSV file as a data set: one column is the target, and the others are features."""

import collections
import re
import warnings
from pathlib import Path

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.data.layout import Feature
from uqjax.data.reading import Reading
from uqjax.data.stored import Part, Stored, in_one_piece
from uqjax.data.table import Table, canonical, folded, number, read_table
from uqjax.errors import InputError

MAX_CATEGORIES = 100
# Meant as a number, though it cannot be read as one: $5 or 1,234.5, but not a date.
_AMOUNT = re.compile(r"(?!\d+\.\d\d?\.)\W{0,2}\d[\d.,'\s]*\W{0,2}")
_TOTALS = {"total", "totals", "sum", "grand total", "average"}
_MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "?", "-"}


def open_csv(
    path: Path, reading: Reading, task: TaskName | None, features: tuple[Feature, ...] | None
) -> Stored:
    """With the `features` of a model, their columns are found by name and others are ignored."""
    target = reading.target
    if target and folded(target) in (folded(name) for name, _ in features or ()):
        raise InputError(f"{target!r} is an input of the model, so it cannot be the target.")
    key_column = target or (features and features[0][0])
    if not key_column:
        raise InputError(f"Say which column of {path} to predict, with target (--target=COLUMN).")
    table = read_table(path, key_column, alone=target is None)
    goal = None if target is None else table.column(target)
    _check_no_totals(table)
    others = [column for column in range(len(table.names)) if column != goal]
    ignored = set(map(table.column, reading.ignore or ()))
    features = features or _find_features(table, [c for c in others if c not in ignored])
    inputs = _encode(table, features)

    used = {folded(name) for name, _ in features}
    ids = (c for c in others if folded(table.names[c]) not in used and _names_rows(table, c))
    names = next((np.array(table.columns[column]) for column in ids), None)
    part = Part(inputs, None if goal is None else _targets(table, goal, task), names)
    return Stored(str(path), {"all": in_one_piece(lambda: part)}, features=features)


def _find_features(table: Table, columns: list[int]) -> tuple[Feature, ...]:
    features: list[Feature] = []
    for column in columns:
        name, cells = table.names[column], table.columns[column]
        levels = sorted(set(map(folded, cells)))
        if table.is_index(column) or (table.serial_start(column) is not None and len(columns) > 1):
            reason = "it names the rows"
        elif _is_numeric(cells):
            features.append((name, None))
            continue
        elif 1 < len(levels) <= min(MAX_CATEGORIES, len(cells) // 2):
            features += [(name, level) for level in levels]
            continue
        else:
            reason = f"it holds {len(levels)} different texts"
        if name:
            warnings.warn(f"Passing over the column {name!r}: {reason}.", stacklevel=2)
    if not features:
        raise InputError(f"{table.path} has no column of numbers or categories to learn from.")
    return tuple(features)


def _encode(table: Table, features: tuple[Feature, ...]) -> np.ndarray:
    texts, values = {}, []
    for name, level in features:
        column = table.column(name)
        if level is None:
            values.append(_numbers(table, column))
            continue
        if name not in texts:
            texts[name] = np.array([*map(folded, table.columns[column])])
            if not (
                known := np.isin(texts[name], [str(v) for n, v in features if n == name])
            ).all():
                row = int(known.argmin())
                warnings.warn(
                    f"In {table.place(row)}, {name!r} is {table.columns[column][row]!r}, which "
                    f"training never saw. {(~known).sum()} such cells count as no category.",
                    stacklevel=2,
                )
        values.append(texts[name] == level)
    return np.stack(values, axis=1, dtype=np.float32)


def _targets(table: Table, column: int, task: TaskName | None) -> np.ndarray:
    """Values, or class names."""
    name, cells = table.names[column], table.columns[column]
    if task is None and _is_numeric(cells):
        values = np.unique(_numbers(table, column))
        if (values != values.round()).any():
            task = "regression"
        elif len(values) > 2 and not _count_from_zero(values, len(cells)):
            raise InputError(
                f"{name!r} in {table.path} holds {len(values)} different whole numbers, which "
                "could be classes or values. Set task to classification or regression."
            )
    if task == "regression":
        return _numbers(table, column)
    keys = list(map(canonical, cells))
    for row, key in enumerate(keys):
        if key in _MISSING - {"-"}:
            raise InputError(f"In {table.place(row)}, {name!r} is missing. Fix or remove that row.")
    # `Cat` and `cat` are one class, under its commonest spelling; so are 1 and 1.0.
    spellings = {canonical(c): c for c, _ in reversed(collections.Counter(cells).most_common())}
    return np.array(
        [
            spellings[key] if number(key) is None or re.match(r"0\d", spellings[key]) else key
            for key in keys
        ]
    )


def _count_from_zero(values: np.ndarray, num_rows: int) -> bool:
    few = len(values) <= min(MAX_CATEGORIES, num_rows // 5)
    return few and np.array_equal(values, np.arange(len(values)))


def _is_numeric(cells: tuple[str, ...]) -> bool:
    """Whether most cells are numbers, so that the others are mistakes and no categories."""
    filled = [cell for cell in cells if folded(cell) not in _MISSING]
    numbers = sum(number(cell) is not None or bool(_AMOUNT.fullmatch(cell)) for cell in filled)
    return 2 * numbers > len(filled)


def _numbers(table: Table, column: int) -> np.ndarray:
    values, cells = table.numbers(column), table.columns[column]
    points = [row for row, cell in enumerate(cells) if "." in cell]
    if (
        points
        and all(re.fullmatch(r"\D?[1-9]\d{0,2}\.\d{3}", cells[row]) for row in points)
        and any(re.fullmatch(r"-?\d+,\d+", cell) for other in table.columns for cell in other)
    ):
        raise _doubtful(table, column, points[0])
    commas = [row for row, cell in enumerate(cells) if "," in cell]
    grouped = all(re.fullmatch(r"\D?[1-9]\d{0,2},\d{3}", cells[row]) for row in commas)
    if commas and (grouped or any("." in cell for cell in cells)):
        raise _doubtful(table, column, commas[0])
    if not (finite := abs(values) <= np.finfo(np.float32).max).all():
        raise InputError(
            f"In {table.place(int(finite.argmin()))}, {table.names[column]!r} is infinite. "
            "Fix or remove that row."
        )
    if np.spacing(np.float32(abs(values).max())) > np.ptp(values) / 100 > 0:
        raise InputError(
            f"{table.names[column]!r} in {table.path} varies too little for its size to be told "
            "apart in float32. Subtract a constant, or leave it out with ignore."
        )
    return values


def _doubtful(table: Table, column: int, row: int) -> InputError:
    return InputError(
        f"In {table.place(row)}, the mark in {table.columns[column][row]!r} could be for decimals "
        "or thousands. Save that column with decimal points and no thousands separators."
    )


def _check_no_totals(table: Table) -> None:
    last = [folded(column[-1]).rstrip(":") for column in table.columns]
    earlier = (map(folded, column[:-1]) for column in table.columns)
    if any(cell in _TOTALS and cell not in rest for cell, rest in zip(last, earlier, strict=True)):
        raise InputError(f"The last row, {table.place(-1)}, holds totals. Remove it.")


def _names_rows(table: Table, column: int) -> bool:
    cells = table.columns[column]
    unique_text = len(set(cells)) == len(cells) and not _is_numeric(cells)
    return table.is_index(column) or table.serial_start(column) is not None or unique_text

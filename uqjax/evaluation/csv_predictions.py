"""Predictions in a table: a `label` column, and one column for each class."""

import re
import warnings
from pathlib import Path

import numpy as np

from uqjax.data.table import Table, canonical, folded, number, read_table
from uqjax.errors import InputError


def read_csv_predictions(path: Path) -> tuple[Table, np.ndarray, np.ndarray, tuple[str, ...]]:
    """The table; its values `[N, C]`; its labels as column numbers; and the classes' names."""
    table = read_table(path, "label")
    names = list(map(folded, table.names))
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename or remove one.")
    cells = table.columns[names.index("label")]
    labels = list(map(canonical, cells))
    columns = [i for i, name in enumerate(names) if name != "label" and _is_class(table, i, labels)]
    if not columns:
        raise InputError(f"{path} has no column of numbers besides label.")
    named = _class_names({column: table.names[column] for column in columns}, set(labels))
    for column in columns:
        if column not in named:
            _pass_over(table, column)
    values = np.stack([table.numbers(column) for column in named], axis=1)
    classes = tuple(named.values())
    _check_columns(path, classes, values, set(labels))

    keys = list(map(canonical, classes))
    if len(keys) == 1:
        classes, positions = ("0", "1"), {"0": 0, "1": 1, "false": 0, "true": 1}
    elif any(label in keys for label in set(labels)):
        positions = {key: i for i, key in enumerate(keys)}
    else:
        positions = {str(i): i for i in range(len(keys))}
        if "1" in labels and "0" not in labels:
            warnings.warn(f"No label in {path} is 0, yet they count columns from 0.", stacklevel=2)
    for row, label in enumerate(labels):
        if label not in positions:
            raise InputError(
                f"In {table.place(row)}, the label {cells[row]!r} is none of "
                f"{', '.join(list(positions)[:12])}. Labels are column names or count from 0."
            )
    return table, values, np.array([positions[label] for label in labels]), classes


def _is_class(table: Table, column: int, labels: list[str]) -> bool:
    name, cells = table.names[column], table.columns[column]
    if name and canonical(name) in labels:
        return True
    if table.is_index(column):
        return False
    counts_rows = table.serial_start(column) in (0, 1)
    if counts_rows or all(number(cell) is None for cell in cells[:1000]):
        _pass_over(table, column)
        return False
    return True


def _pass_over(table: Table, column: int) -> None:
    warnings.warn(f"Passing over the column {table.names[column]!r} of {table.path}.", stacklevel=3)


def _class_names(headers: dict[int, str], labels: set[str]) -> dict[int, str]:
    """The class of each column, from headers such as `cat`, `prob_cat`, `p0` or `P(0)`."""
    if labels & set(map(canonical, headers.values())):
        return headers
    families: dict[tuple[str, str], dict[int, str]] = {}
    for column, header in headers.items():
        if match := re.fullmatch(r"(\D+)(\d+)(\D*)|(.*?[_ .:])(.+)()", header):
            prefix, name, suffix = (part for part in match.groups() if part is not None)
            families.setdefault((prefix.lower(), suffix.lower()), {})[column] = name
    fitting = [
        f for f in families.values() if len(f) > 1 and labels <= set(map(canonical, f.values()))
    ]
    return fitting[0] if len(fitting) == 1 else headers


def _check_columns(
    path: Path, classes: tuple[str, ...], values: np.ndarray, labels: set[str]
) -> None:
    if len(classes) == 1 and re.fullmatch(r"\D*0\D*", classes[0]):
        raise InputError(
            f"A lone column is read as class 1, but that of {path} is named {classes[0]!r}. "
            "Add the other class's column, or rename it."
        )
    # Logits have no sum to give away a column of ids or predicted classes.
    whole = (values == np.round(values)).all(axis=0)
    for name, column in zip(np.array(classes)[whole], values.T[whole], strict=True):
        if not whole.all() and np.ptp(column) > 1 and canonical(name) not in labels:
            raise InputError(
                f"The column {str(name)!r} of {path} holds whole numbers, unlike the others, so "
                "it is probably no class. Remove it."
            )

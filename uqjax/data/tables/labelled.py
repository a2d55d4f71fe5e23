"""Finds the labels in a table whose inputs are one column, of images or of text."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.data.options import DataOptions, no_target
from uqjax.data.stored import Part, Stored, in_one_piece
from uqjax.data.tables import roles
from uqjax.data.tables.targets import (
    is_flag,
    marks_in,
    named_marks,
    read_targets,
    target_columns,
    task_of,
)
from uqjax.data.tables.ties import ties_of
from uqjax.errors import InputError
from uqjax.storage import parquet_images
from uqjax.storage.delimited import first_row_is_data
from uqjax.storage.formatting import first_few
from uqjax.storage.table import Table
from uqjax.storage.text import PARQUET, folded

LABEL_NAMES = ("label", "labels", "class", "target")
# If more than this share of rows have several marks or none, the table is multilabel.
_MOST_SLIPS = 0.05


class InputColumn(NamedTuple):
    """A table's inputs, with what `predict` calls each row.

    Attributes:
        column: The column that they come from. It is None for the bytes of images.
    """

    inputs: Any
    names: np.ndarray | None
    column: int | None


def unlabelled(name: str, table: Table, found: InputColumn) -> Stored:
    part = Part(found.inputs, None, found.names, numbers=table.positions)
    return Stored(name, {"all": in_one_piece(lambda: part)})


def labelled(
    name: str,
    table: Table,
    found: InputColumn,
    reading: DataOptions,
    task: TaskName | None,
    file: Path | None = None,
) -> Stored:
    """Gives the inputs their targets, if the table has any. `file` is the table's first file."""
    others = [column for column in range(len(table.names)) if column != found.column]
    reading = roles.with_group(table, others, reading)
    named = {*map(folded, (*(reading.ignore or ()), *(reading.time or ()), reading.group or ""))}
    free = [c for c in others if folded(table.names[c]) not in named and not table.is_index(c)]
    numbers, label_columns = table.rows, _label_columns(table, free, reading)
    if found.column in label_columns:
        raise InputError(f"{reading.target!r} is the input, so it cannot be the target too.")
    plain = [column for column in free if not roles.is_id(table, column)]
    if label_columns:
        table, targets, classes = _from_columns(table, label_columns, reading, task, file)
        listed = first_few(repr(table.names[column]) for column in label_columns)
        where = f"the columns {listed}" if len(label_columns) > 1 else f"the column {listed}"
    elif plain and reading.target is None:
        targets, classes = _from_flags(table, plain, task)
        where = "one column for each class"
    else:
        targets, classes, where = None, None, "no column"
    rows = np.searchsorted(numbers, table.rows)
    part = Part(found.inputs, None, found.names).take(rows)
    groups, times = ties_of(table, reading, are_needed=targets is not None)
    part = part._replace(targets=targets, groups=groups, times=times, numbers=table.positions)
    return Stored(
        name,
        {"all": in_one_piece(lambda: part)},
        classes,
        group=reading.group,
        task=task_of(part),
        unlabelled=frozenset({"all"} if targets is None else ()),
        labels_from=f"{where} of {Path(table.source).name}",
        has_columns=True,
    )


def _label_columns(table: Table, free: list[int], reading: DataOptions) -> list[int]:
    """Returns the columns of targets: those asked for, one of a usual name, or the only one."""
    names = {folded(table.names[column]): column for column in free}
    if reading.target is not None:
        return target_columns(table, reading.target) if free else []
    plain = [column for column in free if not roles.is_id(table, column)]
    usual = [names[name] for name in LABEL_NAMES if name in names]
    return usual[:1] or (plain if len(plain) == 1 else [])


def _from_columns(
    table: Table, columns: list[int], reading: DataOptions, task: TaskName | None, file: Path | None
) -> tuple[Table, np.ndarray | None, tuple[str, ...] | None]:
    """Returns the rows that have targets, those targets, and any list of the classes."""
    names = tuple(table.names[column] for column in columns)
    is_parquet = file is not None and file.suffix.lower() in PARQUET
    if file and is_parquet and (classes := parquet_images.class_names(file, names[0])):
        numbers = table.numbers(columns[0]).astype(int)
        are_withheld = (numbers < 0).all()  # The Hub marks withheld labels with -1.
        return table, None if are_withheld else numbers, classes
    is_guess = reading.target is None and table.may_lack_header
    if is_guess and names[0] in table.texts(columns[0])[0]:
        raise first_row_is_data(table.source, table.names)
    return *read_targets(table, columns, task, reading), names if len(columns) > 1 else None


def _from_flags(
    table: Table, columns: list[int], task: TaskName | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Reads a column of 0 and 1 for each class. Returns the targets and the classes."""
    flags = [column for column in columns if is_flag(table, column)]
    if len(flags) < 2:
        raise no_target(table.source)
    marks, classes = marks_in(table, flags), tuple(table.names[column] for column in flags)
    wrong = marks.sum(axis=1) != 1
    if task == "multilabel" or (task is None and wrong.sum() > max(_MOST_SLIPS * len(marks), 2)):
        if flags != columns:  # Nothing shows that the flags, and no other column, are the labels.
            raise no_target(table.source)
        return named_marks(table, flags), classes
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"In {table.place(row)}, {marks[row].sum()} of the classes {first_few(classes, 8)} are "
            "marked, and each row needs one. Fix that row, name one column as the target, or set "
            "task to multilabel."
        )
    return marks.argmax(axis=1), classes

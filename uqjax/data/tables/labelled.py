"""Finds the labels in a table whose inputs are one column, of images or of text."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.data.reading import Reading, no_target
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
from uqjax.storage.table import Table
from uqjax.storage.text import PARQUET, folded

LABEL_NAMES = ("label", "labels", "class", "target")
# Where more rows than this share have several marks or none, that is no slip.
_MOST_SLIPS = 0.05


class InputColumn(NamedTuple):
    """A table's inputs, with what `predict` calls each row.

    Attributes:
        column: The column that they come from. It is None for the bytes of images.
    """

    inputs: Any
    names: np.ndarray | None
    column: int | None


def unlabelled(name: str, found: InputColumn) -> Stored:
    return Stored(name, {"all": in_one_piece(lambda: Part(found.inputs, None, found.names))})


def labelled(
    name: str,
    table: Table,
    found: InputColumn,
    reading: Reading,
    task: TaskName | None,
    file: Path | None = None,
) -> Stored:
    """Gives the inputs their targets, if the table has any. `file` is the table's first."""
    others = [column for column in range(len(table.names)) if column != found.column]
    reading = roles.with_group(table, others, reading)
    named = {*map(folded, (*(reading.ignore or ()), *(reading.time or ()), reading.group or ""))}
    free = [c for c in others if folded(table.names[c]) not in named and not table.is_index(c)]
    goals, numbers, classes, targets = _goals(table, free, reading), table.rows, None, None
    if found.column in goals:
        raise InputError(f"{reading.target!r} is the input, so it cannot be the target too.")
    if goals:
        where = (
            f"the column{'s' * (len(goals) > 1)} {', '.join(repr(table.names[c]) for c in goals)}"
        )
        is_parquet = file is not None and file.suffix.lower() in PARQUET
        if is_parquet and (classes := parquet_images.class_names(file, table.names[goals[0]])):  # type: ignore[arg-type]
            targets = table.numbers(goals[0]).astype(int)
            targets = None if (targets < 0).all() else targets  # The Hub's mark of hidden labels.
        else:
            table, targets = read_targets(table, goals, task, reading)
    elif len(flags := [column for column in free if is_flag(table, column)]) > 1:
        where, marks = "one column for each class", marks_in(table, flags)
        slips = (marks.sum(axis=1) != 1).sum()
        if task == "multilabel" or (task is None and slips > max(_MOST_SLIPS * len(marks), 2)):
            targets = named_marks(table, flags)
        else:
            classes, targets = tuple(table.names[c] for c in flags), _one_each(table, flags, marks)
    elif reading.target is None and any(not roles.is_id(table, column) for column in free):
        raise no_target(table.source)
    else:
        where = "no column"
    rows = np.searchsorted(numbers, table.rows)
    part = Part(found.inputs, None, found.names).take(rows)
    groups, times = ties_of(table, reading, are_needed=targets is not None)
    part = part._replace(targets=targets, groups=groups, times=times)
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


def _goals(table: Table, free: list[int], reading: Reading) -> list[int]:
    """Returns the columns of targets, unless there is none or it cannot be told."""
    names = {folded(table.names[column]): column for column in free}
    if reading.target is not None:
        return target_columns(table, reading.target) if free else []
    plain = [column for column in free if not roles.is_id(table, column)]
    usual = [names[name] for name in LABEL_NAMES if name in names]
    return usual[:1] or (plain if len(plain) == 1 else [])


def _one_each(table: Table, columns: list[int], marks: np.ndarray) -> np.ndarray:
    if (wrong := marks.sum(axis=1) != 1).any():
        row, names = wrong.argmax(), ", ".join(table.names[column] for column in columns[:8])
        raise InputError(
            f"In {table.place(row)}, {marks[row].sum()} of the classes {names} are marked, and "
            "each row needs one. Fix that row, name one column as the target, or set task to "
            "multilabel."
        )
    return marks.argmax(axis=1)

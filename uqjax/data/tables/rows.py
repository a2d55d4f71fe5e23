"""A table as a data set: one column is the target, and the others are features."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from uqjax.data.arrays import TaskName
from uqjax.data.options import DataOptions, no_target
from uqjax.data.stored import Part, Stored, in_one_piece
from uqjax.data.tables import roles
from uqjax.data.tables.features import encode
from uqjax.data.tables.targets import (
    check_no_copy,
    read_targets,
    target_columns,
    target_keys,
    task_of,
)
from uqjax.data.tables.ties import ties_of
from uqjax.errors import InputError
from uqjax.inputs.layout import Feature, Layout
from uqjax.storage.table import Table
from uqjax.storage.table_sources import frame_table
from uqjax.storage.text import folded

if TYPE_CHECKING:
    from pandas import DataFrame

_TOTALS = {"total", "totals", "sum", "grand total", "subtotal", "average", "avg", "mean", "median"}


class TableRows(NamedTuple):
    """All rows of a table, with its layout and the column that groups them, if one does."""

    part: Part
    layout: Layout
    group: str | None


def open_table(
    source: "Table | DataFrame",
    name: str,
    reading: DataOptions,
    task: TaskName | None,
    like: Layout | None,
) -> Stored:
    """Opens a table or a DataFrame. The columns of a model's layout `like` are found by name."""
    if not (reading.target or like):
        raise no_target(name)
    table = source if isinstance(source, Table) else frame_table(source, name)
    part, layout, group = _read_rows(table, reading, task, like)
    del source, table
    pa.default_memory_pool().release_unused()  # The splits that are made next need the room.
    splits = {"all": in_one_piece(lambda: part)}
    return Stored(name, splits, None, layout, group, task_of(part), has_columns=True)


def read_frame(
    frame: "DataFrame", name: str, reading: DataOptions, task: TaskName | None, like: Layout | None
) -> TableRows:
    """Reads all rows of a DataFrame. They have targets only if `reading` names their column."""
    return _read_rows(frame_table(frame, name), reading, task, like)


def _read_rows(
    table: Table, reading: DataOptions, task: TaskName | None, like: Layout | None
) -> TableRows:
    target, known = reading.target, like if like and like.features else None
    known_features = (like.features or ()) if like else ()
    used = {folded(column) for column, _ in known_features}
    excluded = {*map(folded, (target or "", *(reading.ignore or ())))} - {""}
    if clashes := used & excluded:
        raise InputError(
            f"{clashes.pop()!r} is an input of the model, so it cannot be the target or ignored."
        )
    columns = tuple(table.names)
    if like and like.columns and reading.header is False:
        table = dataclasses.replace(table, names=_numbered_like(like, table))
    targets = None
    not_inputs = set(map(folded, target_keys(like.target))) if like and like.target else set()
    if target is not None:
        _check_no_totals(table, known_features)
        label_columns = target_columns(table, target)
        not_inputs |= {folded(table.names[column]) for column in label_columns}
        table, targets = read_targets(table, label_columns, task, reading)
    others = [i for i, own in enumerate(table.names) if folded(own) not in not_inputs]
    reading = roles.with_group(
        table, [c for c in others if folded(table.names[c]) not in used], reading
    )
    if (layout := known) is None:
        ignored = set(map(table.column, reading.ignore or ()))
        layout = roles.layout_of(table, [c for c in others if c not in ignored], reading)
        used = {folded(column) for column, _ in layout.features or ()}
    inputs = encode(table, layout)
    if targets is not None and targets.dtype != object and not known:
        check_no_copy(table, inputs, layout, targets, reading)
    names = roles.names_of_rows(table, [c for c in others if folded(table.names[c]) not in used])
    own = Layout(layout.shape, features=layout.features, day_first=layout.day_first)
    own = dataclasses.replace(own, columns=columns, target=target)
    ties = ties_of(table, reading, are_needed=like is None)  # A test split is not divided.
    return TableRows(Part(inputs, targets, names, *ties, table.positions), own, reading.group)


def _numbered_like(like: Layout, table: Table) -> list[str]:
    """Numbers the columns of a headerless file as in training, though it may lack the target."""
    for names in (like.columns or (), [name for name in like.columns or () if name != like.target]):
        if len(names) == len(table.names):
            return list(names)
    raise InputError(f"{table.source} has {len(table.names)} columns, unlike the training table.")


def _check_no_totals(table: Table, features: tuple[Feature, ...]) -> None:
    """Refuses a row of totals or means. It looks at the last few, as a spread may follow."""
    categories = {
        (folded(name), folded(category))
        for name, part in features
        for category in (part if isinstance(part, tuple) else [part or ""])
    }
    last_rows = range(len(table.rows))[-3 if len(table.rows) > 20 else -1 :]
    for column, row in itertools.product(range(len(table.names)), last_rows):
        word = folded(table.cell(column, row)).rstrip(":")
        if word in _TOTALS and (folded(table.names[column]), word) not in categories:
            texts, codes = table.texts(column)
            if np.array([folded(text).rstrip(":") == word for text in texts])[codes].sum() == 1:
                raise InputError(f"At its end, {table.place(row)} holds totals. Remove it.")

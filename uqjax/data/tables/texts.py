"""A table with a column of text, for a model that reads text."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.data.options import DataOptions
from uqjax.data.stored import Stored
from uqjax.data.tables import roles
from uqjax.data.tables.labelled import LABEL_NAMES, InputColumn, labelled, unlabelled
from uqjax.errors import InputError
from uqjax.inputs.text import TextScaling
from uqjax.storage.formatting import first_few
from uqjax.storage.table import Table
from uqjax.storage.text import folded

_USUAL_NAMES = ("text", "sentence")


def open_texts(
    name: str,
    table: Table,
    reading: DataOptions,
    task: TaskName | None,
    like: TextScaling,
    *,
    needs_targets: bool,
    file: Path | None = None,
) -> Stored:
    """Opens a table's texts, with their labels if those are needed."""
    column = text_column(table, reading, like)
    others = [other for other in range(len(table.names)) if other != column]
    ids = [other for other in others if table.is_index(other) or roles.is_id(table, other)]
    found = InputColumn(texts_in(table, column), roles.names_of_rows(table, ids), column)
    if not needs_targets:
        return unlabelled(name, table, found)
    stored = labelled(name, table, found, reading, task, file)
    return dataclasses.replace(stored, text=table.names[column])


def texts_in(table: Table, column: int) -> np.ndarray:
    texts, codes = table.texts(column)
    if (empty := np.array([not text.strip() for text in texts])[codes]).any():
        raise InputError(
            f"In {table.place(empty.argmax())}, {table.names[column]!r} is empty. {empty.sum():,} "
            f"of the {len(codes):,} rows have no text; fill or remove them."
        )
    return np.array(texts, object)[codes]


def text_column(table: Table, reading: DataOptions, like: TextScaling) -> int:
    """Returns the column that was asked for, the model's own, or the only one of sentences."""
    if reading.text:
        return table.column(reading.text)
    names = list(map(folded, table.names))
    if like.column and folded(like.column) in names:
        return table.column(like.column)
    named = (reading.target, reading.group, *(reading.ignore or ()), *(reading.time or ()))
    taken = {*map(folded, filter(None, named)), *LABEL_NAMES}
    free = [column for column, own in enumerate(names) if own not in taken]
    written = [column for column in free if _holds_text(table, column)]
    usual = [column for column in written if names[column] in _USUAL_NAMES]
    # A column of classes repeats, and one of codes has no spaces.
    varied = [column for column in written if 2 * len(table.texts(column)[0]) > len(table.rows)]
    spaced = [column for column in varied if any(" " in text for text in table.texts(column)[0])]
    if len(found := usual or spaced or varied or written) == 1:
        if like.column and len(names) > 1:
            message = f"{table.source} has no column {like.column!r}, as in training, so its texts"
            warnings.warn(f"{message} are taken from {table.names[found[0]]!r}.", stacklevel=2)
        return found[0]
    listed = first_few(repr(table.names[column]) for column in found or range(len(names)))
    raise InputError(
        f"{table.source} has {'several columns' if found else 'no column'} of text: {listed}. "
        "Name the one to read, with text (--text=COLUMN)."
    )


def _holds_text(table: Table, column: int) -> bool:
    is_name = table.is_index(column) or roles.is_id(table, column)
    return not (is_name or table.is_number(column).mean() > 0.5 or roles.is_date(table, column))

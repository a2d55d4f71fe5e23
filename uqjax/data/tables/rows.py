"""A table as a data set: one column is the target, and the others are features."""

import dataclasses
import hashlib
import itertools
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from uqjax.data.arrays import TaskName, is_frame
from uqjax.data.reading import Reading, no_target
from uqjax.data.stored import Part, Stored, in_one_piece
from uqjax.data.tables import roles
from uqjax.data.tables.features import encode
from uqjax.data.tables.targets import check_no_copy, read_targets
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.storage.table import Table
from uqjax.storage.table_sources import frame_table, read_table
from uqjax.storage.text import folded

if TYPE_CHECKING:
    from pandas import DataFrame

_TOTALS = {"total", "totals", "sum", "grand total", "subtotal", "average", "avg", "mean", "median"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class TableRows(NamedTuple):
    """All rows of a table, with its layout and the column that groups them, if one does."""

    part: Part
    layout: Layout
    group: str | None


def open_table(
    source: "Path | DataFrame",
    name: str,
    reading: Reading,
    task: TaskName | None,
    like: Layout | None,
) -> Stored:
    """Opens a file or a DataFrame. The columns of a model's layout `like` are found by name."""
    if not (key := reading.target or (like and like.features and like.features[0][0])):
        raise no_target(name)
    to_predict = reading.target is None
    part, layout, group = _read_rows(
        frame_table(source, name)
        if is_frame(source)
        else read_table(source, [key], reading, alone=to_predict, keeps_empty_rows=to_predict),
        reading,
        task,
        like,
    )
    pa.default_memory_pool().release_unused()  # The splits that are made next need the room.
    return Stored(name, {"all": in_one_piece(lambda: part)}, None, layout, group, task_of(part))


def task_of(part: Part) -> TaskName | None:
    """Returns the task for which a table's column of targets was read."""
    if part.targets is None:
        return None
    return "regression" if part.targets.dtype.kind == "f" else "classification"


def read_frame(
    frame: "DataFrame", name: str, reading: Reading, task: TaskName | None, like: Layout | None
) -> TableRows:
    """Reads all rows of a DataFrame. They have targets only if `reading` names their column."""
    return _read_rows(frame_table(frame, name), reading, task, like)


def _read_rows(
    table: Table, reading: Reading, task: TaskName | None, like: Layout | None
) -> TableRows:
    target, known = reading.target, like if like and like.features else None
    used = {folded(column) for column, _ in (known and known.features) or ()}
    for column in used & {*map(folded, (target or "", *(reading.ignore or ())))} - {""}:
        raise InputError(
            f"{column!r} is an input of the model, so it cannot be the target or ignored."
        )
    columns = tuple(table.names)
    if like and like.columns and reading.header is False:
        table = dataclasses.replace(table, names=_numbered_like(like, table))
    targets, not_inputs = None, {folded(like.target)} if like and like.target else set()
    if target is not None:
        _check_no_totals(table, known)
        not_inputs.add(folded(table.names[goal := table.column(target)]))
        table, targets = read_targets(table, goal, task, reading)
    others = [i for i, own in enumerate(table.names) if folded(own) not in not_inputs]
    reading = roles.with_group(
        table, [c for c in others if folded(table.names[c]) not in used], reading
    )
    if (layout := known) is None:
        ignored = set(map(table.column, reading.ignore or ()))
        layout = roles.layout_of(table, [c for c in others if c not in ignored], reading)
        used = {folded(column) for column, _ in layout.features or ()}
    inputs = encode(table, layout)
    if targets is not None and not known:
        check_no_copy(table, inputs, layout, targets, reading)
    names = roles.names_of_rows(table, [c for c in others if folded(table.names[c]) not in used])
    groups = _groups(table, table.column(reading.group)) if reading.group else None
    times = _times(table, reading.time, layout) if reading.time else None
    own = Layout(layout.shape, features=layout.features, day_first=layout.day_first)
    own = dataclasses.replace(own, columns=columns, target=target)
    return TableRows(Part(inputs, targets, names, groups, times), own, reading.group)


def _groups(table: Table, column: int) -> np.ndarray:
    """Hashes each row's group, so that groups are in random order, and equal across tables."""
    texts, codes = table.texts(column)
    digests = b"".join(hashlib.sha256(folded(text).encode()).digest()[:8] for text in texts)
    hashes, alone = np.frombuffer(digests, "<u8")[codes], table.is_missing(column)
    hashes[alone] = np.random.RandomState(0).randint(2**63, size=alone.sum(), dtype=np.uint64)
    return hashes


def _times(table: Table, names: tuple[str, ...], layout: Layout) -> np.ndarray:
    """Returns a number that orders the rows by these columns, of which the first counts most."""
    keys = []
    for column in map(table.column, names):
        if (missing := table.is_missing(column)).any():
            raise InputError(
                f"In {table.place(missing.argmax())}, {table.names[column]!r} is missing, and "
                "every row needs a time. Fix or remove that row."
            )
        texts, codes = ([], None) if table.holds_numbers(column) else table.texts(column)
        if texts and all(text.isalpha() and folded(text)[:3] in _MONTHS for text in texts):
            keys.append(np.array([_MONTHS.index(folded(text)[:3]) for text in texts])[codes])
        elif roles.is_date(table, column):
            keys.append(table.days(column, table.names[column] in layout.day_first or None))
        else:
            keys.append(table.numbers(column))
    return keys[0] if len(keys) == 1 else np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def _numbered_like(like: Layout, table: Table) -> list[str]:
    """Numbers the columns of a headerless file as in training, though it may lack the target."""
    for names in (like.columns or (), [name for name in like.columns or () if name != like.target]):
        if len(names) == len(table.names):
            return list(names)
    raise InputError(f"{table.source} has {len(table.names)} columns, unlike the training table.")


def _check_no_totals(table: Table, known: Layout | None) -> None:
    """Refuses a summary among the last rows, where a mean may be followed by a spread."""
    categories = {
        (folded(name), folded(category))
        for name, part in (known and known.features) or ()
        for category in (part if isinstance(part, tuple) else [part or ""])
    }
    last_rows = range(len(table.rows))[-3 if len(table.rows) > 20 else -1 :]
    for column, row in itertools.product(range(len(table.names)), last_rows):
        word = folded(table.cell(column, row)).rstrip(":")
        if word in _TOTALS and (folded(table.names[column]), word) not in categories:
            texts, codes = table.texts(column)
            if np.array([folded(text).rstrip(":") == word for text in texts])[codes].sum() == 1:
                raise InputError(f"At its end, {table.place(row)} holds totals. Remove it.")

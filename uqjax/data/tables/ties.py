"""Reads the columns of a table that say which rows belong together, and which came later."""

import hashlib

import numpy as np

from uqjax.data.holding_out import Ties
from uqjax.data.options import DataOptions
from uqjax.data.tables import roles
from uqjax.errors import InputError
from uqjax.storage.table import Table
from uqjax.storage.text import folded

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def ties_of(table: Table, reading: DataOptions, *, are_needed: bool = True) -> Ties:
    """Reads the groups and the times. Unless they `are_needed`, the table may lack them."""
    names = {*map(folded, filter(None, (reading.group, *(reading.time or ()))))}
    if not (are_needed or names <= {*map(folded, table.names)}):
        return Ties()
    groups = _groups(table, table.column(reading.group)) if reading.group else None
    return Ties(groups, _times(table, reading.time) if reading.time else None)


def _groups(table: Table, column: int) -> np.ndarray:
    """Hashes each row's group, so that groups are in random order, and equal across tables."""
    texts, codes = table.texts(column)
    digests = b"".join(hashlib.sha256(folded(text).encode()).digest()[:8] for text in texts)
    hashes, alone = np.frombuffer(digests, "<u8")[codes], table.is_missing(column)
    hashes[alone] = np.random.RandomState(0).randint(2**63, size=alone.sum(), dtype=np.uint64)
    return hashes


def _times(table: Table, names: tuple[str, ...]) -> np.ndarray:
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
            keys.append(table.days(column))
        else:
            keys.append(table.numbers(column))
    return keys[0] if len(keys) == 1 else np.unique(keys, axis=1, return_inverse=True)[1].ravel()

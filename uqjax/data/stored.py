"""What every reader returns: named splits, each read only when it is asked for."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.inputs.layout import Layout

# Given the size of a split, this returns the consecutive rows of it that are wanted.
Rows = Callable[[int], slice]

SPLITS = ("train", "validation", "test")
_SPELLINGS = {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}


class Part(NamedTuple):
    """Rows of one split, as they are stored and not yet checked.

    Attributes:
        inputs: An array, or `EncodedImages`.
        targets: Classes, sets of labels, values or masks; None if the split has none.
        names: What `predict` calls the rows, if not their numbers.
        groups: A hash of each row's group, such as its patient.
        times: A number for each row that grows with its time.
        numbers: Each row's number from 0, in its file or its whole split.
    """

    inputs: Any
    targets: Any = None
    names: Any = None
    groups: Any = None
    times: Any = None
    numbers: Any = None

    def take(self, rows: Any) -> "Part":
        return Part._make(None if field is None else field[rows] for field in self)


@dataclasses.dataclass(frozen=True)
class Stored:
    """An opened data set, whose splits have not been read yet.

    Attributes:
        name: A name or absolute path that opens it again.
        splits: Readers by name. `train`, `validation`, `test` and `ood` are used by default.
        classes: The names that class numbers stand for, if it has them.
        table: The layout that its columns give, if it is a table.
        group: The column of a table whose equal cells keep rows together, if it has one.
        task: The task, if the reader has decided it.
        unlabelled: The splits that are known to have no targets.
        labels_from: Where the reader found the labels, if it had to look for them.
        has_columns: Whether it was read from a table, so that options may name columns.
        text: The column of a table that holds its texts, if those are the inputs.
    """

    name: str
    splits: Mapping[str, Callable[[Rows], Part]]
    classes: tuple[str, ...] | None = None
    table: Layout | None = None
    group: str | None = None
    task: TaskName | None = None
    unlabelled: frozenset[str] = frozenset()
    labels_from: str = ""
    has_columns: bool = False
    text: str | None = None


def split_named(name: str) -> str:
    """Returns the usual spelling of a split's name, such as `validation` for `Val`."""
    word = re.sub(r"^seg_|[_ -]?(set|data|images)$", "", name.lower())  # As in training_set.
    word = _SPELLINGS.get(word, word)
    return word if word in SPLITS else name.lower()


def fixed_shuffle(count: int) -> np.ndarray:
    """Returns the rows in an order that is the same for every seed and every version of NumPy."""
    return np.random.RandomState(0).permutation(count)


def all_rows(size: int) -> slice:
    """The `Rows` that asks a reader for its whole split."""
    return slice(size)


def in_one_piece(read: Callable[[], Part]) -> Callable[[Rows], Part]:
    """Makes a split's reader out of a function that can only read the whole split."""

    def read_rows(rows: Rows) -> Part:
        part = read()
        return part.take(rows(len(part.inputs)))

    return read_rows

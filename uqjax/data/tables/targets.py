"""Reads the columns of a table that a model is to predict."""

import contextlib
import re
import unicodedata
import warnings

import numpy as np

from uqjax.data import label_sets
from uqjax.data.arrays import TaskName
from uqjax.data.options import DataOptions
from uqjax.data.stored import Part
from uqjax.data.tables.features import finite_numbers
from uqjax.data.tables.roles import is_numeric
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.storage.delimited import first_row_is_data
from uqjax.storage.table import MISSING, Table
from uqjax.storage.text import folded, whole_number_text

_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1}
_MOST_NUMBERED_CLASSES = 100
# With fewer rows for each class, a column can follow the target by chance.
_LEAST_ROWS_PER_CLASS = 10


def target_keys(target: str) -> list[str]:
    """Returns the names of columns that `target` may mean: itself, or those between its commas."""
    return list(dict.fromkeys([target, *(name.strip() for name in target.split(","))]))


def has_target(table: Table, target: str | None) -> bool:
    return not {*map(folded, target_keys(target or ""))}.isdisjoint(map(folded, table.names))


def target_columns(table: Table, target: str) -> list[int]:
    whole, *parts = target_keys(target)
    is_one = not parts or folded(whole) in map(folded, table.names)
    return list(map(table.column, [whole] if is_one else parts))


def task_of(part: Part) -> TaskName | None:
    """Returns the task for which a table's targets were read."""
    if part.targets is None:
        return None
    by_kind: dict[str, TaskName] = {"f": "regression", "O": "multilabel"}
    return by_kind.get(part.targets.dtype.kind, "classification")


def is_flag(table: Table, column: int) -> bool:
    """Whether a column holds only 0 and 1, or false and true."""
    return set(map(_flag, table.texts(column)[0])) <= _FLAGS.keys()


def marks_in(table: Table, columns: list[int]) -> np.ndarray:
    """Reads columns of flags as booleans `[N, columns]`."""
    marks = []
    for column in columns:
        texts, codes = table.texts(column)
        values = np.array([_FLAGS.get(_flag(text), -1) for text in texts])[codes]
        if values[row := values.argmin()] < 0:
            raise InputError(
                f"In {table.place(row)}, {table.names[column]!r} is {table.cell(column, row)!r}, "
                "but a column for one of several labels must hold 0 or 1."
            )
        marks.append(values == 1)
    return np.transpose(marks)


def named_marks(table: Table, columns: list[int]) -> np.ndarray:
    """Returns, for each row, the names of those columns of flags that mark it."""
    names = np.array([table.names[column] for column in columns], object)
    return label_sets.as_array([tuple(names[row]) for row in marks_in(table, columns)])


def _flag(text: str) -> str:
    return whole_number_text(folded(text))


def read_targets(
    table: Table, columns: list[int], task: TaskName | None, reading: DataOptions
) -> tuple[Table, np.ndarray]:
    """Returns the rows that have a target, and their values, class names or sets of labels."""
    if len(columns) > 1:
        if task not in (None, "multilabel"):
            raise InputError(f"Several columns as the target are for multilabel, not for {task}.")
        return table, named_marks(table, columns)
    (column,) = columns
    if task == "multilabel" or (task is None and _has_joined_labels(table, column)):
        texts, codes = table.texts(column)
        if table.is_missing(column).all():
            raise InputError(f"{table.names[column]!r} is missing in every row of {table.source}.")
        return table, label_sets.as_array(label_sets.split_labels(texts))[codes]
    name = table.names[column]
    has_numbers = any(re.fullmatch(r"-?[\d.,]+", other) for other in table.names)
    if table.may_lack_header and has_numbers and name in table.texts(column)[0]:
        raise first_row_is_data(table.source, table.names)
    are_numbers = task == "regression" or is_numeric(table, column, is_target=True)
    if are_numbers:
        missing = table.is_missing(column)
    else:
        texts, codes = table.texts(column)
        missing = (np.array(texts, object) == "")[codes]
    if missing.all():
        raise InputError(f"{name!r} is missing in every row of {table.source}.")
    if missing.any():
        warnings.warn(
            f"Leaving out {missing.sum()} rows of {table.source} that have no {name!r}.",
            stacklevel=2,
        )
        table = table.without_rows(missing)
    if task is None and are_numbers:
        values = np.unique(finite_numbers(table, column))
        is_few = len(values) <= min(_MOST_NUMBERED_CLASSES, len(table.rows) // 5)
        # Very many numbers could still be classes if none is left out between them.
        are_values = len(values) > _MOST_NUMBERED_CLASSES and np.ptp(values) >= len(values)
        if are_values or (values != values.round()).any():
            task = "regression"
        elif len(values) > 2 and not (is_few and np.array_equal(values, np.arange(len(values)))):
            raise InputError(
                f"{name!r} in {table.source} holds {len(values)} different whole numbers, which "
                "could be classes or values. Set task to classification or regression."
            )
    if task == "regression":
        return table, finite_numbers(table, column)
    texts, codes = table.texts(column)
    spellings: dict[str, str] = {}  # An accent is the same however it is stored.
    texts = [spellings.setdefault(unicodedata.normalize("NFC", text), text) for text in texts]
    classes = list(map(whole_number_text, texts))
    merged = _merge_spellings(texts, np.bincount(codes))
    if reading.merge_classes is None and len(set(merged)) < len(set(classes)):
        warnings.warn(
            f"Some classes of {name!r} differ only in case, a full stop or a number's form. They "
            "stay apart; --merge_classes joins them, and --merge_classes=false silences this.",
            stacklevel=2,
        )
    for text in (text for text in texts if folded(text) in MISSING and len(texts) > 2):
        warnings.warn(
            f"{text!r} is a class of {name!r}. If it means missing, empty those cells.",
            stacklevel=2,
        )
    return table, np.array(merged if reading.merge_classes else classes)[codes]


def _has_joined_labels(table: Table, column: int) -> bool:
    if table.holds_numbers(column):
        return False
    texts = table.texts(column)[0]
    if not table.has_only_numbers(column):
        return label_sets.are_joined(texts)
    # If the second number is always the larger, cells like 2,5 may be two sorted labels.
    pairs = [tuple(map(int, x.split(","))) for x in texts if re.fullmatch(r"\d\d?,\d\d?", x)]
    are_sorted = len({low for low, _ in pairs}) > 1 and all(low < high for low, high in pairs)
    if are_sorted and label_sets.are_joined(texts):
        first, second = pairs[0]
        raise InputError(
            f"{table.names[column]!r} in {table.source} has cells like {first},{second}, which "
            "could be two labels or a decimal. Set task to multilabel or regression."
        )
    return False


def _merge_spellings(texts: list[str], counts: np.ndarray) -> list[str]:
    """Gives `Cat` and `cat` their commonest spelling, and likewise 1 and 1e0."""
    keys = [folded(text).removesuffix(".") for text in texts]
    for index, text in enumerate(texts):
        with contextlib.suppress(ValueError):
            number = float(text.replace(",", "."))
            if number.is_integer():
                keys[index] = str(int(number))
    best = {keys[i]: texts[i] for i in np.argsort(-counts, kind="stable")[::-1]}
    is_plain = re.compile(r"-?[\d.,]+(e[+-]?\d+)?").fullmatch
    return [key if is_plain(key) and not re.match(r"0\d", best[key]) else best[key] for key in keys]


def check_no_copy(
    table: Table, inputs: np.ndarray, layout: Layout, targets: np.ndarray, reading: DataOptions
) -> None:
    """Refuses a feature that is the target under another name, unless the user keeps it."""
    rows = slice(None, None, max(len(targets) // 10_000, 1))
    names, labels = np.unique(targets[rows], return_inverse=True)
    are_values = targets.dtype.kind == "f"
    if len(labels) < _LEAST_ROWS_PER_CLASS * (2 if are_values else len(names)) or len(names) < 2:
        return
    kept = set(map(folded, reading.keep or ()))
    for (name, part), values in zip(layout.features or (), inputs[rows].T, strict=True):
        if (known := ~np.isnan(values)).mean() < 0.5:
            continue
        if are_values:
            is_copy = part is None and np.array_equal(values[known], targets[rows][known])
        else:
            distinct, codes = np.unique(values[known], return_inverse=True)
            pairs = np.unique(codes * len(names) + labels[known])
            is_copy = len(names) == len(distinct) == len(pairs) == len(np.unique(labels[known]))
        if is_copy and folded(name) not in kept:
            raise InputError(
                f"{name!r} in {table.source} gives away {reading.target!r} in every row, so a "
                "model would learn nothing else. Leave it out with --ignore, or if it is known "
                "when you predict, name it in --keep."
            )

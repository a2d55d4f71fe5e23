"""Reads multilabel targets: multi-hot rows (marks), lists of names, or texts like `joy;love`."""

import collections
import itertools
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from uqjax.data.labels import Classes, as_names, in_natural_order, is_text, numbered_classes
from uqjax.errors import InputError
from uqjax.storage.formatting import first_few
from uqjax.storage.text import folded

# The first of these that occurs in a column divides its labels.
_SEPARATORS = ";|,"
_MARKS = dict.fromkeys(("0", "0.", "0.0", "False"), False)
_MARKS |= dict.fromkeys(("1", "1.", "1.0", "True"), True)
_MISSING = ("na", "n/a", "nan", "null")
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)

Labels = tuple[str, ...]


def split_labels(cells: Sequence[str]) -> list[Labels]:
    """Splits texts like `joy;love`, or like `['joy', 'love']`, as pandas saves a list."""
    separator = next((mark for mark in _SEPARATORS if any(mark in cell for cell in cells)), ";")

    def split(cell: str) -> Labels:
        parts = cell.split(separator)
        if listed := re.fullmatch(r"\[(.*)\]", cell):
            found = re.findall(r"""'([^']*)'|"([^"]*)"|([\d.]+(?![^,\s])|[^,\s][^,]*)""", listed[1])
            parts = ["".join(spellings) for spellings in found]
        return tuple(unicodedata.normalize("NFC", part.strip()) for part in parts if part.strip())

    return list(map(split, cells))


def are_joined(cells: Sequence[str]) -> bool:
    """Whether distinct texts are sets of labels, and not class names that contain a separator.

    Their sizes must vary, most sets must be made of labels that others have too, and some label
    must occur in two places, such as alone and at the end. Lists of 0 and 1 are marks.
    """
    sets = split_labels(cells)
    if all(cell.startswith("[") for cell in cells) and (marks := _as_marks(sets)) is not None:
        return bool((marks.sum(axis=1) != 1).any())
    counts = collections.Counter(label for labels in sets for label in set(labels))
    shared = [all(counts[label] > 1 for label in labels) for labels in sets if len(labels) > 1]
    places = {(x, labels[0] == x, labels[-1] == x) for labels in sets for x in labels}
    sizes = {len(labels) for labels in sets} - {0}
    return len(sizes) > 1 and len(places) > len(counts) and 2 * sum(shared) >= len(shared)


def as_array(sets: Sequence[Any]) -> np.ndarray:
    """Returns one object for each row, even if all rows have as many labels."""
    return np.fromiter(sets, object, len(sets))


def are_listed(targets: Any) -> bool:
    """Whether targets are collections of labels, and not rows of numbers or single labels."""
    if not isinstance(targets, list | tuple | np.ndarray) or not len(targets):
        return False
    if getattr(targets, "dtype", object) != np.dtype(object):
        return False
    if not all(isinstance(row, _COLLECTIONS) and getattr(row, "ndim", 1) == 1 for row in targets):
        return False
    if isinstance(targets, np.ndarray) and targets.ndim == 1:
        return True
    sizes = set(map(len, targets))
    has_names = sizes != {1} and any(isinstance(label, str) for label in targets[0])
    return len(sizes) > 1 or has_names or isinstance(targets[0], set | frozenset)


def are_label_sets(targets: np.ndarray) -> bool:
    """Whether targets can only mean several labels for each input."""
    if targets.ndim == 2 and targets.shape[1] > 1 and targets.dtype.kind in "biuf":
        return bool(np.isin(targets, (0, 1)).all() and (targets.sum(axis=1) != 1).any())
    if targets.ndim == 1 and is_text(targets):  # The names of folders often have commas.
        cells = [cell.replace(",", "") for cell in set(as_names(targets))]
        return are_joined(cells)
    return are_listed(targets)


def find_labels(targets: np.ndarray, listed: Classes | None, name: str) -> Classes:
    """Returns the labels of some training targets."""
    if listed is not None:
        return listed
    if isinstance(sets := _read(targets, name), np.ndarray):
        return numbered_classes(sets.shape[1])
    found = in_natural_order({label for labels in sets for label in labels})
    plain = {label: folded(label).removesuffix(".") for label in found}
    counts = collections.Counter(plain.values())
    if odd := [label for label, key in plain.items() if counts[key] > 1 or key in _MISSING]:
        message = f"{name} has the labels {first_few(map(repr, odd))}, and each counts on its own."
        warnings.warn(f"{message} Mend any that are slips, or mean no label.", stacklevel=2)
    return found


def read_marks(
    targets: np.ndarray, listed: Classes | None, classes: Classes, name: str
) -> np.ndarray:
    """Returns whether each row has each of `classes`, as booleans `[N, L]`."""
    if isinstance(sets := _read(targets, name), np.ndarray):
        if sets.shape[1] != len(listed or classes):
            raise InputError(f"{name} has rows of {sets.shape[1]}, for {len(classes)} labels.")
        if listed in (None, classes):
            return sets
        sets = [as_names(np.array(listed)[row]) for row in sets]
    if listed and (lacking := sorted({*map(str.casefold, classes)} - {*map(str.casefold, listed)})):
        raise InputError(f"{name} says nothing of the labels {first_few(lacking)}. Add them.")
    places = {label.casefold(): i for i, label in enumerate(classes)}
    places |= {label: i for i, label in enumerate(classes)}
    marks, unknown = np.zeros((len(sets), len(classes)), bool), set()
    for row, labels in enumerate(sets):
        for label in labels:
            if (place := places.get(label, places.get(label.casefold()))) is None:
                unknown.add(label)
            else:
                marks[row, place] = True
    if unknown:
        message = f"{name} has labels that training never saw: {first_few(sorted(unknown))}."
        if not marks.any():
            raise InputError(f"{message} For unfamiliar data, use ood.")
        warnings.warn(f"{message} They are not scored.", stacklevel=2)
    return marks


def _read(targets: np.ndarray, name: str) -> list[Labels] | np.ndarray:
    """Returns each row's labels by name, or else marks `[N, L]`."""
    if are_listed(targets):
        sets = [as_names(list(labels)) for labels in targets]
    elif targets.ndim == 1 and is_text(targets):
        sets = split_labels(as_names(targets))
    elif targets.ndim == 2 and targets.dtype.kind in "biuf" and np.isin(targets, (0, 1)).all():
        return targets.astype(bool)
    else:
        raise InputError(
            f"For several labels, {name} needs a row of 0 and 1 for each input, a list of labels, "
            "or a text like joy;love."
        )
    return sets if (marks := _as_marks(sets)) is None else marks


def _as_marks(sets: Sequence[Labels]) -> np.ndarray | None:
    """Reads lists such as [0, 1, 1], if all are of one length and have only those values."""
    is_ragged = len(set(map(len, sets))) > 1
    if is_ragged or len(sets[0]) < 2 or not _MARKS.keys() >= {*itertools.chain(*sets)}:
        return None
    return np.array([[_MARKS[part] for part in parts] for parts in sets])

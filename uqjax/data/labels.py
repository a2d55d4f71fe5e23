"""Finds the classes of some targets, and turns labels into class numbers."""

import re
import unicodedata
from collections.abc import Set
from typing import Any

import numpy as np

from uqjax.data import arrays
from uqjax.data.arrays import TaskName
from uqjax.errors import InputError

Classes = tuple[str, ...]


def naturally(name: str) -> tuple[list[Any], str]:
    """Returns a sort key under which s2 comes before s10."""
    name = unicodedata.normalize("NFC", name)
    pieces = re.split(r"(\d{1,30})", name.casefold())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def in_natural_order(names: Set[str]) -> Classes:
    are_whole = all(re.fullmatch(r"-?\d{1,30}", name) for name in names)
    return tuple(sorted(names, key=lambda name: (int(name) if are_whole else 0, naturally(name))))


def as_names(values: Any) -> Classes:
    """Returns numbers, bytes or strings as a flat tuple of names."""
    names = np.ravel(values).tolist()
    return tuple(n.decode(errors="replace") if isinstance(n, bytes) else str(n) for n in names)


def find_classes(
    targets: Any, listed: Classes | None, task: TaskName | None, name: str
) -> Classes | None:
    """Returns the classes of some training targets, or None for regression."""
    targets = np.asarray(targets)
    if task == "regression":
        return None
    if listed is not None:
        return listed
    if is_text(targets):
        return in_natural_order(set(as_names(np.unique(targets))) - {""})
    if _is_one_hot(arrays.read_numbers(targets, name)):
        return numbered_classes(targets.shape[1])
    if (task or arrays.infer_task(targets, name)) == "regression":
        return None
    # Without names, a gap is the only sign of a stray label or of counting from 1.
    present = np.unique(arrays.read_labels(targets, None, name))
    if present[-1] >= len(present):
        missing = int((present != np.arange(len(present))).argmax())
        raise InputError(
            f"{name} has labels up to {present[-1]} but no label {missing}. Number the classes "
            "from 0 without gaps, list them in an array `classes`, or set task to regression."
        )
    return numbered_classes(len(present))


def class_numbers(
    targets: Any, listed: Classes | None, classes: Classes, name: str, rows: Any = None
) -> np.ndarray:
    """Returns labels as positions in `classes`, matched by name where both sides have names.

    `listed` is what the data says its own numbers stand for, and `rows` names the rows.
    """
    targets = np.asarray(targets)
    if is_text(targets) and targets.shape[1:] in ((), (1,)):
        return _by_name(as_names(targets), classes, name, rows)
    if _is_one_hot(arrays.read_numbers(targets, name)):
        if (width := targets.shape[1]) != len(listed or classes):
            raise InputError(f"{name} has one-hot rows of {width}, for {len(classes)} classes.")
        targets = targets.argmax(axis=1)
    elif listed is None and not _is_numbered(classes) and all(c.isdecimal() for c in classes):
        labels = as_names(arrays.read_labels(targets, None, name))  # As for folders 1, 2 and 3.
        return _by_name(labels, classes, name, rows)
    if listed in (None, classes) or (
        (_is_numbered(classes) or _is_numbered(listed)) and not set(listed) <= set(classes)
    ):
        return arrays.read_labels(targets, len(classes), name)
    numbers = arrays.read_labels(targets, len(listed), name)
    return _by_name(tuple(listed[number] for number in numbers), classes, name, rows)


def _by_name(labels: Classes, classes: Classes, name: str, rows: Any) -> np.ndarray:
    positions = {_caseless(c): i for i, c in enumerate(classes)}
    positions |= {c: i for i, c in enumerate(classes)}
    found = {label: positions.get(label, positions.get(_caseless(label))) for label in set(labels)}
    for row, label in enumerate(labels):
        if found[label] is None:
            place = f"row {row}" if rows is None else rows[row]
            if not label:
                raise InputError(f"{name} has no class for {place}. Give it one, or remove it.")
            is_only_folder = len(found) == 1 and rows is not None
            if is_only_folder and _caseless(label) in ("images", "imgs", "img"):
                raise InputError(
                    f"{name} has no class folders: all of its images are in {label!r}. If a file "
                    "such as val_annotations.txt has their labels, sort them into one folder for "
                    "each class. Or score other rows, with test_split and validation_split."
                )
            raise InputError(
                f"{name} has the class {label!r} ({place}), which is not among those trained on "
                f"({', '.join(classes[:3])}, ...). For unfamiliar data, use ood."
            )
    return np.array([found[label] for label in labels], np.int32)


def _caseless(name: str) -> str:
    """Ignores case and how accents are stored. Unlike a table's `folded`, it keeps spaces."""
    return unicodedata.normalize("NFC", name).casefold()


def is_text(targets: np.ndarray) -> bool:
    if targets.dtype.kind == "O":  # As pandas gives text.
        return all(isinstance(value, str) for value in targets.flat)
    return targets.dtype.kind in "SUT"


def _is_one_hot(targets: np.ndarray) -> bool:
    if targets.ndim != 2 or targets.shape[1] < 2:
        return False
    return bool(((targets == 0) | (targets == 1)).all() and (targets.sum(axis=1) == 1).all())


def numbered_classes(count: int) -> Classes:
    """Names classes that have no names by their numbers."""
    return tuple(map(str, range(count)))


def _is_numbered(classes: Classes) -> bool:
    return classes == numbered_classes(len(classes))

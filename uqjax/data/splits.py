"""Picks rows of a data set, in the syntax of TFDS: `train[:10%]+extra`."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.data.holding_out import Ties, divided
from uqjax.data.options import DataOptions
from uqjax.data.stored import Part, Rows, Stored, in_one_piece, split_named
from uqjax.data.targets import evident_task
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage.formatting import first_few

_BOUND = r"(-?\d+(?:\.\d+)?%|-?\d+)?"
_TERM = re.compile(rf"([^\[\]]*)(?:\[{_BOUND}:{_BOUND}\])?")


def first_split(stored: Stored, *names: str) -> str | None:
    """Returns the first of `names` that the data set has."""
    return next((name for name in names if name in stored.splits), None)


def read_split(stored: Stored, text: str | None, default: str) -> Part:
    """Reads the rows that `text` picks. Where it names no split, they are of `default`."""
    parts = []
    for term in (text or default).split("+"):
        if not (match := _TERM.fullmatch(re.sub(r"\s+(?=[^[]*\])", "", term.strip()))):
            raise InputError(
                f"{text!r} is no split. Write one like test, test[:2000] or train[:10%]+extra."
            )
        name = match[1] if match[1] in stored.splits else split_named(match[1] or default)
        if name not in stored.splits:
            names = first_few(stored.splits, 8)
            raise InputError(f"{stored.name} has no {name} split. It has {names}.")
        parts.append(_numbered(stored.splits[name], _rows_between(match[2], match[3])))
        if not len(parts[-1].inputs):
            raise InputError(f"The split {term} of {stored.name} has no examples.")
    return parts[0] if len(parts) == 1 else _joined(parts, f"{text} of {stored.name}")


def _numbered(read: Callable[[Rows], Part], rows: Rows) -> Part:
    """Reads some rows, and numbers them within their split unless the reader has done so."""
    start = 0

    def recording_start(size: int) -> slice:  # Only the reader knows the split's size.
        nonlocal start
        start = rows(size).start
        return rows(size)

    part = read(recording_start)
    if part.numbers is not None:
        return part
    return part._replace(numbers=start + np.arange(len(part.inputs)))


def is_unsplit(stored: Stored) -> bool:
    return set(stored.splits) == {"all"}


def without_unlabelled_test(stored: Stored) -> Stored:
    """Sets aside a test split that has no labels, as competitions ship it."""
    if "test" not in stored.unlabelled or "train" not in stored.splits:
        return stored
    splits = {name: reader for name, reader in stored.splits.items() if name != "test"}
    splits = splits if "validation" in splits else {"all": splits["train"]}
    return dataclasses.replace(stored, splits=splits)


def with_test_split(stored: Stored, reading: DataOptions, task: TaskName | None) -> Stored:
    """Divides data that has no splits into `train` and `test`, the same way for any seed."""
    fraction = reading.test_fraction
    if not is_unsplit(stored):
        return stored

    def reader(testing: bool) -> Callable[[Rows], Part]:
        def read() -> Part:
            part = read_split(stored, None, "all")
            strata = _strata(part, reading, task)
            kept, held = divided(strata, fraction, Ties(part.groups, part.times))
            rows = held if testing else kept
            if not len(rows):
                raise InputError(
                    f"{stored.name} has too few examples to hold out {fraction:.0%}. "
                    "Add some, or set test_fraction to 0."
                )
            return part.take(rows)

        return in_one_piece(read)

    readers = {"train": reader(False)} | ({"test": reader(True)} if fraction else {})
    return dataclasses.replace(stored, splits={**stored.splits, **readers})


def _strata(part: Part, reading: DataOptions, task: TaskName | None) -> np.ndarray:
    """Returns the targets that the held-out rows are spread over, or zeros for a random choice."""
    alike = np.zeros(len(part.inputs), int)
    if part.targets is None:
        return alike
    if (task or evident_task(part.targets)) in ("multilabel", "segmentation"):
        return alike
    targets = np.asarray(part.targets)
    are_values = task == "regression" or (not task and targets.dtype.kind == "f")
    # Evenly spaced values would always, or never, include the greatest.
    return alike if are_values and reading.stratify else targets


def _rows_between(start: str | None, stop: str | None) -> Rows:
    def bound(text: str | None, size: int) -> int | None:
        if text is None:
            return None
        return round(float(text[:-1]) * size / 100) if text.endswith("%") else int(text)

    return lambda size: slice(*slice(bound(start, size), bound(stop, size)).indices(size)[:2])


def _joined(parts: Sequence[Part], name: str) -> Part:
    """Concatenates the rows of several parts. Image files stay unread."""

    def join(fields: Sequence[Any]) -> Any:
        if any(field is None for field in fields):
            return None
        if isinstance(fields[0], EncodedImages):
            return _joined_files(fields)
        try:
            return np.concatenate(fields)
        except ValueError as error:
            raise InputError(f"The splits {name} differ in shape, so use one.") from error

    return Part._make(map(join, zip(*parts, strict=True)))


def _joined_files(pieces: Sequence[EncodedImages]) -> EncodedImages:
    starts = [0, *itertools.accumulate(map(len, pieces))]

    def read(row: int) -> bytes:
        index = bisect.bisect(starts, row) - 1
        return pieces[index].read(row - starts[index])

    return EncodedImages([name for each in pieces for name in each.names], read)

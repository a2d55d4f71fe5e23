"""A checked data set, ready for training."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from uqjax.data import examples
from uqjax.data.arrays import Split, TaskName
from uqjax.data.builtin import REGRESSION_SETS
from uqjax.data.holding_out import Ties, as_strata, divided
from uqjax.data.labels import Classes, is_text
from uqjax.data.masks import uncropped
from uqjax.data.options import NO_COLUMN_OPTIONS, DataOptions
from uqjax.data.sources import DataLike, open_data
from uqjax.data.splits import (
    first_split,
    is_unsplit,
    read_split,
    with_test_split,
    without_unlabelled_test,
)
from uqjax.data.stored import SPLITS, Stored, fixed_shuffle, split_named
from uqjax.data.targets import TargetForm, checked_targets, find_form
from uqjax.errors import InputError
from uqjax.inputs import Kind, kind_of, lazy, recognise
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages, LazyImages
from uqjax.inputs.numbers import offset_for, read_numbers
from uqjax.storage.text import folded

# What is fitted on fewer validation rows than this is mostly noise.
FEW_ROWS = 100
# With fewer than this, a model is left uncalibrated.
LEAST_ROWS = 30


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The checked splits of a data set, with what identifies them.

    Attributes:
        name: A data set's name or an absolute path.
        sha256: The hash of the stored examples, before any were held out for validation.
        form: The task, and its classes.
        held_out: Whether `validation` was taken from the training split.
        test_held_out: Whether `test` was taken from data without splits.
        decoded: Whether the inputs have to be decoded from files or resized.
        sorted_classes: Whether uqjax sorted `classes`, because the data gives them no order.
        new_columns: The table's columns that an existing model's training table did not have.
        labels_from: Where the reader found the labels, if it had to look for them.
        ties: The groups and times of each split's rows.
    """

    name: str
    sha256: str
    form: TargetForm
    layout: Layout
    reading: DataOptions
    train: Split
    validation: Split | None
    test: Split | None
    held_out: bool = False
    test_held_out: bool = False
    decoded: bool = False
    sorted_classes: bool = False
    new_columns: tuple[str, ...] = ()
    labels_from: str = ""
    ties: dict[str, Ties] = dataclasses.field(default_factory=lambda: dict.fromkeys(SPLITS, Ties()))

    @property
    def classes(self) -> Classes | None:
        return self.form.classes

    @property
    def kind(self) -> Kind:
        return kind_of(self.layout)

    @property
    def streams(self) -> bool:
        """Whether training reads a batch at a time, and does not hold all inputs in memory."""
        stream = self.reading.stream
        return self.train.inputs.nbytes > lazy.STREAM_BYTES if stream is None else stream

    def typical_inputs(self) -> np.ndarray:
        """Returns training inputs to take statistics of, the same whether streamed or not."""
        inputs = self.train.inputs
        return inputs[lazy.spread_rows(len(inputs))] if self.decoded else inputs

    def require_test(self) -> Split:
        if self.test is None:
            raise InputError(
                f"{self.name} has no test split. Add x_test and y_test or a test folder, or take "
                "rows of the training split: --train_split='[:80%]' --test_split='train[80%:]'."
            )
        return self.test

    def hold_out(self, fraction: float) -> Self:
        """Moves a share of the training data to validation, unless there is such a split.

        The rows do not depend on the seed, so a run that builds on another, or is compared
        with it, never trains on its validation data.
        """
        total = len(self.train.inputs)
        size = min(round(fraction * total), total - 1)
        if self.validation is not None or size == 0:
            return self
        targets, ties = self.train.targets, self.ties["train"]
        if self.reading.stratify and (self.classes or any(x is not None for x in ties)):
            kept, held = map(np.sort, divided(as_strata(targets), size / total, ties))
        else:
            held, kept = map(np.sort, np.split(fixed_shuffle(total), [size]))
        if not len(held):
            return self
        ties_now = self.ties | {"train": ties.take(kept), "validation": ties.take(held)}
        train, validation = self.train.take(kept), self.train.take(held)
        return dataclasses.replace(
            self, train=train, validation=validation, held_out=True, ties=ties_now
        )

    def validation_rows(self, stopping_share: float) -> tuple[np.ndarray, np.ndarray]:
        """Divides the validation rows into those for early stopping, and the others."""
        rows = np.arange(len(self.validation.targets) if self.validation else 0)
        if self.validation is None or stopping_share == 0:
            return rows[:0], rows
        ties = self.ties["validation"]
        has_one_time = ties.times is not None and np.ptp(ties.times) == 0
        if stopping_share == 1 or len(rows) == 1:
            return rows, rows[:0]
        # With groups and times, divide by groups alone, since dividing by both drops rows.
        ties = Ties(ties.groups) if has_one_time or ties.groups is not None else ties
        stopping, others = divided(as_strata(self.validation.targets), 1 - stopping_share, ties)
        return np.sort(stopping), np.sort(others)

    def decoded_for_training(self) -> Self:
        """Decodes the images to train and validate on, unless they are streamed."""
        if self.streams:
            return self
        if self.test:
            lazy.check_decodes(self.test.inputs)
        splits = {"train": self.train, "validation": self.validation}
        decoded: Any = {n: Split(*map(lazy.in_memory, s)) for n, s in splits.items() if s}
        return dataclasses.replace(self, **decoded)

    def map_inputs(self, function: Callable[[Any, str], Any]) -> Self:
        """Replaces each split's inputs by `function(inputs, the split's name for messages)`."""
        changed = {
            name: Split(function(split.inputs, f"the {name} split of {self.name}"), split.targets)
            for name in SPLITS
            if (split := getattr(self, name))
        }
        return dataclasses.replace(self, **changed)  # type: ignore[arg-type]


def load_dataset(
    data: DataLike,
    task: TaskName | None = None,
    reading: DataOptions | None = None,
    like: Layout | None = None,
    *,
    is_new_job: bool = False,
) -> Dataset:
    """Opens and checks a data set to train on.

    Image files are not decoded yet, except for a few that show their size and colours. `like` is
    the layout of an existing model that the data is for. A new job may move its `target_offset`.
    """
    reading = reading or DataOptions()
    stored = open_data(data, reading, pair_is="train", task=task, like=like)
    _check_table_options(stored, reading)
    if not reading.test_split:
        stored = without_unlabelled_test(stored)
    # A run must find the same rows again, whatever a later uqjax would guess.
    if stored.has_columns:
        reading = dataclasses.replace(reading, group=stored.group or "")
    task = task or stored.task or ("regression" if stored.name in REGRESSION_SETS else None)
    unsplit, stored = is_unsplit(stored), with_test_split(stored, reading, task)

    part = read_split(stored, reading.train_split, "train")
    name = examples.describe(stored, reading.train_split or "train")
    task, classes = find_form(part, stored, task, reading, name)
    if classes is not None and len(classes) < 2:
        raise InputError(f"{stored.name} has fewer than two classes, so there is nothing to learn.")
    is_unlisted = task == "classification" and stored.classes is None
    we_sort_classes = is_unlisted and is_text(np.asarray(part.targets))
    if classes and we_sort_classes and reading.class_order == "text":
        classes = tuple(sorted(classes))
    inputs = examples.checked_inputs(part, stored, name)
    form, part = TargetForm(task, classes), part._replace(inputs=inputs)
    layout = _choose_layout(inputs, stored, reading, like)
    if task == "segmentation" and (like is None or is_new_job):
        layout = uncropped(layout, inputs, name, keeps_size=reading.image_size is not None)
    if like is None or is_new_job:
        values = None if classes else read_numbers(part.targets, name).reshape(len(inputs), -1)
        offset = None if values is None else offset_for(values, layout.target_offset)
        layout = dataclasses.replace(layout, target_offset=offset)
    targets = checked_targets(part, stored, form, layout, reading, name)
    train = Split(kind_of(layout).conform(inputs, layout, name), targets)
    ties = dict.fromkeys(SPLITS, Ties()) | {"train": Ties(part.groups, part.times)}

    def read_other_split(role: str, text: str | None, default: str | None) -> Split | None:
        if not (text or default):
            return None
        part = read_split(stored, text, default or "test")
        name = examples.describe(stored, text or str(default))
        ties[role] = Ties(part.groups, part.times)
        part = part._replace(inputs=examples.checked_inputs(part, stored, name))
        own = part.inputs, checked_targets(part, stored, form, layout, reading, name)
        for ours, theirs in zip(own, (inputs, targets), strict=True):
            if isinstance(ours, np.ndarray) and ours.shape[1:] != theirs.shape[1:]:  # type: ignore[union-attr]
                raise InputError(
                    f"{name} has rows of shape {ours.shape[1:]}, but the training split has "
                    f"{theirs.shape[1:]}."  # type: ignore[union-attr]
                )
        return Split(kind_of(layout).conform(own[0], layout, name), own[1])

    # As in ImageNet, a validation split serves for testing where there is no other.
    test = first_split(stored, "test", "validation")
    tested = (reading.test_split or "").partition("[")[0] or test
    validation = (
        first_split(stored, "validation") if split_named(tested or "") != "validation" else None
    )
    splits = (
        train,
        read_other_split("validation", reading.validation_split, validation),
        read_other_split("test", reading.test_split, test),
    )
    sha256 = fingerprint(array for split in splits for array in split or ())
    return Dataset(
        stored.name,
        sha256,
        form,
        layout,
        reading,
        *splits,
        test_held_out=unsplit,
        decoded=isinstance(train.inputs, LazyImages),
        sorted_classes=we_sort_classes,
        new_columns=_new_columns(stored, reading, like),
        labels_from=stored.labels_from,
        ties=ties,
    )


def fingerprint(contents: Iterable[Any]) -> str:
    """Returns the SHA-256 of the shapes and bytes of some arrays."""
    digest = hashlib.sha256()
    for content in contents:
        pieces = content.stored_bytes() if isinstance(content, LazyImages) else [content]
        for array in map(np.ascontiguousarray, pieces):
            digest.update(repr(array.shape).encode())
            digest.update(array.data)
    return digest.hexdigest()


def _choose_layout(
    inputs: np.ndarray | EncodedImages, stored: Stored, reading: DataOptions, like: Layout | None
) -> Layout:
    """Starts from the model's layout or else the data's own, and applies the reading options."""
    if like is not None:
        layout = kind_of(like).layout(inputs, like)
    else:
        own = recognise(inputs, stored.name).layout(inputs)
        layout = dataclasses.replace(stored.table, offset=own.offset) if stored.table else own
    if stored.text:
        layout = dataclasses.replace(layout, column=stored.text)  # type: ignore[call-arg]
    if reading.bit_depth:
        layout = dataclasses.replace(layout, bit_depth=reading.bit_depth % 16 or None)
    if reading.image_size is None:
        return layout
    return kind_of(layout).resized(layout, reading.image_size, stored.name)


def _new_columns(stored: Stored, reading: DataOptions, like: Layout | None) -> tuple[str, ...]:
    if not (like and like.columns and stored.table) or reading.header is False:
        return ()
    named = (*(reading.ignore or ()), *(reading.time or ()), reading.target, reading.group)
    known = {*map(folded, (*like.columns, *filter(None, named), ""))}
    return tuple(name for name in stored.table.columns or () if folded(name) not in known)


def _check_table_options(stored: Stored, reading: DataOptions) -> None:
    if stored.has_columns:
        return
    for name in ("target", *NO_COLUMN_OPTIONS):
        if getattr(reading, name):
            raise InputError(f"{name} names a table's column, so leave it out for {stored.name}.")

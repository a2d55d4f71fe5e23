"""Joins the tables of several splits into one data set."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

from uqjax.data.arrays import TaskName
from uqjax.data.options import DataOptions
from uqjax.data.stored import Part, Stored, all_rows, fixed_shuffle, in_one_piece
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout

Opener = Callable[[DataOptions, TaskName | None, Layout | None], Stored]


def joined_splits(
    name: str,
    openers: Mapping[str, Opener],
    reading: DataOptions,
    task: TaskName | None,
    like: Layout | None,
) -> Stored:
    """Opens each split's table. The training split decides the features, task and groups."""
    splits: dict[str, Stored] = {}
    for split in sorted(openers, key=lambda split: split != "train"):
        splits[split] = own = openers[split](reading, task, like)
        if len(splits) == 1:
            first, task = own, own.task or task
            like = like or own.table
            reading = dataclasses.replace(reading, group=own.group, text=own.text or reading.text)
    if list(splits) == ["all"]:
        return first

    def shuffled(stored: Stored) -> Part:  # So that a slice of a split has every class.
        part = stored.splits["all"](all_rows)
        return part if part.times is not None else part.take(fixed_shuffle(len(part.inputs)))

    lists = {own.classes for own in splits.values()} - {None}
    if len(lists) > 1:
        raise InputError(f"The tables in {name} list other classes, or the same in another order.")
    unlabelled = frozenset(split for split, own in splits.items() if own.unlabelled)
    readers = {key: in_one_piece(functools.partial(shuffled, own)) for key, own in splits.items()}
    return dataclasses.replace(first, splits=readers, unlabelled=unlabelled)

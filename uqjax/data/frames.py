"""DataFrames as the splits of a data set, with their targets in a column or beside them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from uqjax.data.arrays import TaskName, is_frame
from uqjax.data.named_arrays import open_mapping, split_keys, with_targets
from uqjax.data.options import NO_COLUMN_OPTIONS, DataOptions, no_target
from uqjax.data.stored import SPLITS, Part, Stored, all_rows, in_one_piece, split_named
from uqjax.errors import InputError
from uqjax.inputs import read_inputs
from uqjax.inputs.layout import WAS_MISSING, Feature, Layout
from uqjax.storage.text import folded

if TYPE_CHECKING:
    from pandas import DataFrame


def open_frames(
    name: str,
    given: Mapping[str, Any],
    reading: DataOptions,
    task: TaskName | None,
    like: Layout | None,
) -> Stored:
    """Opens a dict with keys like `train` or `x_train`, in which some values are DataFrames.

    The columns of the training split become the features, unless a model's layout `like` has them.
    """
    given = {_key(key, value): value for key, value in given.items()}
    by_position = open_mapping(name, given)
    input_keys, target_keys = split_keys(name, given)
    first = "train" if "train" in input_keys else next(iter(input_keys))
    if not (like.features if like else is_table(given[input_keys[first]], None)):
        return by_position

    from uqjax.data.tables.rows import TableRows, read_frame  # It loads pyarrow.
    from uqjax.data.tables.targets import task_of

    def read(split: str, like: Layout | None, task: TaskName | None) -> TableRows:
        inputs, what = given[input_keys[split]], f"the {split} split of {name}"
        if like and not is_table(inputs, like):
            part = by_position.splits[split](all_rows)
            return TableRows(part._replace(inputs=read_inputs(part.inputs, what)), like, None)
        if split not in target_keys:
            if not (reading.target or like):
                raise no_target(name)
            bare = dataclasses.replace(reading, target=None, **NO_COLUMN_OPTIONS)
            return read_frame(inputs, what, bare if split == "ood" else reading, task, like)
        if reading.target and not like:
            raise InputError(f"{name} has its targets beside the inputs, so leave out target.")
        targets = given[target_keys[split]]
        has_options = any(getattr(reading, name) for name in NO_COLUMN_OPTIONS)
        known = like or (None if has_options else _each_column_as_a_feature(inputs))
        part, layout, group = read_frame(
            inputs, what, dataclasses.replace(reading, target=None), task, known
        )
        part = with_targets(part, targets, name, input_keys[split], target_keys[split])
        layout = dataclasses.replace(layout, target=_target_name(targets, inputs))
        return TableRows(part, layout, group)

    splits = {}
    if like is None:
        part, like, group = read(first, None, task)
        reading = dataclasses.replace(reading, group=group or "")
        splits[first] = in_one_piece(lambda: part)
        if first not in target_keys:  # The other splits must not decide the task for themselves.
            task = task_of(part)

    def read_part(split: str) -> Part:
        return read(split, like, task).part

    others = {split: in_one_piece(functools.partial(read_part, split)) for split in input_keys}
    layout = like
    if first not in splits and is_table(frame := given[input_keys[first]], like):
        layout = dataclasses.replace(like, columns=tuple(map(str, frame.columns)))
    return Stored(
        name, others | splits, by_position.classes, layout, reading.group, task, has_columns=True
    )


def is_table(inputs: object, like: Layout | None) -> bool:
    """Whether `inputs` is a DataFrame to read by its column names, for a model's layout or none.

    A DataFrame of numbers counts as an array if there are no names to go by. That is so if its
    names repeat, if the model has none, or if only one of the two numbers its columns 0, 1, 2, ...
    """
    if not is_frame(inputs) or (like and not like.features):
        return False
    if not _is_numeric(inputs):
        return True
    names = [folded(str(label)) for label in inputs.columns]
    if like is None:
        return all(names) and len(set(names)) == len(names)
    known = [folded(name) for name, _ in like.features or ()]
    numbered = [str(i) for i in range(len(names))]
    return numbered not in (names, known) or not set(names).isdisjoint(known)


def _key(key: str, value: object) -> str:
    """Gives a DataFrame under a split's name the key of that split's inputs."""
    names_split = is_frame(value) and split_named(key) in (*SPLITS, "ood")
    return f"x_{key.lower()}" if names_split else key.lower()


def _is_numeric(frame: "DataFrame") -> bool:
    return all(dtype.kind in "biuf" for dtype in frame.dtypes)


def _each_column_as_a_feature(frame: "DataFrame") -> Layout | None:
    """Lays out a DataFrame of numbers like its array, so that a model takes both. Else None."""
    if not _is_numeric(frame):
        return None
    features: list[Feature] = []
    for label, has_gaps in zip(frame.columns, frame.isna().any(), strict=True):
        features.append((str(label), None))
        if has_gaps:
            features.append((str(label), WAS_MISSING))
    return Layout((len(features),), features=tuple(features))


def _target_name(targets: object, inputs: "DataFrame") -> str | None:
    """Returns a Series' name, under which a later table may hold its targets."""
    name = getattr(targets, "name", None)
    # A Series that was computed from a feature still has that feature's name.
    is_own = isinstance(name, str) and folded(name) not in map(folded, map(str, inputs.columns))
    return name if is_own else None

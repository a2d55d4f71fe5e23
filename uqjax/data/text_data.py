"""Texts from Python, as lists or DataFrames, and from a file with one on each line."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.data.arrays import TaskName, is_frame
from uqjax.data.named_arrays import open_mapping, split_keys
from uqjax.data.options import DataOptions
from uqjax.data.stored import Stored, split_named
from uqjax.data.tables.splits import joined_splits
from uqjax.data.tables.texts import open_texts, text_column, texts_in
from uqjax.inputs.text import TextScaling
from uqjax.storage.table_sources import frame_table
from uqjax.storage.text import read_text


def open_given_texts(
    name: str,
    given: Mapping[str, Any],
    reading: DataOptions,
    task: TaskName | None,
    like: TextScaling,
    *,
    needs_targets: bool,
) -> Stored:
    """Opens a DataFrame for each split, or texts under keys like `x_train` beside their targets."""

    def of_frame(frame: Any, reading: DataOptions, task: TaskName | None, like: Any) -> Stored:
        table = frame_table(frame, name)
        return open_texts(name, table, reading, task, like, needs_targets=needs_targets)

    if all(map(is_frame, given.values())) and not any(key.startswith("x") for key in given):
        openers = {split_named(key): functools.partial(of_frame, x) for key, x in given.items()}
        return joined_splits(name, openers, reading, task, like)
    arrays = {key.lower(): value for key, value in given.items()}
    for key in split_keys(name, arrays)[0].values():
        if is_frame(inputs := arrays[key]):
            table = frame_table(inputs, name)
            arrays[key] = texts_in(table, text_column(table, reading, like))
        elif isinstance(inputs, list | tuple) and any(isinstance(item, str) for item in inputs):
            arrays[key] = np.fromiter(inputs, object, len(inputs))
    return open_mapping(name, arrays)


def open_lines(path: Path, reading: DataOptions) -> Stored:
    lines = read_text(path, reading.encoding).rstrip().replace("\r\n", "\n").split("\n")
    return open_mapping(str(path), {"x": np.array(lines, object)})

"""Opens table files as a data set: one file, the parts of one table, or tables named for splits."""

import dataclasses
import functools
import warnings
from pathlib import Path

from uqjax.data.arrays import TaskName
from uqjax.data.folder_levels import split_in
from uqjax.data.options import DataOptions, no_table_model, no_target
from uqjax.data.stored import Stored, split_named
from uqjax.data.tables import images
from uqjax.data.tables.labelled import InputColumn, labelled, unlabelled
from uqjax.data.tables.rows import open_table
from uqjax.data.tables.splits import joined_splits
from uqjax.data.tables.targets import has_target, target_keys
from uqjax.data.tables.texts import open_texts
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.inputs.text import TextScaling
from uqjax.storage import parquet_images
from uqjax.storage.formatting import first_few
from uqjax.storage.table import Table
from uqjax.storage.table_sources import read_parquet, read_table
from uqjax.storage.text import PARQUET


def open_files(
    root: Path,
    files: list[Path],
    reading: DataOptions,
    task: TaskName | None,
    like: Layout | None,
    *,
    needs_targets: bool,
) -> Stored:
    """Opens the table `root`, or the tables `files` in that folder."""
    openers = {
        split: functools.partial(_open, root, paths, needs_targets=needs_targets)
        for split, paths in _by_split(root, files).items()
    }
    return joined_splits(str(root), openers, reading, task, like)


def _by_split(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    """Sorts files by the split in their name or folder. Any others are then left out."""
    found: dict[str, list[Path]] = {}
    for file in files:
        names = file.relative_to(root).parts
        found.setdefault(next(filter(None, map(split_in, names)), "all"), []).append(file)
    if len(found) > 1:
        found.pop("all", None)
    others = []
    for split, paths in found.items():
        if len(paths) > 1 and any(path.suffix.lower() not in PARQUET for path in paths):
            found[split] = [x for x in paths if split_named(x.name.partition(".")[0]) == split]
            others += [path.name for path in paths if path not in found[split]]
            if len(found[split]) != 1:
                listed = first_few(str(path.relative_to(root)) for path in paths)
                raise InputError(f"{root} has several tables: {listed}. Give one as the dataset.")
    if others:
        message = f"Passing over {first_few(others)} in {root}, as other tables have those splits."
        warnings.warn(message, stacklevel=2)
    return {"all": found["train"]} if list(found) == ["train"] else found


def _open(
    root: Path,
    paths: list[Path],
    reading: DataOptions,
    task: TaskName | None,
    like: Layout | None,
    *,
    needs_targets: bool,
) -> Stored:
    """Opens the files of one split, as texts or images if the model takes those."""
    name, first = str(root), paths[0]
    is_parquet = first.suffix.lower() in PARQUET
    if isinstance(like, TextScaling):
        table = _read_by_label(root, paths, reading, is_prose=True)
        return open_texts(name, table, reading, task, like, needs_targets=needs_targets, file=first)
    if like and like.features:
        is_test = root.is_dir() and split_in(first.stem) == "test"
        key = like.features[0][0] if is_test or reading.target is None else reading.target
        table = _read_by_keys(root, paths, target_keys(key), reading)
        if not is_test or has_target(table, reading.target):
            return open_table(table, name, reading, task, like)
        bare = open_table(table, name, dataclasses.replace(reading, target=None), task, like)
        return dataclasses.replace(bare, unlabelled=frozenset({"all"}))
    if column := is_parquet and parquet_images.image_column(first):
        table = read_parquet(root, paths, without=column)
        pictures: InputColumn | None = images.in_bytes(table, paths, column)
    else:
        table = _read_by_label(root, paths, reading)
        folder = root if root.is_dir() else root.parent
        tries_ids = root.is_dir() or len(table.names) == 2 or like is not None
        split = split_in(first.stem)
        homes = [x for x in folder.iterdir() if split and x.is_dir() and split_in(x.name) == split]
        pictures = images.in_files(
            table, folder, next(iter(homes), first.parent), tries_ids=tries_ids
        )
    if pictures is None:
        if like:
            raise no_table_model(name)
        if reading.target is None:
            raise no_target(name)
        return open_table(table, name, reading, task, like)
    if not needs_targets:
        return unlabelled(name, table, pictures)
    return labelled(name, table, pictures, reading, task, first)


def _read_by_label(
    root: Path, paths: list[Path], reading: DataOptions, *, is_prose: bool = False
) -> Table:
    """Reads a table whose header names the target. If it may lack one, the first row is taken."""
    may_lack_labels = root.is_dir() and split_in(paths[0].stem) == "test"
    keys = [] if reading.target is None or may_lack_labels else target_keys(reading.target)
    if paths[0].suffix.lower() in PARQUET:
        return read_parquet(root, paths)
    return read_table(paths[0], keys, reading, alone=not keys, is_prose=is_prose)


def _read_by_keys(root: Path, paths: list[Path], keys: list[str], reading: DataOptions) -> Table:
    if paths[0].suffix.lower() in PARQUET:
        return read_parquet(root, paths)
    to_predict = reading.target is None
    return read_table(paths[0], keys, reading, alone=to_predict, keeps_empty_rows=to_predict)

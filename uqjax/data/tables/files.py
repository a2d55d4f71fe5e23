"""Opens table files as a data set: one file, the parts of one table, or tables named for splits."""

import dataclasses
import functools
from pathlib import Path

from uqjax.data.arrays import TaskName
from uqjax.data.folder_levels import split_in
from uqjax.data.reading import Reading, no_target
from uqjax.data.stored import Part, Stored, fixed_shuffle, in_one_piece
from uqjax.data.tables import images
from uqjax.data.tables.rows import open_table, task_of
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.storage import parquet_images
from uqjax.storage.formatting import first_few
from uqjax.storage.table import Table
from uqjax.storage.table_sources import read_parquet, read_table
from uqjax.storage.text import PARQUET, folded


def open_files(
    root: Path,
    files: list[Path],
    reading: Reading,
    task: TaskName | None,
    like: Layout | None,
    *,
    needs_targets: bool,
) -> Stored:
    """Opens the table `root`, or the tables `files` in that folder."""
    splits: dict[str, Stored] = {}
    for split, paths in sorted(_by_split(root, files).items(), key=lambda x: x[0] != "train"):
        splits[split] = own = _open(root, paths, reading, task, like, needs_targets)
        if len(splits) == 1:  # The first decides the features, the task and the groups.
            first, task = own, own.task or task
            like = like or own.table
            reading = dataclasses.replace(reading, group=own.group)
    if list(splits) == ["all"]:
        return first

    def shuffled(stored: Stored) -> Part:  # So that a slice of a split has every class.
        part = stored.splits["all"](slice)
        return part if part.times is not None else part.take(fixed_shuffle(len(part.inputs)))

    lists = {own.classes for own in splits.values()} - {None}
    if len(lists) > 1:
        raise InputError(f"The tables in {root} list other classes, or the same in another order.")
    unlabelled = frozenset(split for split, own in splits.items() if own.unlabelled)
    readers = {name: in_one_piece(functools.partial(shuffled, own)) for name, own in splits.items()}
    return dataclasses.replace(first, splits=readers, unlabelled=unlabelled)


def _by_split(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    """Sorts files by the split in their name or folder. Any others are then left out."""
    found: dict[str, list[Path]] = {}
    for file in files:
        names = file.relative_to(root).parts
        found.setdefault(next(filter(None, map(split_in, names)), "all"), []).append(file)
    if len(found) > 1:
        found.pop("all", None)
    for paths in found.values():
        if len(paths) > 1 and any(path.suffix.lower() not in PARQUET for path in paths):
            listed = first_few(str(path.relative_to(root)) for path in paths)
            raise InputError(f"{root} has several tables: {listed}. Give one as the dataset.")
    return {"all": found["train"]} if list(found) == ["train"] else found


def _open(
    root: Path,
    paths: list[Path],
    reading: Reading,
    task: TaskName | None,
    like: Layout | None,
    needs_targets: bool,
) -> Stored:
    """Opens the files of one split, as images if they have any and the model takes those."""
    name, first = str(root), paths[0]
    is_parquet = first.suffix.lower() in PARQUET
    if like and like.features:
        is_test = root.is_dir() and split_in(first.stem) == "test"
        key = like.features[0][0] if is_test or reading.target is None else reading.target
        table = _read(root, paths, [key], reading)
        if not is_test or folded(reading.target or "") in map(folded, table.names):
            return open_table(table, name, reading, task, like)
        bare = open_table(table, name, dataclasses.replace(reading, target=None), task, like)
        return dataclasses.replace(bare, unlabelled=frozenset({"all"}))
    if column := is_parquet and parquet_images.image_column(first):
        table = read_parquet(root, paths, without=column)
        pictures: images.Pictures | None = images.in_bytes(table, paths, column)
    else:
        table = _read_for_images(root, paths, reading)
        folder = root if root.is_dir() else root.parent
        tries_ids = root.is_dir() or len(table.names) == 2 or like is not None
        split = split_in(first.stem)
        homes = [x for x in folder.iterdir() if split and x.is_dir() and split_in(x.name) == split]
        pictures = images.in_files(
            table, folder, next(iter(homes), first.parent), tries_ids=tries_ids
        )
    if pictures is None:
        if like:
            raise InputError(
                f"The model was not trained on a table, so it knows no columns of {name}. "
                "Give inputs of the kind that it was trained on."
            )
        if reading.target is None:
            raise no_target(name)
        return open_table(table, name, reading, task, like)
    if not needs_targets:
        part = Part(pictures.images, None, images.names_of(table, pictures))
        return Stored(name, {"all": in_one_piece(lambda: part)})
    part, classes, group, note = images.labelled(table, pictures, reading, task, first)
    return Stored(
        name,
        {"all": in_one_piece(lambda: part)},
        classes,
        group=group,
        task=task_of(part),
        unlabelled=frozenset({"all"} if part.targets is None else ()),
        labels_from=note,
        has_columns=True,
    )


def _read_for_images(root: Path, paths: list[Path], reading: Reading) -> Table:
    """Reads a table by its target, or by its first row where it may have no labels."""
    may_lack_labels = root.is_dir() and split_in(paths[0].stem) == "test"
    keys = [] if reading.target is None or may_lack_labels else [reading.target]
    return _read(root, paths, keys, reading, to_predict=False)


def _read(
    root: Path, paths: list[Path], keys: list[str], reading: Reading, to_predict: bool = True
) -> Table:
    if paths[0].suffix.lower() in PARQUET:
        return read_parquet(root, paths)
    to_predict = to_predict and reading.target is None
    alone = to_predict or not keys
    return read_table(paths[0], keys, reading, alone=alone, keeps_empty_rows=to_predict)

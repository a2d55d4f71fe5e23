"""Finds the splits among the names of folders and files, and the level that holds the classes."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from uqjax.data.stored import SPLITS, split_named

# The parts of a path, relative to the data set's folder.
File = tuple[str, ...]


class Level(NamedTuple):
    """The files of one split, and the folder `above` their class folders."""

    files: list[File]
    above: File


def split_in(name: str) -> str | None:
    """Returns the split that a name such as `Val`, `bands_train` or `test-00001.parquet` means."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    found = {split_named(word) for word in (name, *words)} & set(SPLITS)
    return found.pop() if len(found) == 1 else None


def levels_of(files: Sequence[File]) -> dict[str, Level]:
    """Sorts files by split, and finds the folder that holds each split's class folders.

    Without splits, the one key is `all`. The classes are the first level of folders that does not
    name splits, and is no lone folder around the next level.
    """
    root = _inside_wrappers(files, ())
    depth, below = len(root), _folders(files, len(root))
    deep = {file[depth] for file in files if len(file) > depth + 2}
    if not _are_splits(below, deep):
        return {"all": Level(list(files), root)}
    tops: dict[str, list[File]] = {}
    for file in files:
        if len(file) > depth + 1:
            tops.setdefault(split_in(file[depth]) or file[depth].lower(), []).append(file)
    levels = {}
    for split, own in tops.items():
        # A lone folder in a test split may be its only class, whose images have further folders.
        lone = _folders(own, depth + 1)
        may_wrap = split == "train" or any(split_in(name) or name == "images" for name in lone)
        top = own[0][: depth + 1]
        levels[split] = Level(own, _inside_wrappers(own, top) if may_wrap else top)
    return levels


def _folders(files: Iterable[File], depth: int) -> set[str]:
    return {file[depth] for file in files if len(file) > depth + 1}


def _inside_wrappers(files: Sequence[File], above: File) -> File:
    """Goes down through each lone folder that holds only further folders, such as train/train."""
    while len(names := _folders(files, depth := len(above))) == 1:
        (name,) = names
        is_split = not above and split_named(name) in SPLITS
        inner = _folders(files, depth + 1)
        wraps = len(inner) > 1 or any(map(split_in, inner)) or name in (*inner, *above)
        if is_split or not wraps or any(len(file) < depth + 3 for file in files):
            break
        above = (*above, name)
    return above


def _are_splits(names: set[str], deep: set[str]) -> bool:
    """Whether folders are splits. `train` beside `car` is a class, unless it has folders itself."""
    if names and all(split_named(name) in SPLITS for name in names):
        return True
    if any(split_named(name) in ("train", "test") for name in deep):
        return True
    splits = {split_in(name) for name in names}
    # So freight_train and toy_train are classes, and bands_train and bands_test are not.
    return (
        "train" in splits
        and bool(splits & {"test", "validation"})
        and (None not in splits or any(map(split_in, deep)))
    )

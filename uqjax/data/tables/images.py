"""Images with their labels in a table, which has their file names or their bytes."""

import collections
import functools
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uqjax.data.arrays import TaskName
from uqjax.data.folder_levels import split_in
from uqjax.data.image_folder import find_images, is_image_name
from uqjax.data.reading import Reading, no_target
from uqjax.data.stored import Part
from uqjax.data.tables import roles
from uqjax.data.tables.targets import read_targets
from uqjax.data.tables.ties import ties_of
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage import parquet_images
from uqjax.storage.files import read_file
from uqjax.storage.table import Table
from uqjax.storage.text import folded, whole_number_text

_LABEL_NAMES = ("label", "labels", "class", "target")
_FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1}


class Pictures(NamedTuple):
    """A table's images, and the column that names them unless it has the bytes."""

    images: EncodedImages
    column: int | None


class ImageRows(NamedTuple):
    """The labelled images of one table, with the names of numbered classes and a note."""

    part: Part
    classes: tuple[str, ...] | None
    group: str | None
    note: str


def in_bytes(table: Table, paths: Sequence[Path], column: str) -> Pictures:
    stored = enumerate(parquet_images.file_names(paths, column) or [None] * len(table.rows))
    names = [name or f"the image in {table.place(row)}" for row, name in stored]
    return Pictures(EncodedImages(names, parquet_images.ImageBytes(paths, column)), None)


def in_files(table: Table, root: Path, home: Path, *, tries_ids: bool) -> Pictures | None:
    """Finds the column that names images below `root`, for a table in the folder `home`.

    With `tries_ids`, a name may lack its suffix.
    """
    index = functools.cache(lambda: _index(root))
    for column in range(len(table.names)):
        firsts = [table.cell(column, row) for row in range(min(len(table.rows), 20))]
        if not (tries_ids or 2 * sum(map(is_image_name, firsts)) > len(firsts)):
            continue
        find = functools.partial(_find, index(), root, home)
        if 2 * sum(bool(find(cell)) for cell in firsts) <= len(firsts):
            continue
        texts, codes = table.texts(column)
        # A column of classes may match files such as 0.png too, but it repeats.
        if is_image_name(firsts[0]) or 2 * len(texts) > len(codes):
            return Pictures(_files(table, column, find), column)
    return None


def _key(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/").casefold())


def _index(root: Path) -> dict[str, list[Path]]:
    """Lists the images under each ending of their path, with and without their suffix.

    The name of each folder is a key too, with a slash after it.
    """
    index: dict[str, list[Path]] = collections.defaultdict(list)
    for parts in find_images(root):
        path = root.joinpath(*parts)
        index.update((f"{_key(folder)}/", []) for folder in parts[:-1])
        for start in range(len(parts)):
            key = _key("/".join(parts[start:]))
            index[key].append(path)
            index[key.rpartition(".")[0]].append(path)
    return index


def _find(index: dict[str, list[Path]], root: Path, home: Path, cell: str) -> list[Path]:
    """Returns the files that a cell may mean. Its first folders may be another machine's."""
    parts = _key(cell).split("/")
    for start in range(len(parts)):
        if found := index.get("/".join(parts[start:])):
            near = [path for path in found if home in path.parents]
            # A bare name in the table of one split never means an image of another.
            if start == len(parts) - 1 and home != root and split_in(home.name):
                found = [x for x in found if not any(map(split_in, x.relative_to(root).parts[:-1]))]
            return near or found
        if f"{parts[start]}/" in index:  # That folder is here, so the file is missing from it.
            break
    return []


def _files(table: Table, column: int, find: Callable[[str], list[Path]]) -> EncodedImages:
    texts, codes = table.texts(column)
    found = list(map(find, texts))
    if (counts := np.array(list(map(len, found)))[codes] != 1).any():
        paths = found[codes[row := counts.argmax()]]
        cause = f"could be {paths[0]} or {paths[1]}. Add its folder" if paths else "is not there"
        raise InputError(
            f"In {table.place(row)}, the image {table.cell(column, row)!r} {cause}. "
            f"{counts.sum():,} of the {len(codes):,} rows name no single file; fix or remove them."
        )
    files, folders = [found[code][0] for code in codes], [posixpath.dirname(_key(x)) for x in texts]
    first: dict[Path, int] = {}
    for path, code in zip(files, codes, strict=True):
        # Two cells of different folders meet if one of those folders is missing.
        if folders[code] and folders[other := first.setdefault(path, code)] != folders[code]:
            names = f"{texts[other]!r} and {texts[code]!r}"
            raise InputError(f"{table.source} names both {names}, but there is only {path}.")
    return EncodedImages(list(map(str, files)), lambda row: read_file(files[row]))


def labelled(
    table: Table, pictures: Pictures, reading: Reading, task: TaskName | None, first: Path
) -> ImageRows:
    """Gives images their targets, if the table has any. `first` is the table's first file."""
    others = [column for column in range(len(table.names)) if column != pictures.column]
    reading = roles.with_group(table, others, reading)
    named = {*map(folded, (*(reading.ignore or ()), *(reading.time or ()), reading.group or ""))}
    free = [c for c in others if folded(table.names[c]) not in named and not table.is_index(c)]
    goal, numbers, classes, targets = _goal(table, free, reading), table.rows, None, None
    if goal is not None:
        where = f"the column {table.names[goal]!r}"
        if pictures.column is None and (
            classes := parquet_images.class_names(first, table.names[goal])
        ):
            targets = table.numbers(goal).astype(int)
            targets = None if (targets < 0).all() else targets  # The Hub's mark of hidden labels.
        else:
            table, targets = read_targets(table, goal, task, reading)
    elif one_hot := _one_hot_columns(table, free):
        classes, where = tuple(table.names[c] for c in one_hot), "one column for each class"
        targets = _from_one_hot(table, one_hot)
    elif reading.target is None and any(not roles.is_id(table, column) for column in free):
        raise no_target(table.source)
    else:
        where = "no column"
    rows = np.searchsorted(numbers, table.rows)
    ties = ties_of(table, reading, are_needed=targets is not None)
    part = Part(pictures.images[rows], targets, names_of(table, pictures), *ties)
    return ImageRows(part, classes, reading.group, f"{where} of {Path(table.source).name}")


def names_of(table: Table, pictures: Pictures) -> np.ndarray | None:
    if pictures.column is None:
        return roles.names_of_rows(table, list(range(len(table.names))))
    texts, codes = table.texts(pictures.column)
    return np.array(texts, object)[codes]


def _goal(table: Table, free: list[int], reading: Reading) -> int | None:
    """Returns the column of targets, unless there is none or it cannot be told."""
    names = {folded(table.names[column]): column for column in free}
    if reading.target is not None:
        return table.column(reading.target) if free else None
    plain = [column for column in free if not roles.is_id(table, column)]
    usual = [names[name] for name in _LABEL_NAMES if name in names]
    return next(iter(usual or (plain if len(plain) == 1 else [])), None)


def _flag(text: str) -> str:
    return whole_number_text(folded(text))


def _one_hot_columns(table: Table, free: list[int]) -> list[int]:
    def is_flag(column: int) -> bool:
        return set(map(_flag, table.texts(column)[0])) <= _FLAGS.keys()

    flags = list(filter(is_flag, free))
    return flags if len(flags) > 1 else []


def _from_one_hot(table: Table, columns: list[int]) -> np.ndarray:
    marks = np.transpose(
        [
            np.array([_FLAGS[_flag(text)] for text in texts])[codes]
            for texts, codes in map(table.texts, columns)
        ]
    )
    if (wrong := marks.sum(axis=1) != 1).any():
        row, names = wrong.argmax(), ", ".join(table.names[column] for column in columns[:8])
        raise InputError(
            f"In {table.place(row)}, {marks[row].sum()} of the classes {names} are marked, and "
            "each image needs one. Fix that row, or name one column as the target."
        )
    return marks.argmax(axis=1)

"""Finds the images of a table, which has their file names or their bytes."""

import collections
import functools
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from uqjax.data.folder_levels import split_in
from uqjax.data.image_folder import find_images, is_image_name
from uqjax.data.tables import roles
from uqjax.data.tables.labelled import InputColumn
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage import parquet_images
from uqjax.storage.files import read_file
from uqjax.storage.table import Table


def in_bytes(table: Table, paths: Sequence[Path], column: str) -> InputColumn:
    stored = enumerate(parquet_images.file_names(paths, column) or [None] * len(table.rows))
    names = [name or f"the image in {table.place(row)}" for row, name in stored]
    images = EncodedImages(names, parquet_images.ImageBytes(paths, column))
    return InputColumn(images, roles.names_of_rows(table, list(range(len(table.names)))), None)


def in_files(table: Table, root: Path, home: Path, *, tries_ids: bool) -> InputColumn | None:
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
            return InputColumn(_files(table, column, find), np.array(texts, object)[codes], column)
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
    is_bad = np.array([len(paths) != 1 for paths in found])[codes]
    if is_bad.any():
        row = is_bad.argmax()
        paths = found[codes[row]]
        cause = f"could be {paths[0]} or {paths[1]}. Add its folder" if paths else "is not there"
        raise InputError(
            f"In {table.place(row)}, the image {table.cell(column, row)!r} {cause}. "
            f"{is_bad.sum():,} of the {len(codes):,} rows name no single file; fix or remove them."
        )
    files, folders = [found[code][0] for code in codes], [posixpath.dirname(_key(x)) for x in texts]
    first: dict[Path, int] = {}
    for path, code in zip(files, codes, strict=True):
        # Cells of two folders find the same file if one of those folders is missing.
        if folders[code] and folders[other := first.setdefault(path, code)] != folders[code]:
            names = f"{texts[other]!r} and {texts[code]!r}"
            raise InputError(f"{table.source} names both {names}, but there is only {path}.")
    return EncodedImages(list(map(str, files)), lambda row: read_file(files[row]))

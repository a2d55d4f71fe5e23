"""Hands a name, a path or arrays to the reader that understands them."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqjax.data import bucket, image_folder, npz
from uqjax.data.arrays import TaskName, is_frame
from uqjax.data.builtin import BUILTIN
from uqjax.data.frames import open_frames
from uqjax.data.mask_folder import open_mask_folder
from uqjax.data.named_arrays import open_mapping, open_npz_data
from uqjax.data.options import DataOptions, no_table_model
from uqjax.data.published.catalogue import NAMES, data_directory, open_named
from uqjax.data.published.folders import open_published
from uqjax.data.stored import Stored
from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.inputs.text import NEEDS_WEIGHTS, TextScaling
from uqjax.storage import buckets
from uqjax.storage.text import DELIMITED, PARQUET, WORKBOOKS

# A name or path, a DataFrame, a dict of arrays or DataFrames, or a pair (inputs, targets).
DataLike = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, Any] | Stored

# The name of data that came from memory.
GIVEN = "the given data"


def open_data(
    data: DataLike,
    reading: DataOptions,
    *,
    pair_is: str,
    task: TaskName | None = None,
    like: Layout | None = None,
    needs_targets: bool = True,
) -> Stored:
    """Opens `data`, for a model with the layout `like` if there is one already.

    `pair_is` names the split that a pair `(inputs, targets)` becomes.
    """
    if isinstance(data, Stored):
        return data
    if reading.classes and not (
        isinstance(data, str | os.PathLike) and buckets.as_path(data).is_dir()
    ):
        raise InputError("classes picks among the folders of a folder of images, so leave it out.")
    if isinstance(data, tuple) and len(data) == 2:
        data = {f"x_{pair_is}": data[0], f"y_{pair_is}": data[1]}
    if not isinstance(like, TextScaling):
        if reading.text:
            raise InputError(NEEDS_WEIGHTS)
    elif is_frame(data) or isinstance(data, Mapping):
        from uqjax.data.text_data import open_given_texts  # It loads pyarrow.

        given: Any = {"all": data} if is_frame(data) else data
        return open_given_texts(GIVEN, given, reading, task, like, needs_targets=needs_targets)
    if is_frame(data):
        return _open_frame(data, reading, task, like)
    if isinstance(data, Mapping):
        if any(map(is_frame, data.values())):
            return open_frames(GIVEN, data, reading, task, like)
        return open_mapping(GIVEN, data)
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"data must be a name, a path, a DataFrame, a pair (inputs, targets) or a dict of "
            f"arrays or DataFrames, not {type(data).__name__}."
        )
    if data in BUILTIN:
        return open_mapping(str(data), BUILTIN[str(data)]())
    if buckets.is_remote(path := buckets.as_path(data)):
        stored = _open_path(bucket.readable(path), reading, task, like, needs_targets)
        return dataclasses.replace(stored, name=str(path))
    if data and os.path.exists(path):  # noqa: PTH110 (pathlib raises for a long name)
        return _open_path(path.resolve(), reading, task, like, needs_targets)
    if isinstance(like, TextScaling):
        raise InputError(f"There is no file or folder {os.fspath(data)!r}. Texts go in a list.")
    if isinstance(data, str):
        if buckets.is_remote(data_dir := data_directory(reading.data_dir)):
            data_dir = bucket.local_data_dir(data_dir, data)
        if named := open_named(data, data_dir):
            return named
    raise InputError(
        f"There is no file, folder or data set {os.fspath(data)!r}. Give a path, the name of a "
        f"prepared TFDS set, or one of {', '.join([*BUILTIN, *NAMES])}."
    )


def _open_path(
    path: Path,
    reading: DataOptions,
    task: TaskName | None,
    like: Layout | None,
    needs_targets: bool,
) -> Stored:
    if not buckets.is_remote(path) and (stored := open_published(path)):
        return stored
    suffix = path.suffix.lower()
    tables = [path] if _is_table_name(path.name) else []
    if suffix == ".txt" and isinstance(like, TextScaling) and not needs_targets:
        from uqjax.data.text_data import open_lines

        return open_lines(path, reading)
    if path.is_dir():
        files = list(image_folder.files_below(path))
        if stored := open_mask_folder(path, files, needs_targets=needs_targets):
            return stored
        names = [
            file for file in files if _is_table_name(file[-1]) and not file[-1].endswith(".txt")
        ]
        tables = [path.joinpath(*file) for file in sorted(names)]
        if not tables or any(image_folder.is_image_name(file[-1]) for file in files):
            stored = image_folder.open_images(path, reading.classes, files)
            # Class folders say what the labels are, unless the user names a column.
            is_enough = not needs_targets or (stored.labels_from and not reading.target)
            if is_enough or not tables:
                return stored
    if tables:
        from uqjax.data.tables.files import open_files  # It loads pyarrow.

        return open_files(path, tables, reading, task, like, needs_targets=needs_targets)
    if image_folder.is_image_name(suffix):
        return image_folder.open_images(path)
    if suffix == ".npy":
        return open_mapping(str(path), {"x": npz.read_npy(path)})
    if suffix in (".zip", ".tar", ".gz", ".tgz"):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder or file in it.")
    return open_npz_data(path)


def _is_table_name(name: str) -> bool:
    name = name.lower()
    return name.removesuffix(".gz").endswith(DELIMITED) or name.endswith((*PARQUET, *WORKBOOKS))


def _open_frame(
    frame: Any, reading: DataOptions, task: TaskName | None, like: Layout | None
) -> Stored:
    from uqjax.data.tables.rows import open_table  # It loads pyarrow.

    if like and not like.features:
        raise no_table_model(GIVEN)
    return open_table(frame, GIVEN, reading, task, like)

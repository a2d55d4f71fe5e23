"""Data sets as arrays under names such as `x_train`, in a dict or an .npz file."""

import functools
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from uqjax.data import label_sets, masks, npz
from uqjax.data.arrays import is_frame
from uqjax.data.labels import as_names
from uqjax.data.stored import Part, Stored, in_one_piece, split_named
from uqjax.errors import InputError
from uqjax.inputs import decoding
from uqjax.inputs.arrays import as_records
from uqjax.inputs.lazy import EncodedImages
from uqjax.storage.formatting import first_few

if TYPE_CHECKING:
    from pandas import DataFrame

_INPUT_WORDS = {"x", "images", "image", "inputs", "features", "data"}
_TARGET_WORDS = {"y", "labels", "label", "targets", "target"}


def open_mapping(name: str, arrays: Mapping[str, Any]) -> Stored:
    lowered = {key.lower(): arrays[key] for key in arrays}
    return _open(name, lowered, lambda keys: lowered)


def open_npz_data(path: Path) -> Stored:
    return _open(str(path), npz.array_names(path), functools.partial(npz.read_npz, path))


def split_keys(name: str, keys: Collection[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the key of each split's inputs, and the key of each split's targets."""
    inputs, targets = (_keys_by_split(name, keys, words) for words in (_INPUT_WORDS, _TARGET_WORDS))
    if not inputs and len(keys) == 1:
        inputs = {"all": next(iter(keys))}
    if not inputs:
        raise InputError(
            f"{name} holds {first_few(keys) or 'nothing'}. Name the arrays x_train, "
            "y_train, x_test and y_test, or x and y."
        )
    return inputs, targets


def with_targets(part: Part, targets: ArrayLike, name: str, x_key: str, y_key: str) -> Part:
    """Adds one target to each row of `part`. A message calls the two by their keys."""
    if len(y := _as_targets(targets)) != (count := len(part.inputs)):
        raise InputError(f"{y_key} in {name} has {len(y)} rows, but {x_key} has {count}.")
    return part._replace(targets=y)


def _open(
    name: str, keys: Collection[str], read: Callable[[list[str]], Mapping[str, Any]]
) -> Stored:
    """Finds the splits among `keys`. `read` returns the arrays of the keys that it is given."""
    inputs, targets = split_keys(name, keys)

    def read_part(split: str) -> Part:
        names = [table[split] for table in (inputs, targets) if split in table]
        found = read(names)
        part = Part(_as_inputs(found[names[0]]))
        return with_targets(part, found[names[1]], name, *names) if split in targets else part

    splits = {split: in_one_piece(functools.partial(read_part, split)) for split in inputs}
    classes = as_names(read(["classes"])["classes"]) if "classes" in keys else None
    return Stored(name, splits, classes)


def _as_targets(given: Any) -> Any:
    """Keeps each row's list of labels together, and treats masks of several sizes as files."""
    if hasattr(given, "to_frame") and len(given) and np.ndim(given.iloc[0]):  # A Series of lists.
        given = list(given)
    if label_sets.are_listed(given):
        return label_sets.as_array(given)
    if isinstance(given, list | tuple) and given:
        shapes = {getattr(item, "shape", ()) for item in given}
        if isinstance(given[0], Image.Image) or (len(shapes) > 1 and min(map(len, shapes)) > 1):
            return EncodedImages(
                [f"mask {row}" for row in range(len(given))],
                lambda row: masks.as_png(np.asarray(given[row]).squeeze()),
            )
    return np.atleast_1d(given)


def _as_inputs(given: Any) -> Any:
    """Treats a list of paths, of PIL images or of arrays of several sizes as image files."""
    if isinstance(given, list | tuple):
        are_files = any(isinstance(item, str | os.PathLike | Image.Image) for item in given)
        if are_files or len({getattr(item, "shape", ()) for item in given}) > 1:
            names = [str(x if isinstance(x, str | os.PathLike) else i) for i, x in enumerate(given)]
            return EncodedImages(names, lambda row: decoding.encode(given[row]))
    if is_frame(given):
        return _frame_as_array(given)
    if isinstance(given, Mapping):
        return as_records(given)
    try:
        return np.atleast_1d(given)
    except ValueError as error:
        raise InputError(f"The rows of the inputs differ in shape ({error}).") from error


def _frame_as_array(frame: "DataFrame") -> np.ndarray:
    for label, dtype in frame.dtypes.items():
        if not (dtype.kind in "biuf" or np.issubdtype(np.asarray(frame[label]).dtype, np.number)):
            raise InputError(
                f"The column {label!r} holds no numbers. Only a model that is trained on a table "
                "or DataFrame takes such columns."
            )
    array = frame.to_numpy()
    return frame.to_numpy(np.float64, na_value=np.nan) if array.dtype == object else array


def _keys_by_split(name: str, keys: Collection[str], words: set[str]) -> dict[str, str]:
    """Finds each split's key among those like `x_train`, `train_images` or `x`."""
    found: dict[str, str] = {}
    for key in keys:
        first, _, last = re.sub(r"[- ]", "_", key).partition("_")
        if first in words or last in words:
            split = split_named((last if first in words else first) or "all")
            if split in found:
                raise InputError(f"{name} has both {found[split]} and {key}. Keep one.")
            found[split] = key
    return found

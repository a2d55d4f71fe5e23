"""Reads a split in the form that a model takes."""

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from uqjax.data.arrays import Split
from uqjax.data.frames import is_table
from uqjax.data.image_folder import is_image_name
from uqjax.data.options import NO_COLUMN_OPTIONS, DataOptions
from uqjax.data.sources import DataLike, open_data
from uqjax.data.splits import first_split, read_split, with_test_split, without_unlabelled_test
from uqjax.data.stored import Part, Stored
from uqjax.data.targets import TargetForm, checked_targets
from uqjax.errors import InputError
from uqjax.inputs import decoding, kind_of, read_inputs
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages, Inputs, LazyImages
from uqjax.inputs.scaling import Scaling
from uqjax.inputs.text import Text

_FILE_NAME = r"\S+\.(txt|csv|tsv|parquet|xlsx|gz)"


def checked_inputs(part: Part, stored: Stored, name: str) -> np.ndarray | EncodedImages:
    """Checks an array of inputs. A table's reader has done so, and decoding checks a file."""
    is_checked = stored.table or isinstance(part.inputs, EncodedImages)
    return part.inputs if is_checked else read_inputs(part.inputs, name)


def for_model(inputs: np.ndarray | EncodedImages, scaling: Scaling, name: str) -> Inputs:
    """Brings checked inputs into the shape and the units that a trained model takes."""
    return scaling.accept(kind_of(scaling).conform(inputs, scaling, name), name)


def checked_at_depth(
    part: Part, stored: Stored, scaling: Scaling, name: str
) -> np.ndarray | EncodedImages:
    """Checks inputs for a trained model, and reduces 16-bit pixels as its training did."""
    if scaling.bit_depth and isinstance(part.inputs, np.ndarray):
        part = part._replace(inputs=decoding.to_bytes(part.inputs, scaling))
    return checked_inputs(part, stored, name)


def describe(stored: Stored, split: str) -> str:
    """Returns what messages call a split."""
    return stored.name if split == "all" else f"the {split} split of {stored.name}"


def open_for(scaling: Scaling, form: TargetForm, data: DataLike, reading: DataOptions) -> Stored:
    """Opens labelled data for a trained model."""
    reading = dataclasses.replace(reading, target=reading.target or scaling.target)
    return open_data(data, reading, pair_is="test", task=form.task, like=scaling)


def load_test_split(
    data: DataLike, scaling: Scaling, form: TargetForm, reading: DataOptions
) -> Split:
    """Loads the test split, for a model that predicts targets of this `form`."""
    if isinstance(data, Split):  # A run's own split has been read and checked already.
        return Split(scaling.accept(data.inputs, "the run's data"), data.targets)
    stored = open_for(scaling, form, data, reading)
    stored = stored if reading.test_split else without_unlabelled_test(stored)
    default = first_split(stored, "test", "validation", "all") or "test"
    stored = with_test_split(stored, reading, form.task)
    part = read_labelled(stored, reading.test_split, default, scaling, form, reading)
    return Split(part.inputs, part.targets)


def read_labelled(
    stored: Stored,
    split: str | None,
    default: str,
    scaling: Scaling,
    form: TargetForm,
    reading: DataOptions,
) -> Part:
    """Reads and checks the inputs and targets of `split`, or else of the `default` one."""
    part, name = read_split(stored, split, default), describe(stored, split or default)
    part = part._replace(inputs=checked_at_depth(part, stored, scaling, name))
    targets = checked_targets(part, stored, form, scaling, reading, name)
    return part._replace(inputs=for_model(part.inputs, scaling, name), targets=targets)


def names_in(part: Part) -> Any:
    """Returns what outputs call the rows: their own names, their files, or their numbers."""
    if part.names is not None:
        return part.names
    numbers = np.arange(len(part.inputs)) if part.numbers is None else part.numbers
    return getattr(getattr(part.inputs, "source", None), "names", numbers)


def distinct_names(part: Part) -> np.ndarray:
    """Returns a unique name for each row. If any name repeats, all get their row's number."""
    names = np.asarray(names_in(part))
    if names.dtype.kind == "i" or len(set(names)) == len(names):
        return names
    return np.array([f"{name} (row {n})" for name, n in zip(names, part.numbers, strict=True)])


def load_unlabelled(
    data: Any, scaling: Scaling, reading: DataOptions, split: str | None, *defaults: str
) -> Part:
    """Loads inputs in any form. Of a data set, it takes `split` or the first of `defaults`."""
    if isinstance(data, LazyImages):
        return Part(scaling.accept(data, "the inputs"))
    if isinstance(data, tuple) and all(
        isinstance(x, str | os.PathLike | Image.Image) for x in data
    ):
        data = list(data)
    if _is_named_row(data, scaling):
        data = data.to_frame().T.infer_objects()
    is_array = hasattr(data, "shape") and not is_table(data, scaling)
    if isinstance(data, Image.Image):
        data = [data]
    if is_array or isinstance(data, list) or scaling.is_batch(data):
        data = {"x": kind_of(scaling).as_batch(data, scaling)}
    reading = dataclasses.replace(reading, target=None, classes=None, **NO_COLUMN_OPTIONS)
    stored = open_data(data, reading, pair_is="test", like=scaling, needs_targets=False)
    default = first_split(stored, *defaults) or defaults[0]
    part, name = read_split(stored, split, default), describe(stored, split or default)
    inputs = checked_at_depth(part, stored, scaling, name)
    return part._replace(inputs=for_model(inputs, scaling, name))


def _is_named_row(data: Any, layout: Layout) -> bool:
    """Whether `data` is a Series with the model's column names, such as `frame.iloc[0]`."""
    if not (layout.features and hasattr(data, "to_frame")):
        return False
    labels = {label for label in data.index if isinstance(label, str)}
    return any(name in labels for name, _ in layout.features)


class OodSets(dict[str, Inputs]):
    """Sets of unfamiliar inputs by name, already in the form that a model takes."""


def load_ood_sets(ood: Any, split: Any, scaling: Scaling, reading: DataOptions) -> OodSets:
    """Opens no set, one, or a list of them. `split` is one for all, or a list with one for each."""

    def is_set(item: Any) -> bool:  # In a list, an array with fewer axes is one example.
        is_batch = getattr(item, "ndim", 0) > len(scaling.shape)
        is_path = isinstance(item, str | os.PathLike)
        if isinstance(item, str) and scaling.kind == Text.name:  # It may be one of many texts.
            is_path = os.path.exists(item) or bool(re.fullmatch(_FILE_NAME, item))  # noqa: PTH110
        is_data_set = isinstance(item, Mapping) or hasattr(item, "columns")
        return is_batch or is_data_set or (is_path and not is_image_name(str(item)))

    if isinstance(ood, OodSets):
        return ood
    if isinstance(ood, list | tuple) and all(map(is_set, ood)):
        sources = list(ood)
    else:
        sources = [] if ood is None else [ood]
    splits = list(split) if isinstance(split, list | tuple) else [split]
    if split is not None and not sources:
        raise InputError("ood_split picks rows of ood, and there is no ood.")
    if len(splits) not in (1, len(sources)):
        raise InputError(f"Give one ood_split for all {len(sources)} OOD sets, or one for each.")
    sets, defaults = OodSets(), ("ood", "test", "validation", "all")
    for number, (source, rows) in enumerate(zip(sources, itertools.cycle(splits)), start=1):
        name = str(source) if isinstance(source, str | os.PathLike) else f"set {number}"
        name = f"{name} ({number})" if name in sets else name
        sets[name] = load_unlabelled(source, scaling, reading, rows, *defaults).inputs
    return sets

"""Finds the data that a model was trained on again."""

import contextlib
import dataclasses
import os
import warnings
from typing import Any

from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.data.sources import GIVEN
from uqjax.errors import InputError
from uqjax.storage.buckets import absolute, as_path


def data_source(spec: Spec) -> Any:
    """Returns the model's data, or its name or path, if that can still be opened."""
    if (data := spec.provenance.in_memory.data) is not None:
        return data
    source = spec.provenance.dataset.source
    if source == GIVEN:
        raise InputError(
            "The model was trained on arrays in Python, which no run stores. Give the data again: "
            "as data, or in an .npz file as --dataset."
        )
    if (path := as_path(source)).is_absolute() and not path.exists():
        raise InputError(f"The run's data, {source}, is gone. Say where it is now with --dataset.")
    return source


def is_own_data(spec: Spec, data: Any) -> bool:
    """Whether `data` names the model's data, or is the same content in another place."""
    origin, reading = spec.provenance.dataset, spec.provenance.reading
    if data is spec.provenance.in_memory.data:
        return True
    if isinstance(data, str | os.PathLike):
        if origin.source in (data, absolute(data)):
            return True
        if not as_path(data).exists():
            return False
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        return load_dataset(data, spec.task.name, reading, spec.scaling).sha256 == origin.sha256
    return False


def current_data(spec: Spec, moved_to: Any = None, data_dir: str | None = None) -> Dataset:
    """Loads the model's data as it is now, which may differ from what it was trained on."""
    source = data_source(spec) if moved_to is None else moved_to
    reading = spec.provenance.reading
    reading = dataclasses.replace(reading, data_dir=data_dir or reading.data_dir)
    return load_dataset(source, spec.task.name, reading, spec.scaling)


def dataset_of(spec: Spec, moved_to: Any = None, data_dir: str | None = None) -> Dataset:
    """Loads the data that the model was trained on, split as it was then."""
    data = current_data(spec, moved_to, data_dir)
    if data.sha256 != spec.provenance.dataset.sha256:
        changed = f"{data.name} differs from the data that the run was trained on"
        if data.test_held_out:
            raise InputError(
                f"{changed}, so the held-out rows cannot be told from the others. Restore "
                "it, or give new examples alone as dataset."
            )
        warnings.warn(f"{changed}, so held-out rows may be ones that it has seen.", stacklevel=2)
    return data.hold_out(spec.training.validation_fraction)

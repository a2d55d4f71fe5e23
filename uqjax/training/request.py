"""From the options of `fit` and `uqjax train` to the data, model and start that they name."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from uqjax.core.ensemble import Ensemble
from uqjax.core.tasks import task_of
from uqjax.data.arrays import TaskName
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.data.reading import READING_OPTIONS, Reading
from uqjax.data.sources import DataLike
from uqjax.methods.base import Method
from uqjax.models.architecture import Architecture
from uqjax.models.network import OUTPUT
from uqjax.models.weights import Weights, open_weights
from uqjax.training.job import Job, prepare
from uqjax.training.recipe import default_model

InitLike = Ensemble | Weights | str | os.PathLike[str]


def make_job(
    method: Method,
    model: Architecture | Mapping[str, Any],
    data: DataLike,
    options: Mapping[str, Any],
    *,
    task: TaskName | None = None,
    init: InitLike | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
) -> Job:
    """`model` may be some fields of an architecture; `options` are of `Reading` and `Recipe`."""
    if isinstance(init, str | os.PathLike):
        init = open_weights(init)
    reading = Reading.among(options)
    training = {name: value for name, value in options.items() if name not in READING_OPTIONS}
    if task is None and isinstance(init, Ensemble) and not training.get("new_output"):
        task = init.task.name
    dataset = load_dataset(data, task, reading, init.scaling if init else None)

    if isinstance(init, Weights):
        fits = dataset.classes and init.num_outputs == task_of(dataset).num_outputs
        hidden = model.hidden if isinstance(model, Architecture) else model.get("hidden")
        training.setdefault("new_output", bool(hidden) or not fits)
    if not isinstance(model, Architecture):
        default = _default_architecture(method, dataset, init, training.get("new_output", False))
        model = dataclasses.replace(default, **model)
    return prepare(
        method, model, dataset, training, init=init, input_mean=input_mean, input_std=input_std
    )


def _default_architecture(
    method: Method, data: Dataset, init: Ensemble | Weights | None, new_output: bool
) -> Architecture:
    if init is None:
        return Architecture(default_model(data))
    assert isinstance(init.architecture, Architecture), "fit refuses the others"
    if not new_output:
        return init.architecture
    hidden = 0 if method.head_depth in (0, OUTPUT) else method.hidden_on_pretrained
    return dataclasses.replace(init.architecture, hidden=hidden)

"""A job on a user's own modules, which take the inputs as they are."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from uqjax.core.tasks import task_of
from uqjax.data.arrays import TaskName
from uqjax.data.dataset import load_dataset
from uqjax.data.reading import READING_OPTIONS, Reading
from uqjax.data.scaling import Scaling
from uqjax.data.sources import DataLike
from uqjax.errors import InputError
from uqjax.methods.base import DropMethod, Method
from uqjax.models.own import OwnArchitecture
from uqjax.training.job import Job, completed, loaded
from uqjax.training.plan import Plan
from uqjax.training.recipe import Recipe, make_recipe


def make_own_job(
    method: Method,
    architecture: OwnArchitecture,
    data: DataLike,
    options: Mapping[str, Any],
    task: TaskName | None,
) -> Job:
    if isinstance(method, DropMethod) or method.sampling_noise().is_random:
        raise InputError(
            f"{method.name} needs a built-in network. Put the noise in your own with "
            "uqjax.layers, and sample it with uqjax.monte_carlo."
        )
    if (architecture.trunk is None) != (method.head_depth is None):
        raise InputError("With your own modules, sub_ensemble and trunk= go together.")
    if has_trunk := architecture.trunk is not None:
        method = dataclasses.replace(method, head_depth=0)

    given = {name: value for name, value in options.items() if name not in READING_OPTIONS}
    dataset = loaded(load_dataset(data, task, Reading.among(options)), given)
    channels = dataset.layout.shape[-1]
    unchanged: dict[str, Any] = {
        "divisor": 1.0,
        "mean": (0.0,) * channels,
        "std": (1.0,) * channels,
    }
    scaling = dataclasses.replace(Scaling.of(dataset.typical_inputs(), dataset.layout), **unchanged)
    plan = Plan(method, architecture, Recipe(), task_of(dataset), scaling)
    _check_outputs(plan)

    given["new_output"] = has_trunk
    recipe = make_recipe(dataset, architecture.model, given, on_frozen_trunk=has_trunk)
    plan = completed(dataclasses.replace(plan, recipe=recipe), dataset, given)
    return Job(plan, dataset, [], architecture.trunk_variables())


def _check_outputs(plan: Plan) -> None:
    x = jax.ShapeDtypeStruct((2, *plan.scaling.shape), jnp.float32)
    outputs, _ = jax.eval_shape(plan.network.apply, plan.variable_shapes(), x)
    if (shape := getattr(outputs, "shape", None)) != (2, plan.task.num_outputs):
        each = "a logit for each class" if plan.task.classes else "the means, then raw variances"
        raise InputError(
            f"The network must give [N, {plan.task.num_outputs}], {each}, but for 2 examples it "
            f"gives {shape or type(outputs).__name__}."
        )

"""Turns what a user asks for into a checked job: a plan, its data, and where it starts."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import Array

from uqjax.core.ensemble import Ensemble
from uqjax.core.tasks import task_of
from uqjax.data.dataset import Dataset
from uqjax.data.lazy import check_decodes, in_memory
from uqjax.data.scaling import Scaling
from uqjax.errors import InputError
from uqjax.machine import devices
from uqjax.methods.base import Method
from uqjax.models.architecture import Architecture, check_input_shape, with_default_shortcut
from uqjax.models.noise import Variables
from uqjax.models.weights import Weights
from uqjax.training import inheritance
from uqjax.training.plan import Plan
from uqjax.training.recipe import Recipe, make_recipe

Init = Ensemble | Weights


@dataclasses.dataclass(frozen=True)
class Job:
    """The first members start from the networks `inherited`, and the others from any `body`."""

    plan: Plan
    data: Dataset
    inherited: list[Variables]
    body: Variables

    @property
    def steps_per_epoch(self) -> int:
        """The remainder is left out; it is other examples in each epoch."""
        return len(self.data.train.inputs) // self.plan.recipe.batch_size

    @property
    def steps_per_phase(self) -> int:
        return self.steps_per_epoch * self.plan.recipe.epochs

    @property
    def num_steps(self) -> int:
        return self.steps_per_phase * len(self.plan.phases)

    def initial_ensemble(self, key: Array) -> Ensemble:
        plan, members = self.plan, list(self.inherited)
        new = tuple(layer.name for layer in plan.network.layers if layer.name not in self.body)
        for index in range(len(members), plan.method.num_members):
            members.append(self.body | plan.fresh_variables(jax.random.fold_in(key, index), new))
        return plan.assemble(members)


def prepare(
    method: Method,
    architecture: Architecture,
    data: Dataset,
    recipe_options: Mapping[str, Any],
    *,
    init: Init | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
) -> Job:
    """Refuses anything that cannot work before any work is done."""
    check_input_shape(architecture, data.layout.shape)
    architecture = with_default_shortcut(architecture)
    new_output = bool(recipe_options.get("new_output"))
    if new_output and init is None:
        raise InputError("new_output replaces the output layer of init, and there is no init.")
    if isinstance(init, Ensemble):
        inheritance.check_compatible(init, architecture, data, new_output=new_output)
    data = loaded(data, recipe_options)
    task = init.task if isinstance(init, Ensemble) and not new_output else task_of(data)
    scaling = _scaling(data, init, given=input_mean is not None and input_std is not None)
    data = data.map_inputs(scaling.accept)
    plan = Plan(method, architecture, Recipe(), task, scaling.with_moments(input_mean, input_std))
    method = _resolve_method(plan)
    plan = dataclasses.replace(plan, method=method)

    inherited, body = [], {}
    if init is not None and new_output:
        body = inheritance.inherit_body(init, plan)
    elif isinstance(init, Ensemble):
        inherited = inheritance.inherit(init, plan)
    elif init is not None:
        inherited = [inheritance.import_weights(init, plan)]
    # Members that are there are fine-tuned, unless the point is to add more.
    kept = len(inherited) if len(inherited) < method.num_members else 0
    all_trained = bool(inherited) and not kept
    if all_trained and not method.fine_tunes:
        recipe_options = {"epochs": 0, **recipe_options}

    frozen = new_output and bool(plan.trunk.stages)
    recipe = make_recipe(
        data,
        architecture.model,
        recipe_options,
        fine_tuning=all_trained or (new_output and not frozen),
        on_frozen_trunk=frozen,
    )
    plan = dataclasses.replace(plan, recipe=recipe, kept_members=kept)
    return Job(completed(plan, data, recipe_options, all_trained), data, inherited, body)


def loaded(data: Dataset, recipe_options: Mapping[str, Any]) -> Dataset:
    """With its validation rows held out, and its images decoded unless they are streamed."""
    fraction = {k: v for k, v in recipe_options.items() if k == "validation_fraction"}
    data = data.hold_out(Recipe(**fraction).validation_fraction)
    if data.streams:
        return data
    if data.test:
        check_decodes(data.test.inputs)
    return data.map_inputs(lambda inputs, name: in_memory(inputs), ("train", "validation"))


def completed(
    plan: Plan, data: Dataset, given: Mapping[str, Any], all_trained: bool = False
) -> Plan:
    """Checks the recipe, and fills in what depends on the hardware."""
    if plan.recipe.epochs == 0 and not all_trained:
        raise InputError(
            "With 0 epochs some members would stay untrained. "
            "Use at least 1, or give an init that has them all."
        )
    recipe = _fit_batch_size(plan.recipe, data, given="batch_size" in given)
    has_batch_norm = any(layer.get("batch_stats") for layer in plan.variable_shapes().values())
    if recipe.batch_size == 1 and has_batch_norm:
        raise InputError("This model has BatchNorm, which needs a batch_size of at least 2.")
    if recipe.heads_together is None:
        recipe = dataclasses.replace(recipe, heads_together=_faster_together(plan))
    return dataclasses.replace(plan, recipe=recipe)


def _scaling(data: Dataset, init: Init | None, *, given: bool) -> Scaling:
    if isinstance(init, Ensemble):
        return dataclasses.replace(init.scaling, shape=data.layout.shape)
    own = Scaling.of(inputs := data.typical_inputs(), data.layout)
    if init is None:
        return own
    if init.scaling is None:
        if not given:
            warnings.warn(
                f"{init.name} does not say how its inputs were normalised, so the data's own mean "
                "and std are used. If it expects others, set input_mean and input_std.",
                stacklevel=3,
            )
        return own
    if own.divisor == 1 and not 0 <= inputs.min() <= inputs.max() <= 1:
        raise InputError(
            f"{init.name} normalises its inputs itself, but those of {data.name} are no plain "
            "pixels. Give them from 0 to 255 or from 0 to 1."
        )
    return dataclasses.replace(own, mean=init.scaling.mean, std=init.scaling.std)


def _resolve_method(plan: Plan) -> Method:
    method, head = plan.method, plan.head
    if method.head_depth is not None:  # A stage's name and its K are the same setting.
        method = dataclasses.replace(method, head_depth=len(head.stages) - 1)
    return method.resolve(head, head.select(plan.variable_shapes()))


def _fit_batch_size(recipe: Recipe, data: Dataset, *, given: bool) -> Recipe:
    size, available, count = recipe.batch_size, len(data.train.inputs), len(devices.all_devices())
    if not given:
        size = max(min(size, available) // count, 1) * count
    if size > available:
        raise InputError(f"batch_size is {size}, but there are only {available} training examples.")
    if size % count:
        raise InputError(
            f"batch_size must be a multiple of the {count} devices, such as "
            f"{max(size // count, 1) * count}, not {size}."
        )
    return dataclasses.replace(recipe, batch_size=size)


def _faster_together(plan: Plan) -> bool:
    # On CPU, vmap gains nothing for dense heads and makes convolutions slow grouped ones.
    # Without a trunk, M whole networks at once may not fit in memory.
    on_accelerator = devices.platform() != "cpu"
    return on_accelerator and plan.method.num_members > 1 and bool(plan.trunk.stages)

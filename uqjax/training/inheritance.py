"""What a new job takes over from a trained ensemble or a weights file."""

import dataclasses
import warnings

import jax

from uqjax.core.ensemble import Ensemble
from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.models.architecture import Architecture, build
from uqjax.models.network import HIDDEN, OUTPUT
from uqjax.models.noise import Variables
from uqjax.models.pretrained import as_variables
from uqjax.models.weights import Weights
from uqjax.training.plan import Plan


def check_compatible(
    source: Ensemble, architecture: Architecture, data: Dataset, *, new_output: bool
) -> None:
    theirs = source.architecture
    assert isinstance(theirs, Architecture), "fit refuses the others"
    free = {"dtype": theirs.dtype} | ({"hidden": theirs.hidden} if new_output else {})
    if build(theirs) != build(dataclasses.replace(architecture, **free)):  # type: ignore[arg-type]
        raise InputError(
            f"init is {theirs}, not {architecture}. Leave out model, shortcut, width and hidden to "
            "use its."
        )
    if new_output:
        return
    if source.scaling.shape != data.layout.shape:
        raise InputError(
            f"init takes inputs of shape {source.scaling.shape}. Leave out image_size."
        )
    same_width = data.classes or source.task.num_outputs == 2 * data.train.targets.shape[1]
    if source.task.classes != data.classes or not same_width:
        raise InputError(
            f"init predicts other classes or targets than those of {data.name}. "
            "Use the dataset that it was trained on, or set new_output."
        )


def inherit(source: Ensemble, plan: Plan) -> list[Variables]:
    """As many of the source's members as the plan has room for and can put on one trunk."""
    count = min(source.num_members, plan.method.num_members)
    if count > 1 and len(plan.trunk.stages) > len(source.trunk_network.stages):
        count = 1
        warnings.warn(
            "The members of init differ inside the new trunk, so only the first is taken over. "
            f"To keep them all, set head_depth to {len(source.head_network.stages) - 1}.",
            stacklevel=2,
        )
    elif count < source.num_members:
        warnings.warn(
            f"Taking over {count} of the {source.num_members} members of init. "
            f"For all of them, set num_members to {source.num_members}.",
            stacklevel=2,
        )
    if count < plan.method.num_members:
        _check_kept_members(source, plan)
    shapes, source = plan.variable_shapes(), jax.device_get(source)
    return [_like(shapes, source.member(index)) for index in range(count)]


def import_weights(weights: Weights, plan: Plan) -> Variables:
    return _imported(weights, plan, plan.variable_shapes())


def inherit_body(source: Ensemble | Weights, plan: Plan) -> Variables:
    """The layers that every member starts from, under a new output layer."""
    shapes = {k: v for k, v in plan.variable_shapes().items() if k not in (HIDDEN, OUTPUT)}
    if any(stage.name == HIDDEN for stage in plan.trunk.stages):
        raise InputError("A new hidden layer cannot be in the frozen trunk. Raise head_depth to 1.")
    if len(plan.head.stages) == 1 and plan.method.num_members > 1:
        warnings.warn(
            "Linear heads on a frozen trunk all converge to the same function, so they will show "
            "almost no epistemic uncertainty. Raise head_depth.",
            stacklevel=2,
        )
    if isinstance(source, Weights):
        return _imported(source, plan, shapes)
    return _like(shapes, jax.device_get(source).member(0))


def _like(shapes: Variables, member: Variables) -> Variables:
    # Whatever the source's method added to the variables stays behind.
    return {name: {kind: member[name][kind] for kind in layer} for name, layer in shapes.items()}


def _imported(weights: Weights, plan: Plan, shapes: Variables) -> Variables:
    if "resnet" not in plan.architecture.model:
        raise InputError(f"Weights files are for ResNets, not {plan.architecture.model}.")
    if HIDDEN in shapes:
        raise InputError("A weights file has no hidden layer, so hidden needs new_output.")
    return as_variables(weights.tensors, weights.name, plan.network, shapes)


def _check_kept_members(source: Ensemble, plan: Plan) -> None:
    if plan.scaling != source.scaling:
        raise InputError(
            "The members of init stay as they are, and need their own normalisation. "
            "Leave out input_mean and input_std."
        )
    noise = plan.method.training_noise()
    if noise.is_random and type(noise) is not type(source.noise):
        warnings.warn(
            f"The members of init stay as they are, but were not trained for {plan.method.name}. "
            "Fine-tune them with it first, and then add members to that run.",
            stacklevel=2,
        )

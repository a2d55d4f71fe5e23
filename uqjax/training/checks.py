"""Refuses a job that cannot work, before any work is done."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset
from uqjax.data.options import INCIDENTAL
from uqjax.errors import InputError
from uqjax.machine import devices
from uqjax.methods.base import Method
from uqjax.methods.plan import Plan
from uqjax.methods.registry import method_options
from uqjax.models.architecture import Architecture
from uqjax.models.noise import Noise, Variables
from uqjax.options import check_keywords, check_range, names_of, values_of
from uqjax.settings import GENERAL_SETTINGS
from uqjax.training.defaults import PRESETS

_OWN_LAYERS = ("output_layer", "wrap_layer")
# The settings that the user's own optimiser or schedule takes the place of.
_REPLACED = {"optimizer": ("learning_rate", "schedule", "momentum"), "schedule": ("learning_rate",)}


def check_request(
    given: Mapping[str, Any], method: type[Method] | None, resumed: Spec | None
) -> None:
    """Refuses settings that are unknown, or that would have no effect.

    The method is None while it is still to be chosen.
    """
    if method is None:
        check_keywords(given, GENERAL_SETTINGS, method_options())
    else:
        check_method(given, method)
    if "recipe" in given and given["recipe"] not in PRESETS:
        raise InputError(f"recipe must be one of {', '.join(PRESETS)}, not {given['recipe']!r}.")
    replaced = _REPLACED | {"model": tuple(names_of(Architecture)[1:])}
    for name, others in replaced.items():
        if not isinstance(given.get(name, ""), str) and (extra := given.keys() & others):
            raise InputError(f"{min(extra)} has no effect on your own {name}, so leave it out.")
    # The run's other settings would make no sense for another method or model.
    if resumed and method:
        model = given.get("model", resumed.architecture.model)
        here = {"method": method.name, "model": getattr(model, "model", model)}
        _refuse(resumed, _differences(resumed.settings, here))


def check_method(given: Mapping[str, Any], method: type[Method]) -> None:
    """Refuses a method that is badly defined, or that lacks a given option."""
    if not hasattr(method, "name"):
        raise InputError(f"{method.__name__} needs a name, such as name = 'my_method'.")
    if any(isinstance(value, dataclasses.Field) for value in vars(method).values()):
        raise InputError(
            f"Put @dataclasses.dataclass(frozen=True, kw_only=True) above {method.__name__}."
        )
    for name in sorted(given.keys() - GENERAL_SETTINGS - set(names_of(method))):
        if owners := ", ".join(owner.name for owner in method_options().get(name, ())):
            raise InputError(f"{name} is an option of {owners}. Leave it out for {method.name}.")
    check_keywords(given, GENERAL_SETTINGS, method)


def check_network(spec: Spec) -> None:
    """Refuses a network that does not suit the data, or on which a hook could not act."""
    method, architecture = spec.method, spec.architecture
    noises = method.training_noise(), method.sampling_noise()
    # Compiled programs are looked up by a noise's fields, so it must have no other state.
    if not all(
        isinstance(noise, Noise) and vars(noise).keys() <= {*names_of(noise)} for noise in noises
    ):
        raise InputError(
            f"The noise of {method.name} must be an instance of a Noise subclass that has "
            "@dataclasses.dataclass(frozen=True) above it, and no __init__ of its own."
        )
    for noise in noises:
        if "on_network" in noise.touches:
            name = f"The field num_networks of {type(noise).__name__}"
            check_range(name, vars(noise).get("num_networks"), 1, whole=True)
    hooks = noises[0].touches | noises[1].touches | set(filter(method.overrides, _OWN_LAYERS))
    if spec.task.map_size and ("output_layer" in hooks or noises[1].output_only):
        raise InputError(
            f"{method.name} acts on one output layer for each input, so it cannot segment. Use "
            "mcsd, sub_ensemble or deep_ensemble."
        )
    architecture.check_hooks(method.name, hooks, spec.head)
    if not architecture.traits.adds_output_layer:
        _check_outputs(spec)


def _check_outputs(spec: Spec) -> None:
    """Refuses a network unless it gives the task's outputs, and its trunk a row for each input."""
    for path, leaf in jax.tree.leaves_with_path(spec.output_shape(spec.trunk, examples=2)):
        if leaf.shape[:1] != (2,):
            raise InputError(
                "Each array that the trunk gives must have the examples on its first axis, but "
                f"for 2 examples x{jax.tree_util.keystr(path)} has the shape {leaf.shape}."
            )
    outputs = spec.output_shape(spec.network, examples=2)
    if (shape := getattr(outputs, "shape", None)) != (2, *spec.task.output_shape):
        each, sizes = spec.task.meaning_of_outputs, ", ".join(map(str, spec.task.output_shape))
        raise InputError(
            f"The network must give [N, {sizes}], {each}, but for 2 examples it "
            f"gives {shape or type(outputs).__name__}."
        )


def check_no_new_columns(data: Dataset) -> None:
    """Refuses a table with a column that `init` has no weights for."""
    if data.new_columns:
        raise InputError(
            f"init has no weights for {', '.join(map(repr, data.new_columns))} in {data.name}. "
            "Train without init to use new columns, or name them in ignore."
        )


def check_training(spec: Spec, data: Dataset, *, all_trained: bool, can_probe: bool) -> None:
    training = spec.training
    size, available, count = training.batch_size, len(data.train.inputs), len(devices.all_devices())
    spec.kind.check_augmentation(training.augmentation, data.layout)
    spec.task.check_settings(training)
    if training.feature_scores and not spec.architecture.traits.adds_output_layer:
        spec.output_shape(spec.network.without_output())  # It refuses hidden features.
    if training.folds:
        check_folds(spec, has_trained_members=all_trained or bool(spec.kept_members))
    if training.std_weighting and training.loss:
        raise InputError("std_weighting has no effect on your own loss, so leave it out.")
    if training.folds == 1:
        raise InputError("folds must be at least 2, or 0 to use the validation split.")
    if training.keep_best and data.validation is None:
        raise InputError("keep_best needs validation data, so set validation_fraction above 0.")
    if training.linear_probe and not can_probe:
        raise InputError(
            "linear_probe is for a new output layer on the layers of init, where all are then "
            "fine-tuned. Leave it out."
        )
    _check_heads(spec, all_trained=all_trained)
    if size > available:
        raise InputError(f"batch_size is {size}, but there are only {available} training examples.")
    if size % count:
        raise InputError(
            f"batch_size is {size}, which the {count} devices cannot share. Use a multiple such "
            f"as {max(size // count, 1) * count}, or to resume, "
            "a number of devices that divides it."
        )
    if size == 1 and any(layer.get("batch_stats") for layer in spec.variable_shapes().values()):
        raise InputError("This model has BatchNorm, which needs a batch_size of at least 2.")


def check_plan(spec: Spec, data: Dataset, init_method: Method | None) -> None:
    """Lets the method refuse the job, and refuses one that would leave layers untrained."""
    method, epochs = spec.method, spec.training.epochs
    is_taken_over = not epochs and type(init_method) is not type(method)
    if is_taken_over and init_method and any(map(init_method.overrides, _OWN_LAYERS)):
        raise InputError(
            f"The layers that {init_method.name} gave init do not carry over to {method.name}, so "
            "the network must train. Use at least 1 epoch, or another init."
        )

    def try_network() -> tuple[Variables, Array, Array]:
        variables = spec.fresh_variables(jax.random.key(0)) | spec.architecture.trunk_variables()
        x = spec.scaling(data.train.inputs[np.arange(min(len(data.train.inputs), 4))])
        networks = spec.network.without_output(), spec.network
        features, outputs = (jax.jit(each.apply)(variables, x)[0] for each in networks)
        return spec.head.to_flax(variables), features, outputs

    if method.overrides("check_plan"):
        shortest = min(epochs, spec.training.head_epochs or epochs)
        steps = len(data.train.inputs) // spec.training.batch_size * shortest
        shapes = jax.eval_shape(spec.head.to_flax, spec.variable_shapes())
        outputs = spec.task.num_outputs
        method.check_plan(Plan(spec.settings, steps, init_method, shapes, outputs, try_network))


class NoFoldsError(InputError):
    """A model cannot be cross-validated. `reason` says why, without the remedy."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Cross-validation {reason}. Set folds to 0.")
        self.reason = reason


def check_folds(spec: Spec, *, has_trained_members: bool) -> None:
    """Refuses cross-validation for a run that `uqjax evaluate` could not train again honestly."""
    if spec.training.custom or spec.architecture.traits.needs_code:
        raise NoFoldsError("cannot repeat your own code")
    if has_trained_members:
        raise NoFoldsError("needs rows that no member has seen, and init may have seen all")


def _check_heads(spec: Spec, *, all_trained: bool) -> None:
    training = spec.training
    for name in ("warm_heads", "head_epochs", "head_dropout"):
        if getattr(training, name) and not spec.trunk.stages:
            raise InputError(
                f"{name} is for heads on a trunk. Use sub_ensemble, or set head_depth."
            )
    is_first_new = (training.new_output or spec.architecture.has_trunk) and not spec.kept_members
    for name in ("warm_heads", "head_epochs"):
        if getattr(training, name) and (
            all_trained or is_first_new or spec.method.num_members == 1
        ):
            raise InputError(
                f"{name} is for further heads, after a first one that is trained before them. Here "
                "all heads start alike, so leave it out."
            )


def check_same_data(stored: Spec, data: Dataset) -> None:
    """Refuses to go on with a run on other examples."""
    if (origin := stored.provenance.dataset).sha256 != data.sha256:
        reading = _differences(values_of(stored.provenance.reading), values_of(data.reading))
        _refuse(stored, reading or [_other_content("dataset", origin.source, data.name)])


def check_same_job(stored: Spec, asked: Spec) -> None:
    """Refuses to go on with a run under other settings, data or starting weights."""
    there, here = (
        spec.settings
        | dict.fromkeys(spec.training.custom, "custom")
        | {"class_names": spec.task.classes}
        for spec in (stored, asked)
    )
    if there["recipe"] is None:  # The run did not record its preset.
        del there["recipe"]
    found = _differences(there, here)
    for name in ("dataset", "init"):
        old, new = (getattr(spec.provenance, name) for spec in (stored, asked))
        if (old and old.sha256) != (new and new.sha256):
            found.append(_other_content(name, old and old.source, new and new.source))
    _refuse(stored, found)


def _differences(there: Mapping[str, Any], here: Mapping[str, Any]) -> list[str]:
    changed = (n for n in there if n not in INCIDENTAL and here.get(n, there[n]) != there[n])
    return [f"{name} is {there[name]} there and {here[name]} here" for name in changed]


def _other_content(name: str, there: str | None, here: str | None) -> str:
    same_source = f"the content of {name} ({there}) has changed"
    return same_source if there == here else f"{name} is {there} there and {here} here"


def _refuse(stored: Spec, differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"{stored.provenance.workdir} holds a run with other settings: "
            f"{'; '.join(differences)}. Repeat its settings to resume it, or choose another "
            "workdir."
        )

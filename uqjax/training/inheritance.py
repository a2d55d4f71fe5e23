"""What a new job takes over from a trained ensemble or a weights file: settings and weights."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from uqjax.core.members import Members
from uqjax.core.provenance import IN_MEMORY, OWN_TRUNK, Origin
from uqjax.core.rows import row_hashes
from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset, fingerprint
from uqjax.errors import InputError
from uqjax.inputs import scaling_of
from uqjax.inputs.scaling import Scaling
from uqjax.models.network import HIDDEN, OUTPUT
from uqjax.models.noise import Variables
from uqjax.models.weights import Weights
from uqjax.options import values_of
from uqjax.training.defaults import Settings
from uqjax.training.run_data import data_source, is_own_data

Init = Members | Weights

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET_CLASSES = 1000


def data_settings_from(source: Spec, chosen: Settings) -> Settings:
    """Returns the data, and the way to read it, that a trained ensemble supplies by default."""
    reading = source.provenance.reading
    found: dict[str, Any] = {
        "dataset": chosen["dataset"] if "dataset" in chosen else data_source(source)
    }
    if is_own_data(source, found["dataset"]):
        found |= values_of(reading)
    if chosen.get("new_output"):
        return found
    found["task"] = source.task.name
    found["validation_fraction"] = source.training.validation_fraction
    for name in (
        "target",
        "header",
        "decimal",
        "merge_classes",
        "class_order",
        "stratify",
        "ignore_label",
    ):
        found[name] = getattr(reading, name)
    return found


def method_settings_from(source: Spec, method: type, chosen: Settings) -> Settings:
    """Returns the options that a trained ensemble of the same method supplies by default."""
    found: dict[str, Any] = {}
    training = source.training
    if method is type(source.method) and not chosen["new_output"]:
        found |= values_of(source.method)
        if "drop_rate" in chosen or found.get("sampling_rate", 0) == found.get("drop_rate"):
            found["sampling_rate"] = None  # It only followed the drop rate.
        if chosen.get("num_members", 0) > source.method.num_members and training.epochs:
            not_repeated = (
                "heads_together",
                "new_output",
                "linear_probe",
                "calibrate",
                "folds",
                "feature_scores",
                "stopping_share",
                "unfamiliar_rate",
                *training.custom,
            )
            if source.method.num_members == 1:  # It had no further heads to decide about.
                not_repeated += ("warm_heads", "head_epochs")
            elif chosen.get("warm_heads", training.warm_heads) != training.warm_heads:
                not_repeated += ("head_epochs",)
            found |= {n: v for n, v in values_of(training).items() if n not in not_repeated}
            for name in training.custom.keys() - chosen.keys() - {"callback"}:
                warnings.warn(
                    f"init had a {name} of your own, unlike the new members.", stacklevel=2
                )
    return found


def scaling_from(init: Init | None, data: Dataset, chosen: Settings) -> Scaling:
    """Returns the normalisation that `init` expects, or else the one that suits the data."""
    if isinstance(init, Members):
        names = ("shape", "crop", "crop_mode", "border", "bit_depth", "target_offset", "column")
        of_data = {name: value for name, value in vars(data.layout).items() if name in names}
        return dataclasses.replace(init.scaling, **of_data)
    own = scaling_of(data.typical_inputs(), data.layout)
    return _normalised_for(init, own, data.name, chosen) if init and not init.config.text else own


def _normalised_for(weights: Weights, own: Scaling, name: str, chosen: Settings) -> Scaling:
    low, high = own.span or (0, 1)
    are_pixels = own.divisor != 1 or 0 <= low <= high <= 1
    if weights.scaling:
        if not are_pixels:
            raise InputError(
                f"{weights.name} normalises its inputs itself, but those of {name} are no plain "
                "pixels. Give them from 0 to 255 or from 0 to 1."
            )
        return dataclasses.replace(own, mean=weights.scaling.mean, std=weights.scaling.std)
    as_imagenet = weights.has_imagenet_stem and are_pixels and own.shape[-1] == 3
    is_certain = as_imagenet and weights.num_outputs == _IMAGENET_CLASSES
    if not (is_certain or {"input_mean", "input_std"} <= chosen.keys()):
        whose = "ImageNet's" if as_imagenet else "the data's own"
        warnings.warn(
            f"{weights.name} does not say how its inputs were normalised, so {whose} mean and std "
            "are used. If it expects others, set input_mean and input_std.",
            stacklevel=1,
        )
    return own.with_moments(_IMAGENET_MEAN, _IMAGENET_STD) if as_imagenet else own


def starting_weights(
    init: Init | None, spec: Spec, data: Dataset, new_output: bool
) -> tuple[list[Variables], Variables]:
    """Returns a job's `inherited` networks and its `body`."""
    shapes, body = spec.variable_shapes(spec.plain_network), spec.architecture.trunk_variables()
    if init is None:
        if new_output:
            raise InputError("new_output replaces the output layer of init, and there is no init.")
        return [], body
    if new_output:
        _check_new_output(spec)
        shapes = {name: layer for name, layer in shapes.items() if name not in (HIDDEN, OUTPUT)}
    is_same_method = isinstance(init, Members) and type(init.spec.method) is type(spec.method)
    if (
        isinstance(init, Members)
        and init.spec.method.overrides("wrap_layer")
        and not is_same_method
    ):
        warnings.warn(
            f"{spec.method.name} leaves out what {init.spec.method.name} added to the layers of "
            "init, so it needs training to predict as well.",
            stacklevel=2,
        )
    if isinstance(init, Weights):
        weights = imported(init, spec, shapes)
        return ([], weights) if new_output else ([weights], {})
    _check_compatible(init.spec, spec, data, new_output=new_output)
    if new_output:
        return [], _cut_to(shapes, jax.device_get(init).member(0))
    return _members(jax.device_get(init), spec), body


def is_pretrained(init: Init | None) -> bool:
    """Whether `init` began elsewhere, so that a member from scratch would not match it."""
    if isinstance(init, Members):
        return init.spec.provenance.init is not None and not init.spec.kept_members
    return init is not None


def fine_tunes_copies(init: Init | None, spec: Spec) -> bool:
    """Whether further whole networks start as copies of those of `init`, and all are fine-tuned."""
    return is_pretrained(init) and not spec.trunk.stages


def augmentation_from(init: Init | None, spec: Spec, chosen: Settings) -> Settings:
    """Returns how `init` was augmented, for a job that fits statistics to its unchanged weights."""
    only_fits = spec.method.overrides("after_training") and chosen.get("epochs") == 0
    if not (isinstance(init, Members) and only_fits) or chosen.get("augment"):
        return {}
    training = init.spec.training
    found = {name: getattr(training, name) for name in ("shift", "flip", "cutout", "mixup")}
    return found | ({"augment": training.augment} if training.augmentation.own else {})


def changes_output_layer(init: Init | None, spec: Spec) -> bool:
    """Whether the method has another kind of output layer than `init`, which starts untrained."""
    if not isinstance(init, Members):
        return init is not None and spec.method.overrides("output_layer")
    methods = init.spec.method, spec.method
    is_other = type(methods[0]) is not type(methods[1])
    return is_other and any(method.overrides("output_layer") for method in methods)


def finished_members(init: Init | None, spec: Spec) -> list[Variables]:
    """Returns the kept members that have been through this method's last step already."""
    if not isinstance(init, Members) or not spec.method.overrides("after_training"):
        return []
    is_same = (
        dataclasses.replace(init.spec.method, num_members=spec.method.num_members) == spec.method
    )
    return [init.member(index) for index in range(spec.kept_members)] if is_same else []


def origin_of(init: Init | None, weights: Any) -> Origin | None:
    """Identifies the `weights` that a job starts from, which may be just the user's trunk."""
    if init is None:
        arrays = jax.tree.leaves(weights)
        return Origin(OWN_TRUNK, fingerprint(arrays)) if arrays else None
    source = init.source if isinstance(init, Weights) else init.spec.provenance.workdir
    return Origin(source or IN_MEMORY, fingerprint(jax.tree.leaves(weights)))


def known_rows(data: Dataset, spec: Spec, init: Init | None) -> dict[str, np.ndarray]:
    """Hashes the validation rows, and the rows that this job or any run behind it learns from."""
    learns = spec.training.epochs or spec.method.overrides("after_training")
    none = np.zeros(0, np.uint64)
    earlier = init.spec.provenance.rows.get("training", none) if isinstance(init, Members) else none
    rows = {"validation": row_hashes(data.validation.inputs)} if data.validation else {}
    stopping, others = data.validation_rows(spec.stopping_share)
    if stopping.size:  # A row's twin among the others is one that new data can have too.
        rows["stopping"] = np.setdiff1d(rows["validation"][stopping], rows["validation"][others])
    return rows | {
        "training": np.union1d(earlier, row_hashes(data.train.inputs) if learns else none)
    }


def earlier_classes(init: Init | None, data: Dataset) -> tuple[str, ...]:
    """Returns the classes that the runs behind `init` have seen, apart from those of `data`."""
    if not isinstance(init, Members):
        return ()
    seen = {*init.spec.provenance.earlier_classes, *(init.classes or ())}
    return tuple(sorted(seen - set(data.classes or ())))


def earlier_epochs(init: Init | None, *, new_output: bool) -> int:
    """Returns how long the first member of `init` has trained, in it and in the runs behind it."""
    if new_output or not isinstance(init, Members):
        return 0
    run = init.spec
    return run.provenance.earlier_epochs + (0 if run.kept_members else run.training.epochs)


def _check_compatible(source: Spec, spec: Spec, data: Dataset, *, new_output: bool) -> None:
    def layers(each: Spec) -> object:
        shapes = each.variable_shapes(each.plain_network)
        return each.architecture.inherited_layers(shapes, new_output=new_output)

    if layers(source) != layers(spec):
        raise InputError(
            f"init is {source.architecture}, not {spec.architecture}. Leave out model, shortcut, "
            "width and hidden to use its network."
        )
    has_positions = spec.architecture.traits.has_positions
    if (has_positions or not new_output) and source.scaling.shape != data.layout.shape:
        raise InputError(
            f"init takes inputs of shape {source.scaling.shape}. Leave out image_size."
        )
    if not (new_output or source.task.fits(data.form, data.train.targets)):
        raise InputError(
            f"init predicts other classes or targets than those of {data.name}. "
            "Use the dataset that it was trained on, or leave out new_output."
        )
    if not source.provenance.rows and (data.held_out or data.test_held_out):
        warnings.warn(
            "The rows that init was trained on are not known. If it has seen rows that are now "
            "held out, their figures are too good.",
            stacklevel=2,
        )


def _check_new_output(spec: Spec) -> None:
    if any(stage.name == HIDDEN for stage in spec.trunk.stages):
        raise InputError("A new hidden layer cannot be in the frozen trunk. Raise head_depth to 1.")
    is_linear = len(spec.head.stages) == 1 and spec.architecture.traits.adds_output_layer
    if is_linear and spec.method.num_members > 1:
        warnings.warn(
            "Linear heads on a frozen trunk all converge to the same function, so they will show "
            "almost no epistemic uncertainty. Raise head_depth.",
            stacklevel=2,
        )


def _members(source: Members, spec: Spec) -> list[Variables]:
    """Takes as many of the source's members as the spec has room for and can put on one trunk."""
    count, shapes = min(source.num_members, spec.method.num_members), spec.variable_shapes()
    if count > 1 and len(spec.trunk.stages) > len(source.trunk_network.stages):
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
    if count < spec.method.num_members and not fine_tunes_copies(source, spec):
        _check_kept_members(source, spec)
    shapes = jax.eval_shape(spec.with_extra_variables, shapes)
    return [_cut_to(shapes, source.member(index)) for index in range(count)]


def _cut_to(shapes: Any, variables: Any) -> Any:
    """Keeps the variables that `shapes` has too. What the source's method added stays behind."""
    if not isinstance(shapes, dict):
        return variables
    return {name: _cut_to(shapes[name], variables[name]) for name in shapes if name in variables}


def imported(weights: Weights, spec: Spec, shapes: Variables) -> Variables:
    """Returns the variables of the layers that have `shapes`, from PyTorch's tensors."""
    if not (convert := spec.architecture.traits.import_weights):
        raise InputError(
            f"Weights files are for plain ResNets and transformers, not {spec.architecture}."
        )
    if HIDDEN in shapes:
        raise InputError("A weights file has no hidden layer, so hidden needs new_output.")
    return convert(weights.tensors, weights.name, spec.plain_network, shapes)


def _check_kept_members(source: Members, spec: Spec) -> None:
    method, noise = spec.method, spec.method.training_noise()
    if spec.scaling != source.scaling:
        raise InputError(
            "The members of init stay as they are, and need their own normalisation. "
            "Leave out input_mean and input_std."
        )
    message = (
        f"The members of init stay as they are, but were not trained for {method.name}. "
        "Fine-tune them with it first, and then add members to that run."
    )
    has_own_weights = any(map(method.overrides, ("output_layer", "wrap_layer", "extra_variables")))
    if has_own_weights and type(method) is not type(source.spec.method):
        raise InputError(message)
    if noise.is_random and type(noise) is not type(source.noise):
        warnings.warn(message, stacklevel=2)

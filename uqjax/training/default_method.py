"""Chooses the method for a user who names none."""

from typing import NamedTuple

from uqjax.core.members import Members
from uqjax.data.dataset import Dataset
from uqjax.methods.registry import method_named
from uqjax.models.architecture import Architecture
from uqjax.models.model import Model
from uqjax.options import from_settings, names_of
from uqjax.settings import GENERAL_SETTINGS
from uqjax.training import defaults
from uqjax.training.defaults import Settings
from uqjax.training.inheritance import Init
from uqjax.training.output_layer import OutputLayer

_NEARLY_ALL = 0.97
# Whoever sets one of these expects the weights to train.
_OF_TRAINING = (
    *("epochs", "optimizer", "learning_rate", "schedule", "momentum", "weight_decay"),
    *("class_weight", "shift", "flip", "cutout", "mixup", "ema", "keep_best"),
    *("loss", "augment", "callback"),
)


class Choice(NamedTuple):
    """A method's name, and in a few words why it was chosen."""

    name: str
    reason: str


def choose_method(
    data: Dataset, init: Init | None, layer: OutputLayer | None, chosen: Settings
) -> Choice:
    """Returns the method that suits the data, the model, `init` and the options `chosen`."""
    model = chosen["model"]
    if not isinstance(model, Model):
        model = from_settings(Architecture, chosen)
    if layer is None:
        choice = Choice(data.kind.default_method, f"the default for {data.kind.noun}")
    elif not chosen["new_output"]:
        choice = _for_trained_network(data, init, layer, model, chosen)
    elif model.traits.adds_output_layer:
        choice = Choice("sub_ensemble", "the default for new outputs on trained layers")
    else:
        choice = Choice(defaults.METHOD, "to fine-tune your modules")

    options = set(names_of(method_named(choice.name)))
    if choice.name == "deep_ensemble":
        options.remove("head_depth")  # It refuses any value.
    if lacking := chosen.keys() - GENERAL_SETTINGS - options:
        return Choice(defaults.METHOD, f"because {min(lacking)} is given")
    if choice.name == defaults.METHOD and not model.network(1).num_blocks:
        fine_tunes = layer and not chosen["new_output"] and model.traits.adds_output_layer
        name = "mc_dropout" if fine_tunes or "head_depth" in chosen else "deep_ensemble"
        return Choice(name, "because the network has no residual blocks to drop")
    return choice


def _for_trained_network(
    data: Dataset, init: Init | None, layer: OutputLayer, model: Model, chosen: Settings
) -> Choice:
    if isinstance(init, Members):
        method = init.spec.method
        if method.num_members > 1 or any(map(method.overrides, ("output_layer", "wrap_layer"))):
            return Choice(method.name, "as in init")  # Another would leave some weights behind.
    wants_training = any(map(chosen.get, _OF_TRAINING)) or chosen.get("num_members", 1) > 1
    has_classes = data.form.task == "classification"
    can_measure = has_classes and model.traits.adds_output_layer and not layer.match.obstacle
    if can_measure and not wants_training:
        accuracy = layer.accuracy(layer.match.order)
        if accuracy >= _NEARLY_ALL:
            return Choice("laplace", f"because init gets {accuracy:.0%} of the training rows right")
    return Choice(defaults.METHOD, "to fine-tune init")

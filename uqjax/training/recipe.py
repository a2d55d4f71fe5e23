"""How to train, and what suits each kind of data."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

import optax

from uqjax.data.dataset import Dataset
from uqjax.data.lazy import spread_rows
from uqjax.errors import InputError
from uqjax.options import check_options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings. The fields' defaults are for ResNets; see `make_recipe` for the rest."""

    epochs: int = option(30, "passes over the training data, for each member", low=0)
    batch_size: int = option(128, "examples per step, over all devices", low=1)
    optimizer: Literal["sgd", "adam"] = option("sgd", "sgd has Nesterov momentum")
    learning_rate: float = option(0.1, "the peak of the schedule", low=0)
    schedule: Literal["cosine", "one_cycle", "step", "constant"] = option(
        "cosine",
        "cosine warms up for 5% of training and one_cycle for 30%; "
        "step divides by 10 at 50% and 75%",
    )
    momentum: float = option(0.9, "of sgd, or Adam's first decay rate", low=0, below=1)
    weight_decay: float = option(1e-4, "L2 penalty on conv and dense kernels", low=0)
    shift: int = option(0, "move each training image by up to this many pixels", low=0)
    flip: bool = option(False, "mirror half of the training images")
    validation_fraction: float = option(
        0.1,
        "the share of the training data to hold out, unless the data has such a split",
        low=0,
        below=1,
    )
    new_output: bool = option(
        False,
        "give every member the layers of init and a new output layer; a trunk stays frozen; "
        "by default if a weights file has another number of classes",
    )
    heads_together: bool | None = option(
        None, "train members at once, under vmap; only the one that trains a trunk goes first"
    )
    spread_members: bool = option(
        False, "train members at once, each on a device of its own, in place of dividing batches"
    )

    def __post_init__(self) -> None:
        check_options(self)

    def learning_rates(self, num_steps: int) -> optax.Schedule:
        peak = self.learning_rate
        if self.schedule == "constant":
            return optax.constant_schedule(peak)
        if self.schedule == "step":
            drops = {-(-num_steps // 2): 0.1, -(-3 * num_steps // 4): 0.1}
            return optax.piecewise_constant_schedule(peak, drops)
        warmup = int(num_steps * {"cosine": 0.05, "one_cycle": 0.3}[self.schedule])
        return optax.warmup_cosine_decay_schedule(peak / 25, peak, warmup, num_steps)

    def make_optimizer(self, num_steps: int) -> optax.GradientTransformation:
        rates = self.learning_rates(num_steps)
        if self.optimizer == "adam":
            return optax.adam(rates, b1=self.momentum)
        return optax.sgd(rates, self.momentum, nesterov=True)


_LEARNING_RATES = {"sgd": 0.1, "adam": 1e-3}
_FINE_TUNING_FACTOR = 0.3
_BY_DATASET: dict[str, dict[str, Any]] = {
    "digits": {"batch_size": 64, "shift": 1, "weight_decay": 5e-4},
    "diabetes": {"epochs": 15},
    "toy": {"epochs": 100, "weight_decay": 0.0},
    "cifar100": {"weight_decay": 5e-4},
    "svhn": {"epochs": 30, "shift": 2, "flip": False},
    "mnist": {"epochs": 15, "shift": 2},
    "fashion_mnist": {"shift": 2, "flip": True},
}
# Without augmentation, the trunk's features are computed once.
_ON_FROZEN_TRUNK = {"epochs": 30, "optimizer": "adam", "batch_size": 64, "shift": 0, "flip": False}
# The 6n+2 ResNets keep the full resolution for long, which is slow from this side on.
_LARGE_SIDE = 96


def default_model(data: Dataset) -> str:
    if data.train.inputs.ndim == 4:
        return "resnet18" if min(data.layout.shape[:2]) >= _LARGE_SIDE else "resnet20"
    return "mlp" if data.name == "toy" else "resmlp"


def make_recipe(
    data: Dataset,
    model: str,
    given: Mapping[str, Any],
    *,
    fine_tuning: bool = False,
    on_frozen_trunk: bool = False,
) -> Recipe:
    """The settings `given`, with the rest chosen for this data and model."""
    shape = data.train.inputs.shape[1:]
    settings: dict[str, Any] = {}
    if "resnet" not in model or data.classes is None:
        settings |= {"optimizer": "adam", "batch_size": 32}
    if len(shape) == 3 and shape[-1] == 3 and _has_colour(data):
        # Grey images are usually characters, and a mirror image can have another regression target.
        settings |= {"epochs": 100, "shift": min(shape[:2]) // 8, "flip": data.classes is not None}
    settings |= _BY_DATASET.get(data.name, {})
    if on_frozen_trunk:
        settings |= _ON_FROZEN_TRUNK
    elif fine_tuning:
        settings |= {"epochs": 10} | ({"batch_size": 32} if given.get("new_output") else {})
    settings |= given
    if unknown := set(settings) - {field.name for field in dataclasses.fields(Recipe)}:
        known = ", ".join(field.name for field in dataclasses.fields(Recipe))
        raise InputError(f"Unknown training option {min(unknown)!r}. The options are {known}.")

    recipe = Recipe(**settings)
    if "learning_rate" not in settings:
        rate = _LEARNING_RATES[recipe.optimizer] * (_FINE_TUNING_FACTOR if fine_tuning else 1)
        recipe = dataclasses.replace(recipe, learning_rate=round(rate, 9))
    if len(shape) != 3 and (recipe.shift or recipe.flip):
        raise InputError("shift and flip are for images, so leave them out for a table.")
    if len(shape) == 3 and recipe.shift >= min(shape[:2]):
        raise InputError(f"shift must be below the images' side, {min(shape[:2])} pixels.")
    return recipe


def _has_colour(data: Dataset) -> bool:
    """Not so for grey images that were given three channels for a pretrained network."""
    some = data.train.inputs[spread_rows(len(data.train.inputs), 32)]
    return bool((some != some[..., :1]).any())

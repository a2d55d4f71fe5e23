"""How to train. A new training setting is one field here, which is then a flag and is stored."""

import dataclasses
import inspect
import math
from typing import Literal

import optax

from uqjax.data.options import DataOptions
from uqjax.errors import InputError
from uqjax.inputs.augmentation import Augmentation
from uqjax.models.architecture import Architecture
from uqjax.options import Custom, T, check_options, names_of, option, values_of


def _strength(off: T, help: str, below: float = math.inf) -> T:
    """Makes an option that is off at 0. As a bare flag, or as True, it takes its usual value."""
    metadata = {"help": help, "range": (0, below), "may_be_bare": True}
    return dataclasses.field(default=off, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """The training settings. These defaults suit ResNets; `training.defaults` has others."""

    epochs: int = option(30, "passes over the training data; see also head_epochs", low=0)
    batch_size: int = option(128, "examples per step, over all devices", low=1)
    optimizer: Literal["sgd", "adam"] | Custom = option(
        "sgd", "sgd has Nesterov momentum; from Python, also an optax optimiser"
    )
    learning_rate: float = option(0.1, "the peak of the schedule", low=0)
    schedule: Literal["cosine", "one_cycle", "step", "plateau", "constant"] | Custom = option(
        "cosine",
        "cosine warms up for 5% of training and one_cycle for 30%; step divides by 10 at 50% and "
        "75%; plateau falls to half by 50% and stays there; from Python, also any function from "
        "the step to the learning rate",
    )
    momentum: float = option(0.9, "of sgd, or Adam's first decay rate", low=0, below=1)
    weight_decay: float = option(1e-4, "L2 penalty on conv and dense kernels", low=0)
    class_weight: Literal["balanced"] | tuple[float, ...] | None = option(
        None,
        "balanced weights each class's loss by the inverse of its frequency; from Python, also a "
        "weight for each class, as a list or as a dict by name",
    )
    shift: int = option(0, "move each training image by up to this many pixels", low=0)
    flip: bool = option(False, "mirror half of the training images")
    cutout: int = _strength(
        0, "blank a square of this side in each training image; without a value, half of its side"
    )
    mixup: float = _strength(
        0.0, "blend pairs of training examples, by shares from Beta(X, X); without a value, 0.2"
    )
    ema: float = _strength(
        0.0, "end with a moving average of the weights, of this decay; without a value, 0.999", 1
    )
    keep_best: bool = option(
        False, "end with each member's weights from the epoch of its lowest validation loss"
    )
    stopping_share: float = option(
        0.5,
        "the share of the validation rows on which keep_best chooses the epoch, and which then fit "
        "no decision; by default half, a third for the model tabular, or all with folds",
        low=0.01,
        below=1.01,
    )
    stopping_margin: float = option(
        0.0,
        "keep_best ends with the last epoch unless another beats it by so many nats, summed over "
        "those rows; by default 4 for the model tabular",
        low=0,
    )
    std_weighting: bool = option(
        False,
        "in regression, weight each row's loss by its predicted std, so that noisy rows still "
        "teach the mean; keep_best then goes by NLL and RMSE; by default true for tabular",
    )
    validation_fraction: float = option(
        0.1,
        "the share of the training data to hold out, unless the data has such a split",
        low=0,
        below=1,
    )
    new_output: bool = option(
        False,
        "give every member the layers of init and a new output layer; a trunk stays frozen; "
        "by default if the output layer of init does not predict the data's classes",
    )
    linear_probe: bool = option(
        False,
        "train a new output layer on the frozen layers of init, before all are fine-tuned; "
        "by default true where there is one",
    )
    warm_heads: bool = option(
        False, "start new heads from the first member's trained head, and not from random weights"
    )
    head_epochs: int | None = option(
        None,
        "how long each head trains after the first member; by default as long as that member, "
        "but shorter for warm heads if it trains for over 30 epochs",
        low=1,
    )
    head_dropout: float = option(
        0.0, "in training, drop this share of the features that a trunk gives", low=0, below=1
    )
    heads_together: bool | None = option(
        None, "train members at once, under vmap; only the one that trains a trunk goes first"
    )
    spread_members: bool = option(
        False, "train members at once, each on a device of its own, in place of dividing batches"
    )
    feature_scores: bool = option(
        False,
        "store features of up to 10,000 training examples, for the OOD scores knn and "
        "mahalanobis; by default true for a built-in classifier, or regression on images",
    )
    calibrate: bool = option(
        True, "fit the temperatures and the other default decisions at the end of training"
    )
    unfamiliar_rate: float = option(
        0.05, "the share of familiar inputs to flag as unfamiliar; 0 flags nothing", low=0, below=1
    )
    folds: int = option(
        0,
        "fit decisions by cross-validation with this many folds, and not on the validation split; "
        "by default 5 if that leaves under 100 rows and training is quick",
        low=0,
        below=101,
    )
    loss: Custom | None = option(
        None, "a function from a batch's predictions and targets to the loss of each example"
    )
    augment: Custom | None = option(
        None, "a function from a key and a batch of raw inputs to the inputs to train on"
    )
    callback: Custom | None = option(
        None, "a function that gets each new row of the history, and returns True to stop early"
    )

    def __post_init__(self) -> None:
        for name in ("schedule", "loss", "augment", "callback"):
            if callable(value := getattr(self, name)):
                object.__setattr__(self, name, Custom(value))
            elif name != "schedule" and not isinstance(value, Custom | None):
                raise InputError(f"{name} must be a function, not {value!r}.")
        if self.callback and self.callback.value and not inspect.isbuiltin(self.callback.value):
            signature = inspect.signature(self.callback.value)
            try:
                signature.bind({}, **dict.fromkeys(signature.parameters.keys() & {"ensemble"}))
            except TypeError:
                raise InputError("callback must take (row), or (row, ensemble).") from None
        if all(hasattr(self.optimizer, name) for name in ("init", "update")):
            object.__setattr__(self, "optimizer", Custom(self.optimizer))
        elif callable(self.optimizer):
            raise InputError("Build the optimizer with its learning rate: optax.adamw(1e-3).")
        check_options(self)

    @property
    def custom(self) -> dict[str, Custom]:
        """The settings that are the user's own code, by name."""
        return {name: v for name, v in values_of(self).items() if isinstance(v, Custom)}

    @property
    def augmentation(self) -> Augmentation:
        own = self.augment.value if self.augment else None
        return Augmentation(self.shift, self.flip, own, self.cutout, self.mixup)

    def learning_rates(self, num_steps: int) -> optax.Schedule:
        peak = self.learning_rate
        if isinstance(self.schedule, Custom):
            return self.schedule.value
        if self.schedule == "constant":
            return optax.constant_schedule(peak)
        if self.schedule == "step":
            drops = {-(-num_steps // 2): 0.1, -(-3 * num_steps // 4): 0.1}
            return optax.piecewise_constant_schedule(peak, drops)
        warmup = int(num_steps * (0.3 if self.schedule == "one_cycle" else 0.05))
        if self.schedule == "plateau":
            half = -(-num_steps // 2)
            return optax.warmup_cosine_decay_schedule(peak / 25, peak, warmup, half, peak / 2)
        return optax.warmup_cosine_decay_schedule(peak / 25, peak, warmup, num_steps)

    def make_optimizer(self, num_steps: int) -> optax.GradientTransformationExtraArgs:
        if isinstance(self.optimizer, Custom):
            return optax.with_extra_args_support(self.optimizer.value)
        rates = self.learning_rates(num_steps)
        if self.optimizer == "adam":
            return optax.adam(rates, b1=self.momentum)
        return optax.sgd(rates, self.momentum, nesterov=True)


# Every setting of a job, apart from the options of its method.
GENERAL_SETTINGS = {
    *("method", "dataset", "task", "init", "trunk", "recipe", "seed", "key"),
    *("input_mean", "input_std"),
    *(name for owner in (Architecture, DataOptions, Training) for name in names_of(owner)),
}

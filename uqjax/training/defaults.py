"""The default settings: the presets, and what suits each kind of data and model."""

import math
from collections.abc import Mapping
from typing import Any

from uqjax.core.members import Members
from uqjax.core.spec import Spec
from uqjax.data.dataset import FEW_ROWS, LEAST_ROWS, Dataset
from uqjax.errors import InputError
from uqjax.machine import devices
from uqjax.methods.base import Method
from uqjax.models.architecture import default_shortcut
from uqjax.models.network import HIDDEN, OUTPUT
from uqjax.models.weights import Weights
from uqjax.options import check_keywords, check_range, names_of
from uqjax.settings import Training
from uqjax.tasks import TASKS

Settings = Mapping[str, Any]

# The method where the data's own lacks a given option, and the one that `tune` searches.
METHOD = "mcsd"
DATASET = "digits"
FOLDS = 5
_FACES = {"test_fraction": 0.0, "validation_fraction": 0.0, "batch_size": 32, "flip": True}
# As in the MCSD paper, all layers are fine-tuned from the first step.
_FACES_METHOD = {"method": "mcsd", "linear_probe": False}
_PAPER_RESNET = {"model": "resnet152", "shortcut": "type_a", "image_size": (224,)}
# The values of `--recipe`.
PRESETS: dict[str, dict[str, Any]] = {
    "faces": _FACES
    | _FACES_METHOD
    | {"optimizer": "adam", "learning_rate": 1e-3, "epochs": 20, "shift": 8},
    "paper_faces": _FACES | _FACES_METHOD | _PAPER_RESNET | {"epochs": 30, "learning_rate": 0.025},
    "strong_cifar": {"epochs": 200, "weight_decay": 5e-4, "shift": 4, "flip": True}
    | {"cutout": True, "ema": True},
}

_ADAM_RATE, _SGD_RATE = 1e-3, 0.1
_BY_DATASET: dict[str, dict[str, Any]] = {
    "digits": {"batch_size": 64, "shift": 1, "weight_decay": 5e-4},
    "toy": {"epochs": 100, "weight_decay": 0.0},
    "cifar100": {"weight_decay": 5e-4},
    "svhn": {"epochs": 30, "shift": 2, "flip": False},
    "mnist": {"epochs": 15, "shift": 2},
    "fashion_mnist": {"shift": 2, "flip": True},
}
_NO_AUGMENTATION = {"shift": 0, "flip": False}
# Without augmentation, the trunk's features are computed once.
_ON_FROZEN_TRUNK = {"epochs": 30, "optimizer": "adam", "batch_size": 64} | _NO_AUGMENTATION
_ROWS_FOR_FULL_RATE = 45_000
_LEAST_HEAD_STEPS = 200
# From scratch, a small set learns far more from many small batches, for the same work.
_STEPS_PER_EPOCH, _LEAST_BATCH = 32, 32
_HEAD_DROPOUT = 0.3
_LEAST_BATCHES = 8
_EPOCHS_WITH_WARM_HEAD, _LEAST_WARM_EPOCHS = 60, 2
# A small set that trains for the least steps of its kind overfits on the way.
# So its best epoch is kept.
_MOST_EPOCHS = 500
_ON_SMALL_SET = {"keep_best": True, "weight_decay": 1e-3, "learning_rate": 5e-3}
# Where the last epoch must be kept, more weight decay and larger steps hold it back instead.
_TO_THE_END = {"keep_best": False, "weight_decay": 1e-2, "learning_rate": 2e-2}
# The recipe of `tabular` was chosen on Adult, California and abalone. Its weight decay is a
# Gaussian prior, which counts for less as the rows grow.
_TABULAR_RATE, _PRIOR_PRECISION, _PRIOR_ROWS = 1.5e-2, 16, 2000
_BATCH_PER_ROOT, _MOST_BATCH = 2.7, 512
_USUAL_ROWS, _STEPS_AT_USUAL_ROWS, _GROWTH_OF_STEPS = 9000, 1600, 0.25


def model_for(data: Dataset, init: Members | Weights | None, chosen: Settings) -> Settings:
    """Returns the model of `init` or one that suits the data, given what is `chosen` so far."""
    usual = TASKS[data.form.task].default_model or data.kind.default_model(data.layout)
    found: dict[str, Any] = {"model": "mlp" if data.name == "toy" else usual}
    if init is not None:
        source = init.architecture if isinstance(init, Weights) else init.spec.architecture
        found |= source.as_request()
    model = chosen.get("model", found["model"])
    # Another number of heads would fit the same tensors, and compute something else.
    if isinstance(init, Weights) and init.architecture.norm_epsilon and model != found["model"]:
        raise InputError(f"{init.name} is a {found['model']}, so leave out model.")
    return {"shortcut": default_shortcut(model) if isinstance(model, str) else None} | found


def before_new_output(method: Method) -> Settings:
    """Returns what comes between trained layers and a new output layer."""
    return {"hidden": 0 if method.head_depth in (0, OUTPUT) else method.hidden_on_pretrained}


def of_method(method: Method, init: Members | Weights | None, chosen: Settings) -> Settings:
    """Returns the method's own defaults. Heads that train on a frozen trunk are mostly new."""
    on_frozen_trunk = chosen["new_output"] and method.head_depth is not None
    found = method.default_settings(init is not None and not on_frozen_trunk)
    check_keywords(found, Training, type(method))
    return found


def training_for(
    data: Dataset,
    spec: Spec,
    chosen: Settings,
    *,
    num_trained: int,
    changes_output: bool = False,
    is_pretrained: bool = False,
    earlier_epochs: int = 0,
) -> Settings:
    """Returns the training defaults that go with the settings `chosen` so far.

    `num_trained` counts the members that start from a trained one. With `changes_output`, the
    method gives them another kind of output layer. `is_pretrained` says that they come from a
    weights file. `earlier_epochs` is how long the first of them has trained in runs.
    """
    traits, new_output = spec.architecture.traits, bool(chosen.get("new_output"))
    all_trained = num_trained == spec.method.num_members
    frozen = spec.architecture.has_trunk or (new_output and bool(spec.trunk.stages))
    fine_tunes = all_trained or (new_output and not frozen)
    has_dense_heads = frozen and spec.head.stages[0].name in (HIDDEN, OUTPUT)

    defaults = _for_data_and_model(data, spec, chosen)
    if frozen:
        defaults |= _ON_FROZEN_TRUNK
        if spec.head.stages[0].name == HIDDEN:
            defaults["head_dropout"] = _HEAD_DROPOUT
    elif fine_tunes:
        defaults["epochs"] = traits.fine_tuning_epochs
        defaults["linear_probe"] = (new_output or changes_output) and len(spec.network.stages) > 1
        if new_output:
            defaults["batch_size"] = 32
    elif traits.optimizer == "sgd" and traits.adds_output_layer:
        defaults["batch_size"] = _batch_from_scratch(data, defaults["batch_size"])
    defaults["batch_size"] = _batch_that_fits(data, spec, defaults["batch_size"])
    if all_trained and not spec.method.fine_tunes:
        defaults["epochs"] = 0
    if chosen.get("epochs", defaults.get("epochs")) == 0:
        defaults["linear_probe"] = False

    # The user's own optimiser and augmentation replace ours, and are not added to them.
    optimizer = chosen.get("optimizer", defaults.get("optimizer", Training.optimizer))
    if not isinstance(optimizer, str):
        defaults["weight_decay"] = 0.0
    if chosen.get("augment"):
        defaults |= _NO_AUGMENTATION
    if defaults.get("flip") and "flip" not in chosen and data.name not in _BY_DATASET:
        defaults["flip"] = data.kind.suits_flips(*data.train)

    rate = _ADAM_RATE if optimizer == "adam" else _SGD_RATE
    if fine_tunes:
        rate *= _fine_tuning_factor(data, spec, is_sgd=optimizer == "sgd", new_output=new_output)
    elif is_pretrained and num_trained and not frozen:
        # Further heads must not forget what the first one has learned from far more data.
        defaults |= {"warm_heads": True, "epochs": 10}
        rate *= _gentler_on_few(data) ** 2
    defaults["learning_rate"] = float(f"{rate:.2g}")

    if not (fine_tunes or frozen):
        defaults |= _from_scratch(data, spec, defaults, chosen, is_adam=optimizer == "adam")
        defaults |= _for_warm_heads(spec.method, {**defaults, **chosen}, earlier_epochs)
    elif has_dense_heads:
        batch_size = chosen.get("batch_size", defaults["batch_size"])
        least = _epochs_for(_LEAST_HEAD_STEPS, data, batch_size)
        defaults["epochs"] = max(defaults["epochs"], least)

    is_quick = has_dense_heads or ("keep_best" in defaults and "epochs" not in chosen)
    may_fold = is_quick and not num_trained and _can_train_again(spec, chosen)
    defaults |= _for_calibration(data, defaults, chosen, may_fold=may_fold)
    return defaults


def _for_data_and_model(data: Dataset, spec: Spec, chosen: Settings) -> dict[str, Any]:
    """Returns the defaults that hold whichever weights the job starts from."""
    traits = spec.architecture.traits
    defaults: dict[str, Any] = {
        "batch_size": Training.batch_size,
        # A user's own module may hide its features, or have too many of them to store.
        "feature_scores": traits.adds_output_layer,
        "heads_together": _is_faster_together(spec),
    }
    if traits.optimizer == "adam":
        defaults |= {"optimizer": "adam", "batch_size": 32}
    defaults |= data.kind.training_defaults(data.train.inputs)
    defaults |= spec.task.training_defaults
    defaults |= _BY_DATASET.get(data.name, {})
    if data.classes is None and data.kind.has_prototypes:
        defaults["feature_scores"] = False
        defaults["std_weighting"] = traits.embeds_cells and not chosen.get("loss")
    return defaults


def _batch_from_scratch(data: Dataset, usual: int) -> int:
    if "batch_size" in _BY_DATASET.get(data.name, {}):
        return usual
    multiple = max(len(data.train.inputs) // _STEPS_PER_EPOCH // _LEAST_BATCH, 1)
    return min(usual, multiple * _LEAST_BATCH)


def _batch_that_fits(data: Dataset, spec: Spec, size: int) -> int:
    """Lowers a batch size to what the task and the data allow, and divides it among the devices."""
    count = len(devices.all_devices())
    size = int(min(size, spec.task.largest_batch, len(data.train.inputs)))
    return max(size // count, 1) * count


def _fine_tuning_factor(data: Dataset, spec: Spec, *, is_sgd: bool, new_output: bool) -> float:
    traits = spec.architecture.traits
    is_deep = is_sgd or traits.import_weights
    # New statistics change the features, and then the network has to learn them again.
    if is_deep and not (new_output and spec.method.needs_batch_statistics):
        return traits.fine_tuning_factor * _gentler_on_few(data)
    return traits.fine_tuning_factor


def _from_scratch(
    data: Dataset, spec: Spec, defaults: Settings, chosen: Settings, *, is_adam: bool
) -> Settings:
    """Returns the further defaults of a job whose first member has no trained layers."""
    traits, settings = spec.architecture.traits, {**defaults, **chosen}
    found: dict[str, Any] = {}
    if spec.trunk.stages and spec.method.num_members > 1 and "warm_heads" not in defaults:
        found["warm_heads"] = _suits_warm_heads(data, settings["batch_size"])
    if traits.embeds_cells:
        found |= _for_embeddings(data, spec.method, chosen, is_adam=is_adam)
    elif traits.trains_long_on_little and is_adam and "epochs" not in chosen:
        found |= _for_small_set(data, spec.method, settings)
    return found


def _for_warm_heads(method: Method, settings: Settings, earlier_epochs: int) -> Settings:
    """Returns a short training for warm heads, if the first member has had a long one.

    They keep improving if it trained briefly, and overfit the frozen features if it trained long.
    """
    check_range("epochs", usual := settings.get("epochs", Training.epochs), 0, whole=True)
    epochs = max(_EPOCHS_WITH_WARM_HEAD - (earlier_epochs or usual), _LEAST_WARM_EPOCHS)
    is_brief = settings.get("warm_heads") and _may_stop_early(method) and epochs < usual
    return {"head_epochs": epochs} if is_brief else {}


def _can_train_again(spec: Spec, chosen: Settings) -> bool:
    """Whether folds are possible. They need a task that allows them, and none of a user's code."""
    gave_code = any(callable(chosen.get(name)) for name in names_of(Training))
    gave_code = gave_code or not isinstance(chosen.get("optimizer", ""), str)
    has_code = gave_code or spec.architecture.traits.needs_code
    return not has_code and "folds" not in spec.task.refused_settings


def _for_calibration(
    data: Dataset, defaults: Settings, chosen: Settings, *, may_fold: bool
) -> Settings:
    """Returns the defaults that leave enough rows to calibrate on."""
    settings = {**defaults, **chosen}
    found: dict[str, Any] = {"folds": FOLDS} if may_fold and _needs_folds(data, settings) else {}
    if chosen.get("folds", found.get("folds")):
        found["stopping_share"] = 1.0
    elif defaults.get("keep_best") and _spoils_calibration(data, settings):
        found["keep_best"] = False
    return found


def usual_strengths(data: Dataset, chosen: Settings) -> Settings:
    """Returns the usual values of the options that were only switched on, or off."""
    usual = {"cutout": data.kind.usual_cutout(data.layout), "mixup": 0.2, "ema": 0.999}
    return {n: chosen[n] * value for n, value in usual.items() if isinstance(chosen.get(n), bool)}


def _gentler_on_few(data: Dataset) -> float:
    """Returns a factor on the rate of fine-tuning. Few rows cannot teach again what it undoes."""
    return math.sqrt(min(len(data.train.inputs) / _ROWS_FOR_FULL_RATE, 1))


def _epochs_for(steps: int, data: Dataset, batch_size: int) -> int:
    check_range("batch_size", batch_size, 1, whole=True)
    return math.ceil(steps / max(len(data.train.inputs) // batch_size, 1))


def _may_stop_early(method: Method) -> bool:
    # Going back to the best epoch would undo what a method gathers in its later steps.
    return method.may_stop_early or not method.overrides("after_step")


def _for_embeddings(data: Dataset, method: Method, chosen: Settings, *, is_adam: bool) -> Settings:
    """Returns the recipe of the model `tabular`, which changes smoothly with the number of rows."""
    rows, count = len(data.train.inputs), len(devices.all_devices())
    batch_size = min(2 ** round(math.log2(_BATCH_PER_ROOT * math.sqrt(rows))), _MOST_BATCH, rows)
    batch_size = chosen.get("batch_size", max(batch_size // count, 1) * count)
    steps = _STEPS_AT_USUAL_ROWS * (rows / _USUAL_ROWS) ** _GROWTH_OF_STEPS
    found = {
        "batch_size": batch_size,
        "epochs": min(_epochs_for(round(steps), data, batch_size), _MOST_EPOCHS),
        "keep_best": data.validation is not None and _may_stop_early(method),
        "stopping_share": 0.33,
        "stopping_margin": 4.0,
    }
    decay = float(f"{_PRIOR_PRECISION / (rows + _PRIOR_ROWS):.2g}")
    return found | ({"learning_rate": _TABULAR_RATE, "weight_decay": decay} if is_adam else {})


def _for_small_set(data: Dataset, method: Method, settings: Settings) -> Settings:
    """Returns longer training, and a best epoch, for the kinds of data that have least steps."""
    if not (data.validation and data.kind.least_steps) or data.name in _BY_DATASET:
        return {}
    epochs = max(_epochs_for(data.kind.least_steps, data, settings["batch_size"]), Training.epochs)
    recipe = _ON_SMALL_SET if _may_stop_early(method) else _TO_THE_END
    return recipe | {"epochs": min(epochs, _MOST_EPOCHS)}


def _suits_warm_heads(data: Dataset, batch_size: int) -> bool:
    """Whether warm heads suit the data, in enough batches for data orders to part the heads."""
    check_range("batch_size", batch_size, 1, whole=True)
    is_enough = len(data.train.inputs) >= _LEAST_BATCHES * batch_size
    return data.kind.suits_warm_heads and is_enough


def _needs_folds(data: Dataset, settings: Settings) -> bool:
    """Whether too few rows were held out to calibrate on, and there are enough to divide."""
    share = settings.get("stopping_share", Training.stopping_share) * settings.get("keep_best", 0)
    if not data.held_out or len(data.validation_rows(share)[1]) >= FEW_ROWS:
        return False
    return bool(len(data.train.inputs) >= 2 * settings["batch_size"] >= 2 * FOLDS)


def _spoils_calibration(data: Dataset, settings: Settings) -> bool:
    """Whether choosing the epoch takes validation rows without which there is no calibration."""
    stopping, left = data.validation_rows(settings.get("stopping_share", Training.stopping_share))
    return settings.get("calibrate", True) and len(left) < LEAST_ROWS <= len(stopping) + len(left)


def _is_faster_together(spec: Spec) -> bool:
    # On CPU, vmap gains nothing for dense heads and makes convolutions slow grouped ones.
    # Without a trunk, M whole networks at once may not fit in memory.
    return devices.platform() != "cpu" and spec.method.num_members > 1 and bool(spec.trunk.stages)

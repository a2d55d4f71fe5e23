"""Checks raw arrays and brings them into the one layout that the rest of the library sees."""

import warnings
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard

import numpy as np

from uqjax.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

TaskName = Literal["classification", "regression"]


class Split(NamedTuple):
    """Inputs `[N, H, W, C]` or `[N, F]`, with int32 labels `[N]` or float32 targets `[N, D]`."""

    inputs: Any  # An array, or `LazyImages`.
    targets: Any


def is_frame(data: object) -> TypeGuard["DataFrame"]:
    """Whether `data` is a DataFrame. This does not import pandas, which is optional."""
    return hasattr(data, "to_csv") and hasattr(data, "columns")


def read_inputs(inputs: Any, name: str) -> np.ndarray:
    """Checks inputs. They stay uint8 if they are, and otherwise become float32."""
    inputs = read_numbers(inputs, name)
    if inputs.ndim in (1, 3):  # One feature, or grey images.
        inputs = inputs[..., None]
    if inputs.ndim not in (2, 4):
        raise InputError(
            f"{name} has shape {inputs.shape}. Use [N, height, width, channels] for images "
            "or [N, features] for a table."
        )
    if inputs.ndim == 4 and inputs.shape[1] <= 4:
        if inputs.shape[3] > 4:
            inputs = inputs.transpose(0, 2, 3, 1)
        elif inputs.shape[1] in (1, 3):
            warnings.warn(
                f"{name} has shape {inputs.shape}, so its channels could be first or last. "
                "They are taken to be last.",
                stacklevel=2,
            )
    return inputs if inputs.dtype == np.uint8 else _finite_floats(inputs, name)


def read_labels(labels: Any, num_classes: int | None, name: str) -> np.ndarray:
    """Checks class numbers, and returns them as int32 `[N]`."""
    labels = read_numbers(labels, name)
    if labels.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{name} has labels of shape {labels.shape}, but needs one label or one-hot row "
            "each. For several values, set task to regression."
        )
    labels = labels.ravel()
    limit = num_classes or np.iinfo(np.int32).max
    valid = (labels >= 0) & (labels < limit) & (labels == np.round(labels))
    if not valid.all():
        row = int(valid.argmin())
        allowed = f"0 to {num_classes - 1}" if num_classes else "0 up"
        raise InputError(
            f"{name} has the label {labels[row]} in row {row}, but labels must be whole numbers "
            f"from {allowed}."
        )
    return labels.astype(np.int32)


def read_values(targets: Any, name: str) -> np.ndarray:
    """Checks regression targets, and returns them as float32 `[N, D]`."""
    targets = read_numbers(targets, name)
    if targets.ndim > 2:
        raise InputError(f"{name} has shape {targets.shape}. Use [N] or [N, targets].")
    return _finite_floats(targets.reshape(len(targets), -1), name)


def infer_task(targets: Any, name: str) -> TaskName:
    """Takes integers for labels and fractions for values, and refuses what could be either."""
    targets = read_numbers(targets, name)
    if targets.dtype.kind in "biu":
        return "classification"
    if (
        targets.shape[1:] > (1,)
        and targets.min() >= 0
        and np.allclose(targets.sum(axis=1), 1, atol=1e-3)
    ):
        raise InputError(
            f"Each row of the targets of {name} sums to 1, so they could be soft labels or shares. "
            "For labels, give their argmax. For shares, set task to regression."
        )
    if (_finite_floats(targets, name) != np.round(targets)).any():
        return "regression"
    raise InputError(
        f"The targets of {name} are whole numbers stored as floats, so labels or values. "
        "Set task to classification or regression."
    )


def read_numbers(values: Any, name: str) -> np.ndarray:
    """Returns `values` as an array, which must hold numbers and must not be empty."""
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(
            f"{name} holds {array.dtype.name} values, but must hold numbers. "
            "Paths of images go in a list."
        )
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} has no examples: its shape is {array.shape}.")
    return array


def _finite_floats(array: np.ndarray, name: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"{name} has NaN or infinity in row {finite.argmin()}. Drop or fill such rows."
        )
    return array

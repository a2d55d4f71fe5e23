"""Checks raw targets, and brings them into the one form that the rest of the library sees."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs.lazy import subset
from uqjax.inputs.numbers import centred, finite_floats, read_numbers

if TYPE_CHECKING:
    from pandas import DataFrame

TaskName = Literal["classification", "regression", "multilabel", "segmentation"]


class Split(NamedTuple):
    """Inputs `[N, ...]` and their targets.

    By the task, those are int32 labels `[N]`, float32 values `[N, D]`, boolean marks `[N, L]`, or
    int16 masks `[N, height, width]`, which may be lazy.
    """

    inputs: Any  # An array, or `LazyImages`.
    targets: Any

    def take(self, rows: np.ndarray) -> "Split":
        """Returns some rows. Image files stay unread."""
        return Split(subset(self.inputs, rows), subset(self.targets, rows))


def is_frame(data: object) -> TypeGuard["DataFrame"]:
    """Whether `data` is a DataFrame. This does not import pandas, which is optional."""
    return hasattr(data, "to_csv") and hasattr(data, "columns")


def read_labels(labels: Any, num_classes: int | None, name: str) -> np.ndarray:
    """Checks class numbers, and returns them as int32 `[N]`."""
    labels = read_numbers(labels, name)
    if labels.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{name} has labels of shape {labels.shape}, but needs one label or one-hot row "
            "each. For several values or labels, set task to regression or multilabel."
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


def read_values(targets: Any, name: str, offset: tuple[float, ...] | None = None) -> np.ndarray:
    """Checks regression targets, and returns them as float32 `[N, D]`, less any `offset`."""
    targets = read_numbers(targets, name)
    if targets.ndim > 2:
        raise InputError(f"{name} has shape {targets.shape}. Use [N] or [N, targets].")
    targets = targets.reshape(len(targets), -1)
    fits = offset is not None and len(offset) == targets.shape[1]
    return finite_floats(centred(targets, offset) if fits else targets, name)


def infer_task(targets: Any, name: str) -> TaskName:
    """Takes integers for labels and fractions for values, and refuses what could be either."""
    targets = read_numbers(targets, name)
    if targets.dtype.kind in "biu":
        return "classification"
    may_be_shares = targets.shape[1:] > (1,) and targets.min() >= 0
    if may_be_shares and np.allclose(targets.sum(axis=1), 1, atol=1e-3):
        raise InputError(
            f"Each row of the targets of {name} sums to 1, so they could be soft labels or shares. "
            "For labels, give their argmax. For shares, set task to regression."
        )
    finite_floats(targets, name)
    if (targets != np.round(targets)).any():
        return "regression"
    raise InputError(
        f"The targets of {name} are whole numbers stored as floats, so labels or values. "
        "Set task to classification or regression."
    )

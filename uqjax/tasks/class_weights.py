"""The weight of each class in the loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.inputs.lazy import spread_rows

# The most rows in which "balanced" counts the classes, for each task that takes weights.
_MOST_ROWS = {"classification": 10**9, "segmentation": 1000}


def class_weights(asked: Any, data: Dataset) -> tuple[float, ...] | None:
    """Turns "balanced", a list, or a dict by class name into one weight for each class."""
    if asked is None:
        return None
    if (classes := data.classes) is None or data.form.task not in _MOST_ROWS:
        raise InputError("class_weight is for classification and segmentation, so leave it out.")
    if isinstance(asked, str) and asked == "balanced":
        labels = data.train.targets[
            spread_rows(len(data.train.targets), _MOST_ROWS[data.form.task])
        ]
        counts = np.bincount(labels[labels >= 0], minlength=len(classes))
        asked = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
    elif isinstance(asked, Mapping):
        by_name = {str(name): weight for name, weight in asked.items()}
        if unknown := by_name.keys() - classes:
            raise InputError(
                f"class_weight names {min(unknown)!r}, which is none of {classes[:20]}."
            )
        asked = [by_name.get(name, 1) for name in classes]
    weights = np.asarray(asked)
    is_numbers = weights.shape == (len(classes),) and weights.dtype.kind in "iuf"
    if not (is_numbers and np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise InputError(
            f"class_weight must be 'balanced', or a weight of at least 0 for each of the "
            f"{len(classes)} classes, not {asked!r}."
        )
    return tuple(map(float, weights))

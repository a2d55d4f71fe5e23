"""The rows of a table, as `[N, features]`."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.inputs.augmentation import Augmentation, partners
from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import CALENDAR, WAS_MISSING, Feature, Layout
from uqjax.inputs.lazy import EncodedImages, Inputs
from uqjax.inputs.numbers import bytes_or_floats, centred, offset_for, read_numbers
from uqjax.inputs.scaling import Scaling
from uqjax.inputs.table_scaling import TableScaling
from uqjax.storage.text import folded

MANY_CATEGORIES = 100
_TIME_WORDS = {"t", "dt", "yr", "year", "quarter", "month", "week", "hour", "period", "step"}


def words_of(name: str) -> list[str]:
    """Splits a column's name, such as patient_id or patientId, into words in lower case."""
    return re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def is_about_time(name: str) -> bool:
    """Whether a column's name speaks of a date or a time."""
    words, ends = words_of(name), ("date", "day", "time", "timestamp")
    return "per" not in words and any(word in _TIME_WORDS or word.endswith(ends) for word in words)


class Table(Kind):
    """Rows of numbers, from an array or from named columns."""

    name, noun, form = "table", "a table", "[N, features]"
    scaling = TableScaling
    # Its networks are small, so several cost little.
    default_method = "deep_ensemble"
    least_steps = 3000
    # Fresh heads are quick to train, and their wider spread gives a lower NLL.
    suits_warm_heads = False
    has_prototypes = True

    def recognises(self, inputs: np.ndarray | EncodedImages) -> bool:
        return isinstance(inputs, np.ndarray) and inputs.ndim in (1, 2)

    def read(self, inputs: np.ndarray, name: str) -> np.ndarray:
        inputs = read_numbers(inputs, name)
        inputs = inputs[:, None] if inputs.ndim == 1 else inputs
        checked = bytes_or_floats(inputs, name)
        return inputs if inputs.dtype.itemsize > 4 else checked  # An offset needs every digit.

    def layout(self, inputs: np.ndarray | EncodedImages, like: Layout | None = None) -> Layout:
        layout = super().layout(inputs, like)
        if like:
            return layout
        return dataclasses.replace(layout, offset=offset_for(np.asarray(inputs)))

    def conform(self, inputs: np.ndarray | EncodedImages, layout: Layout, name: str) -> Inputs:
        inputs = centred(super().conform(inputs, layout, name), layout.offset)
        return inputs if inputs.dtype == np.uint8 else inputs.astype(np.float32, copy=False)

    def summary(
        self, layout: Layout, target: str | None, splits: Sequence[Inputs]
    ) -> dict[str, Sequence[str]]:
        if not (features := layout.features):
            return {}
        gaps = {name for name, part in features if part == WAS_MISSING}
        sizes: dict[str, int] = {}
        for name, part in features:
            if part not in (None, WAS_MISSING, *CALENDAR):
                sizes[name] = sizes.get(name, 0) + (len(part) if isinstance(part, tuple) else 1)
        numbers = [name for name, part in features if part is None]
        target = target or ""
        used = {folded(name) for name, _ in features} | {*map(folded, [target, *target.split(",")])}
        return {
            "target": [target],
            "numbers": [f"{name} (some missing)" if name in gaps else name for name in numbers],
            "category": [f"{name} ({count:,})" for name, count in sizes.items()],
            "dates": list(dict.fromkeys(name for name, part in features if part in CALENDAR)),
            "unused": [name for name in layout.columns or () if name and folded(name) not in used],
        }

    def default_model(self, layout: Layout) -> str:
        return "tabular"

    def augment(
        self, key: Array, x: Array, augmentation: Augmentation, scaling: Scaling
    ) -> tuple[Array, Array | None]:
        blended, shares = super().augment(key, x, augmentation, scaling)
        is_category = np.array([isinstance(part, tuple) for _, part in scaling.features or ()])
        if shares is None or not is_category.any():
            return blended, shares
        # Categories cannot be blended, so they come from the row with the larger share.
        nearer = jnp.where(shares[:, None] < 0.5, partners(x), x)
        return jnp.where(is_category, nearer, blended), shares

    def metadata(self, scaling: Scaling) -> dict[str, Any]:
        if scaling.features:
            return super().metadata(scaling) | {"features": list(map(_feature, scaling.features))}
        return super().metadata(scaling) | {"range": scaling.span and list(scaling.span)}


def _feature(feature: Feature) -> dict[str, Any]:
    column, category = feature
    if category == WAS_MISSING:
        return {"column": column, "is_missing": True}
    if isinstance(category, tuple):
        return {"column": column, "categories": list(category)}
    if category in CALENDAR:
        return {"column": column, "of_date": category.lower()}
    return {"column": column} if category is None else {"column": column, "equals": category}

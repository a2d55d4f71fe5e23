"""The rows of a table, as `[N, features]`."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import WAS_MISSING, Feature, Layout
from uqjax.inputs.lazy import EncodedImages, Inputs
from uqjax.inputs.numbers import bytes_or_floats, read_numbers
from uqjax.inputs.scaling import Scaling
from uqjax.storage.text import folded

_LARGEST_SCALED_VALUE = 1e6


class TableScaling(Scaling):
    """Standardises each feature. If the features come from named columns, it fills their gaps."""

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Layout, divisor: float = 1.0) -> Self:
        scaling = super().of(inputs, layout, divisor)
        return dataclasses.replace(scaling, fill=scaling.mean) if layout.features else scaling

    def __call__(self, x: Array) -> Array:
        if self.features:
            x = jnp.where(jnp.isnan(x), jnp.array(self.fill or self.mean, jnp.float32), x)
        scaled = super().__call__(x)
        if set(self.std) == {1}:
            return scaled
        # A feature that barely varied in training could otherwise overflow on ordinary values.
        return scaled.clip(-_LARGEST_SCALED_VALUE, _LARGEST_SCALED_VALUE)

    def accept(self, x: Inputs, name: str) -> Inputs:
        may_have_gaps = self.features and x.shape[1:] == self.shape
        return x if may_have_gaps else self.check(x, name)


class Table(Kind):
    """Rows of numbers, from an array or from named columns."""

    name, noun, form = "table", "a table", "[N, features]"
    scaling = TableScaling
    # Its networks are small, so several cost little.
    default_method = "deep_ensemble"
    least_steps = 3000
    # Fresh heads are quick to train, and their wider spread gives a lower NLL.
    suits_warm_heads = False

    def recognises(self, inputs: np.ndarray | EncodedImages) -> bool:
        return isinstance(inputs, np.ndarray) and inputs.ndim in (1, 2)

    def read(self, inputs: np.ndarray, name: str) -> np.ndarray:
        inputs = read_numbers(inputs, name)
        return bytes_or_floats(inputs[:, None] if inputs.ndim == 1 else inputs, name)

    def summary(self, layout: Layout, target: str | None) -> dict[str, Sequence[str]]:
        if not (features := layout.features):
            return {}
        gaps = {name for name, level in features if level == WAS_MISSING}
        levels = collections.Counter(n for n, level in features if level not in (None, WAS_MISSING))
        used = {folded(name) for name, _ in features} | {folded(target or "")}
        return {
            "target": [target or ""],
            "numbers": [
                n + " (some missing)" * (n in gaps) for n, level in features if level is None
            ],
            "one-hot": [f"{name} ({count})" for name, count in levels.items()],
            "unused": [name for name in layout.columns or () if name and folded(name) not in used],
        }

    def default_model(self, layout: Layout) -> str:
        return "resmlp"

    def metadata(self, scaling: Scaling) -> dict[str, Any]:
        if scaling.features:
            return super().metadata(scaling) | {"features": list(map(_feature, scaling.features))}
        return super().metadata(scaling) | {"range": scaling.span and list(scaling.span)}


def _feature(feature: Feature) -> dict[str, Any]:
    column, category = feature
    if category == WAS_MISSING:
        return {"column": column, "is_missing": True}
    return {"column": column} if category is None else {"column": column, "equals": category}

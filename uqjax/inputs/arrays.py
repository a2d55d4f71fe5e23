"""Integers, or a dict of arrays, as inputs of a user's own modules.

A raw batch holds each example's arrays flattened into one row of float32.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages, Inputs
from uqjax.inputs.numbers import finite_floats, read_numbers
from uqjax.inputs.scaling import Scaling

# Up to here, float32 holds every whole number.
_MOST_EXACT = 2**24
_DTYPES = {"b": "bool", "i": "int32", "u": "int32", "f": "float32"}

# An array's key, the shape of one example, and its dtype. A lone array has the key None.
Entry = tuple[str | None, tuple[int, ...], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ArraysScaling(Scaling):
    """Takes a row apart into its `entries`, and changes no value."""

    entries: tuple[Entry, ...]

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Any, divisor: float = 1.0) -> Self:
        return layout.unscaled()

    @classmethod
    def of_entries(cls, entries: Sequence[Entry]) -> Self:
        size = sum(math.prod(shape) for _, shape, _ in entries)
        return cls((size,), 1.0, (0.0,), (1.0,), kind=Arrays.name, entries=tuple(entries))

    def with_moments(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> Self:
        if np.any(mean) or not np.all(np.equal(std or 1, 1)):
            raise InputError("input_mean and input_std are not for these arrays. Leave them out.")
        return self

    def __call__(self, x: Array) -> Any:
        ends = list(itertools.accumulate(math.prod(shape) for _, shape, _ in self.entries))
        parts = zip(self.entries, jnp.split(x, ends[:-1], axis=1), strict=True)
        arrays = {key: a.reshape(-1, *shape).astype(dtype) for (key, shape, dtype), a in parts}
        return arrays.get(None, arrays)

    def is_batch(self, data: Any) -> bool:
        return isinstance(data, Mapping) and any(key in data for key, _, _ in self.entries)

    def check(self, x: Any, name: str) -> Any:
        """Joins a dict's arrays into rows, also under `jit`."""
        if not isinstance(x, Mapping):
            x = super().check(x, name)
            is_lone = self.entries[0][0] is None
            return self._flat(x, self.entries[0], name) if is_lone else x
        if missing := [key for key, _, _ in self.entries if key not in x]:
            raise InputError(f"{name} lacks the array {missing[0]!r}, which the model takes.")
        parts = [self._flat(x[entry[0]], entry, name) for entry in self.entries]
        if len({len(part) for part in parts}) > 1:
            raise InputError(f"The arrays of {name} need equally many rows.")
        return (np if all(isinstance(a, np.ndarray) for a in parts) else jnp).concatenate(parts, 1)

    def warn_if_unlike(self, x: Inputs, name: str) -> None:
        """The arrays may be in any units."""

    def made_up(self, count: int) -> np.ndarray:
        ones = np.random.default_rng(0).random((count, *self.shape)) < 0.8
        return ones.astype(np.float32)  # 0 and 1 are valid as values, ids and masks.

    @staticmethod
    def _flat(array: Any, entry: Entry, name: str) -> Any:
        key, shape, dtype = entry
        name = name if key is None else f"{key!r} of {name}"
        array = array if isinstance(array, Array) else read_numbers(array, name)
        if array.shape[1:] != shape:
            raise InputError(f"{name} has rows of shape {array.shape[1:]}, unlike {shape}.")
        if isinstance(array, np.ndarray):
            finite_floats(array, name)
            if dtype != "float32" and (array.astype(float) % 1 != 0).any():
                raise InputError(f"{name} has fractions, but the model takes whole numbers.")
            if dtype != "float32" and abs(array.astype(float)).max() >= _MOST_EXACT:
                raise InputError(f"{name} has whole numbers beyond the limit, {_MOST_EXACT - 1:,}.")
        return array.reshape(array.shape[0], -1).astype(np.float32)


class Arrays(Kind):
    """A dict of arrays, or integers that a user's modules cannot take as floats."""

    name, noun, form = "arrays", "a dict of arrays", "keys with [N, ...]"
    scaling = ArraysScaling
    default_method = "deep_ensemble"

    def recognises(self, inputs: np.ndarray | EncodedImages) -> bool:
        return isinstance(inputs, np.ndarray) and inputs.dtype.names is not None

    def read(self, inputs: np.ndarray, name: str) -> np.ndarray:
        return inputs

    def layout(self, inputs: Any, like: Layout | None = None) -> Layout:
        return like or ArraysScaling.of_entries(
            [(k, inputs[k].shape[1:], _DTYPES[inputs[k].dtype.kind]) for k in inputs.dtype.names]
        )

    def conform(self, inputs: Any, layout: Any, name: str) -> Inputs:
        if not isinstance(inputs, np.ndarray):
            raise InputError(f"{name} holds images, but the model takes arrays.")
        keys = inputs.dtype.names
        return layout.check({key: inputs[key] for key in keys} if keys else inputs, name)

    def default_model(self, layout: Layout) -> str:
        return "mlp"

    def check_augmentation(self, augmentation: Any, layout: Layout) -> None:
        if augmentation != type(augmentation)():
            raise InputError("Integers and dicts of arrays are not augmented. Do that in a module.")

    def metadata(self, scaling: Any) -> dict[str, Any]:
        entries = [{"key": k, "shape": list(s), "dtype": d} for k, s, d in scaling.entries]
        return super().metadata(scaling) | {"entries": entries}


def as_records(given: Mapping[str, Any]) -> np.ndarray:
    """Returns one record for each example, so that rows can be taken as from any array."""
    arrays = {key: read_numbers(given[key], f"The array {key!r}") for key in sorted(given)}
    if len({len(array) for array in arrays.values()}) != 1:
        sizes = ", ".join(f"{key} has {len(array)}" for key, array in arrays.items())
        raise InputError(
            f"The arrays of a dict need equally many rows, but {sizes or 'it is empty'}."
        )
    fields = [(key, array.dtype, array.shape[1:]) for key, array in arrays.items()]
    return np.asarray(np.rec.fromarrays(list(arrays.values()), dtype=fields))

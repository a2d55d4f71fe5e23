"""Checks that a stored array holds usable numbers."""

from typing import Any

import numpy as np

from uqjax.errors import InputError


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


def finite_floats(array: np.ndarray, name: str) -> np.ndarray:
    """Returns `array` as float32, which must be finite."""
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, copy=False)
    finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"{name} has NaN or infinity in row {finite.argmin()}. Drop or fill such rows."
        )
    return array


def bytes_or_floats(array: np.ndarray, name: str) -> np.ndarray:
    """Keeps uint8, which takes a quarter of the memory, and makes all else finite float32."""
    return array if array.dtype == np.uint8 else finite_floats(array, name)

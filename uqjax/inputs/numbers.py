"""Checks that a stored array holds usable numbers."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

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


def offset_for(
    values: np.ndarray, earlier: tuple[float, ...] | None = None
) -> tuple[float, ...] | None:
    """Returns what to subtract from the columns of `[N, F]` so that float32 tells values apart.

    That is the `earlier` offset if it will do, and None if nothing is needed.
    """
    if values.dtype.itemsize <= 4 and values.dtype.kind == "f":
        return earlier
    some = values[:: max(len(values) // 10_000, 1)].astype(float)
    with warnings.catch_warnings(action="ignore"):  # A column may be all NaN.
        before = earlier if earlier and len(earlier) == some.shape[1] else 0
        rounding = np.spacing(np.float32(np.nanmax(abs(some - before), axis=0)))
        varies = np.nanmax(some, axis=0) > np.nanmin(some, axis=0)
        is_lost = varies & (np.nanstd(some, axis=0) < 1000 * rounding)
        offset = np.where(is_lost, np.nanmedian(some, axis=0), before)
    return tuple(offset.tolist()) if offset.any() else None


def centred(values: Any, offset: tuple[float, ...] | None) -> Any:
    """Subtracts any offset. A NumPy array keeps its precision for that, and then is float32."""
    if offset is None:
        return values
    return (values - np.array(offset)).astype(np.float32)


def short_floats(values: ArrayLike) -> tuple[float, ...]:
    """Rounds values to float32, and returns them with the few digits that those have."""
    return tuple(float(str(value)) for value in np.asarray(values, np.float32))


def bytes_or_floats(array: np.ndarray, name: str) -> np.ndarray:
    """Keeps uint8, which takes a quarter of the memory, and makes all else finite float32."""
    return array if array.dtype == np.uint8 else finite_floats(array, name)

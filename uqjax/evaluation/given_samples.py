"""Checks the samples that a user gives, and converts them to float32 as they are read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uqjax.data.npz_rows import StoredArray, with_three_axes
from uqjax.errors import InputError
from uqjax.machine.blocks import LazySamples, blocks, row_ranges
from uqjax.metrics import Gaussian
from uqjax.metrics._distribution import SUM_TOLERANCE

# Rounding may move a row's sum by this much at the most; beyond it, something else is wrong.
_MAX_ROUNDING = 0.1
# The rows that show how many digits the probabilities were rounded to.
_ROWS_FOR_DIGITS = 1000

Given = np.ndarray | StoredArray


def gaussian_samples(mean: Given, variance: Given, offset: Any, name: str) -> Gaussian:
    """Returns samples `[S, N, D]`, with `offset` taken from their means."""
    shape, other = (with_three_axes(part.shape) for part in (mean, variance))
    if shape != other:
        raise InputError(f"For {name}, mean is {mean.shape} but variance is {variance.shape}.")
    samples: Any = Gaussian._make(
        [
            LazySamples(shape, lambda rows: _as_float32(_rows(mean, rows) - offset)),
            LazySamples(shape, lambda rows: _as_float32(_rows(variance, rows))),
        ]
    )
    for rows, (means, variances) in blocks(samples):
        for valid, rule in (
            (np.isfinite(means), "The means hold NaN or infinity"),
            (np.isfinite(variances) & (variances > 0), "Variances must be positive and finite"),
        ):
            if not valid.all():
                row = rows.start + valid.all(axis=(0, 2)).argmin()
                raise InputError(f"{rule}. See row {row} of {name}.")
    return samples


def class_samples(
    values: Given, from_logits: bool, place: Callable[[int], str], columns: tuple[str, ...] = ()
) -> LazySamples:
    """Returns samples `[S, N, C]`. Probabilities that were rounded are scaled to sum to 1."""
    *leading, width = with_three_axes(values.shape)
    shape = (*leading, max(width, 2))

    def read(rows: slice) -> np.ndarray:
        block = _rows(values, rows)
        block = _as_float32(block) if from_logits else block.astype(np.float64, order="C")
        if width > 1:
            return block
        return np.concatenate([np.zeros_like(block) if from_logits else 1 - block, block], 2)

    def read_scaled(rows: slice) -> np.ndarray:
        block = read(rows)
        return _as_float32(block / block.sum(axis=2, keepdims=True))

    if not from_logits:
        _check_probabilities(LazySamples(shape, read), place, columns)
        return LazySamples(shape, read_scaled)
    for rows in row_ranges(shape):
        if not (valid := np.isfinite(read(rows).max(axis=2)).all(axis=0)).all():
            row = rows.start + int(valid.argmin())
            raise InputError(f"The logits in {place(row)} are NaN or infinite.")
    return LazySamples(shape, read)


def _check_probabilities(
    given: LazySamples, place: Callable[[int], str], columns: tuple[str, ...]
) -> None:
    count, size, width = given.shape
    first_rows = row_ranges((count, min(size, _ROWS_FOR_DIGITS), width))
    digits = max(_digits(given.read(rows)[0]) for rows in first_rows)
    rounding = min(width * 10.0**-digits / 2, _MAX_ROUNDING)
    tolerance = max(rounding, SUM_TOLERANCE) + 1e-9
    for rows, values in blocks(given):
        sums = values.sum(axis=2)
        valid = (values >= 0).all(axis=2) & (abs(sums - 1) <= tolerance)
        if not valid.all():
            row, sample = np.argwhere(~valid.T)[0]
            taken = f" The classes are taken to be {', '.join(columns[:12])}." if columns else ""
            raise InputError(
                f"The values in {place(rows.start + row)} are not probabilities: they sum to "
                f"{sums[sample, row]:.4g} and the least is {values[sample, row].min():.4g}.{taken} "
                "For logits, use --from_logits with CSV, or name the array logits."
            )


def _digits(values: np.ndarray) -> int:
    return next((d for d in range(1, 6) if np.allclose(values.round(d), values, 0, 1e-7)), 6)


def _rows(values: Given, rows: slice) -> np.ndarray:
    if isinstance(values, StoredArray):
        return values.rows(rows)
    return values.reshape(with_three_axes(values.shape))[:, rows]


def _as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # The checks refuse what overflows.
        return values.astype(np.float32, copy=False)

"""Reads and checks the masks, weights and shares that metrics are given.

A metric's `weights` are booleans if it was given none, and are 0 or False for masked rows.
"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import require


def as_float(x: ArrayLike) -> Array:
    """`x` in at least float32."""
    x = jnp.asarray(x)
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def one_per_row(x: ArrayLike, rows: tuple[int, ...], name: str) -> Array:
    """`x` in the shape `rows`, from that shape or from a column. It is never broadcast."""
    x = jnp.asarray(x)
    if x.shape not in (rows, (*rows, 1)):
        raise ValueError(f"{name} must have shape {rows}, one per example, not {x.shape}.")
    return x.reshape(rows)


def rows_of(scores: ArrayLike) -> tuple[int, ...]:
    """The shape of one score for each example, which may be given as a column."""
    shape = jnp.shape(scores)
    return shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape


def read_mask(where: ArrayLike | None, rows: tuple[int, ...]) -> Array:
    if where is None:
        return jnp.ones(rows, bool)
    where = one_per_row(where, rows, "where")
    if where.dtype != bool:
        require((where == 0) | (where == 1), "where must hold True and False, not weights.")
    return where.astype(bool)


def read_weights(
    where: ArrayLike | None, weights: ArrayLike | None, rows: tuple[int, ...]
) -> Array:
    mask = read_mask(where, rows)
    if weights is None:
        return mask
    weights = jnp.where(mask, as_float(one_per_row(weights, rows, "weights")), 0)
    require(jnp.isfinite(weights) & (weights >= 0), "weights must be finite and at least 0.")
    return weights


def read_share(value: ArrayLike, name: str) -> Array:
    value = as_float(value)
    require((value >= 0) & (value <= 1), f"{name} must be between 0 and 1.")
    return value


def read_labels(labels: ArrayLike, num_classes: int, mask: Array) -> Array:
    labels = jnp.where(mask, one_per_row(labels, mask.shape, "labels"), 0)
    whole = labels.astype(jnp.int32)
    require(
        (whole == labels) & (whole >= 0) & (whole < num_classes),
        f"labels must be whole numbers from 0 to {num_classes - 1}.",
    )
    return whole


def count_rows(weights: Array) -> Array:
    """The sum of the weights, which must not be 0."""
    total = weights.sum()
    require(total > 0, "There is no example to score: the input is empty or all masked.")
    return total


def weighted(values: ArrayLike, weights: Array) -> Array:
    """`values * weights`, which is 0 at weight 0 whatever the value."""
    kept = jnp.where(weights, values, 0)
    return kept if weights.dtype == bool else kept * weights


def weighted_mean(values: Array, weights: Array) -> Array:
    return weighted(values, weights).sum() / count_rows(weights)

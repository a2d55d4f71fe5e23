"""Gaussian predictions, and how metrics read them. Masked rows are replaced by harmless ones."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import require
from uqjax.metrics._inputs import as_float, read_weights, rows_of


class Gaussian(NamedTuple):
    """Independent normal distributions: `[N, D]` for a prediction, `[S, N, D]` for samples."""

    mean: Array
    variance: Array


def target_weights(
    where: ArrayLike | None, weights: ArrayLike | None, shape: tuple[int, ...]
) -> Array:
    """The examples' weights, spread over their targets. Those are the last of several axes."""
    if not shape:
        raise ValueError(
            "A prediction must be [examples] or [examples, targets], and samples need one more "
            "axis in front."
        )
    if len(shape) == 1:
        return read_weights(where, weights, shape)
    return jnp.broadcast_to(read_weights(where, weights, shape[:-1])[..., None], shape)


def with_targets(x: Array) -> Array:
    """Gives `[N]` its axis of one target."""
    return x[:, None] if x.ndim == 1 else x


def read_gaussian(
    gaussian: Gaussian,
    where: ArrayLike | None,
    weights: ArrayLike | None = None,
    *,
    example_axis: int,
) -> tuple[Gaussian, Array]:
    if not isinstance(gaussian, Gaussian):
        raise ValueError("Pass the prediction as Gaussian(mean, variance).")
    mean, variance = map(as_float, gaussian)
    if mean.shape != variance.shape:
        raise ValueError(f"mean is {mean.shape} but variance is {variance.shape}.")
    weights = target_weights(where, weights, mean.shape[example_axis:])
    spread = jnp.broadcast_to(weights, mean.shape)
    mean, variance = jnp.where(spread, mean, 0), jnp.where(spread, variance, 1)
    require(jnp.isfinite(mean), "The means hold NaN or infinity.")
    require(jnp.isfinite(variance) & (variance > 0), "Variances must be positive and finite.")
    return Gaussian(mean, variance), weights


def read_targets(targets: ArrayLike, weights: Array) -> Array:
    targets = as_float(targets)
    if rows_of(targets) != rows_of(weights):  # One target may be a column or not.
        raise ValueError(f"targets must have shape {weights.shape}, not {targets.shape}.")
    targets = jnp.where(weights, targets.reshape(weights.shape), 0)
    require(jnp.isfinite(targets), "The targets hold NaN or infinity.")
    return targets


def read_z_scores(
    prediction: Gaussian,
    targets: ArrayLike,
    where: ArrayLike | None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """`(target - mean) / std` and its weights, with the examples on one axis: `[N]` or `[N, D]`."""
    (mean, variance), weights = read_gaussian(prediction, where, weights, example_axis=0)
    z_scores = (read_targets(targets, weights) - mean) / jnp.sqrt(variance)
    shape = (math.prod(mean.shape[:-1]), mean.shape[-1]) if mean.ndim > 1 else mean.shape
    return z_scores.reshape(shape), weights.reshape(shape)


def as_samples(prediction: Gaussian) -> Gaussian:
    return Gaussian(*(jnp.asarray(part)[None] for part in prediction))

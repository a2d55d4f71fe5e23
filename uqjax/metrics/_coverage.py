"""Prediction intervals for regression, and whether they hold their targets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked, require
from uqjax.metrics._gaussian import (
    Gaussian,
    read_gaussian,
    read_targets,
    read_z_scores,
    target_weights,
)
from uqjax.metrics._inputs import as_float, count_rows, read_share, weighted, weighted_mean


class Bounds(NamedTuple):
    """Closed intervals, one for each element."""

    low: Array
    high: Array


@checked
def prediction_interval(
    prediction: Gaussian, *, level: ArrayLike = 0.95, where: ArrayLike | None = None
) -> Bounds:
    """The central interval `mean ± z std` with probability `level`, `[N]` or `[N, D]`.

    >>> round(prediction_interval(Gaussian([0.0], [1.0])).high.item(), 2)
    1.96
    """
    return around(prediction, z_of(read_share(level, "level")), where)


@checked
def interval_coverage(
    bounds: Bounds,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of targets with `low <= target <= high`. All are `[N]` or `[N, D]`.

    >>> float(interval_coverage(Bounds([0.0, 0.0], [1.0, 1.0]), [1.0, 2.0]))
    0.5
    """
    (low, high), counted = _read_bounds(bounds, where, weights)
    targets = read_targets(targets, counted)
    return weighted_mean(as_float((low <= targets) & (targets <= high)), counted)


@checked
def interval_width(
    bounds: Bounds,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean of `high - low` over bounds `[N]` or `[N, D]`.

    >>> float(interval_width(Bounds([0.0, 0.0], [1.0, 2.0])))
    1.5
    """
    (low, high), counted = _read_bounds(bounds, where, weights)
    return weighted_mean(high - low, counted)


@checked
def regression_calibration_curve(
    prediction: Gaussian,
    targets: ArrayLike,
    levels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The coverage `[K]` of the central intervals at `levels` `[K]`. Calibrated, they are equal.

    >>> prediction = Gaussian([0.0, 0.0], [1.0, 1.0])
    >>> regression_calibration_curve(prediction, [0.1, 1.5], [0.5, 0.9]).tolist()
    [0.5, 1.0]
    """
    z_scores, counted = read_z_scores(prediction, targets, where, weights)
    radii = jnp.atleast_1d(z_of(read_share(levels, "levels")))
    covered = jax.lax.map(
        lambda radius: weighted(jnp.abs(z_scores) <= radius, counted).sum(), radii
    )
    return covered / count_rows(counted)


def z_of(level: ArrayLike) -> Array:
    """The half-width of the standard normal's central interval."""
    return ndtri((1 + as_float(level)) / 2)


def around(prediction: Gaussian, num_stds: Array, where: ArrayLike | None) -> Bounds:
    (mean, variance), _ = read_gaussian(prediction, where, example_axis=0)
    radius = jnp.broadcast_to(num_stds, mean.shape) * jnp.sqrt(variance)
    return Bounds(mean - radius, mean + radius)


def _read_bounds(
    bounds: Bounds, where: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Bounds, Array]:
    low, high = map(as_float, bounds)
    if low.shape != high.shape:
        raise ValueError(f"low is {low.shape} but high is {high.shape}.")
    counted = target_weights(where, weights, low.shape)
    low, high = jnp.where(counted, low, 0), jnp.where(counted, high, 0)
    require(low <= high, "Each interval needs low <= high, and no NaN.")
    return Bounds(low, high), counted

"""Scores and uncertainty of Gaussian predictions."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked, require
from uqjax.metrics._crps import crps_of
from uqjax.metrics._gaussian import (
    Gaussian,
    as_samples,
    read_gaussian,
    read_targets,
    target_weights,
    with_targets,
)
from uqjax.metrics._inputs import as_float, weighted_mean


@checked
def mixture_moments(samples: Gaussian, *, where: ArrayLike | None = None) -> Gaussian:
    """The mean and variance of the samples' equal mixture: `[S, N, D]` to `[N, D]`.

    The variance is `mean_s variance_s + var_s mean_s`, a form that does not cancel in float32.

    >>> samples = Gaussian([[[10000.0]], [[10001.0]]], [[[0.01]], [[0.01]]])
    >>> round(mixture_moments(samples).variance.item(), 4)
    0.26
    """
    mean = read_gaussian(samples, where, example_axis=1)[0].mean.mean(axis=0)
    variance = aleatoric_variance(samples, where=where) + epistemic_variance(samples, where=where)
    return Gaussian(mean, variance)


@checked
def aleatoric_variance(samples: Gaussian, *, where: ArrayLike | None = None) -> Array:
    """The predicted noise, `mean_s variance_s`: `[S, N, D]` to `[N, D]`.

    >>> aleatoric_variance(Gaussian([[[0.0]], [[2.0]]], [[[1.0]], [[3.0]]])).item()
    2.0
    """
    samples, mask = read_gaussian(samples, where, example_axis=1)
    return jnp.where(mask, samples.variance.mean(axis=0), 0)


@checked
def epistemic_variance(samples: Gaussian, *, where: ArrayLike | None = None) -> Array:
    """The spread of the means, `var_s mean_s` with divisor S: `[S, N, D]` to `[N, D]`.

    >>> epistemic_variance(Gaussian([[[0.0]], [[2.0]]], [[[1.0]], [[3.0]]])).item()
    1.0
    """
    means = read_gaussian(samples, where, example_axis=1)[0].mean
    return (means - means[:1]).var(axis=0)  # Exactly 0 for equal samples.


@checked
def rmse(
    predictions: ArrayLike,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The root of the mean squared error over examples and targets.

    `predictions` and `targets` are `[N]` or `[N, D]`; `where` and `weights` are `[N]`.

    >>> float(rmse([1.0, 7.0], [0.0, 0.0]))
    5.0
    """
    predictions = as_float(predictions)
    weights = target_weights(where, weights, predictions.shape)
    predictions = jnp.where(weights, predictions, 0)
    require(jnp.isfinite(predictions), "The predictions hold NaN or infinity.")
    errors = predictions - read_targets(targets, weights)
    return jnp.sqrt(weighted_mean(jnp.square(errors), weights))


@checked
def gaussian_nll(
    prediction: Gaussian,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """`mean_i sum_d (log(2 pi variance) + (target - mean)^2 / variance) / 2`, in nats.

    `prediction` and `targets` are `[N]` or `[N, D]`; `where` and `weights` are `[N]`.

    >>> round(float(gaussian_nll(Gaussian([0.0], [1.0]), [1.0])), 4)
    1.4189
    """
    return mixture_nll(as_samples(prediction), targets, where=where, weights=weights)


@checked
def mixture_nll(
    samples: Gaussian,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """`-mean_i log mean_s prod_d N(target_id; mean_sid, variance_sid)`, in nats.

    `samples` is `[S, N, D]`, `targets` is `[N, D]`, and `where` and `weights` are `[N]`.
    D may be left out.

    >>> round(float(mixture_nll(Gaussian([[0.0], [99.0]], [[1.0], [1.0]]), [0.0])), 4)
    1.6121
    """
    samples, weights = read_gaussian(samples, where, weights, example_axis=1)
    log_density = log_mixture_density(samples, read_targets(targets, weights))
    return weighted_mean(-log_density, with_targets(weights)[..., 0])


@checked
def gaussian_crps(
    prediction: Gaussian,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The continuous ranked probability score, `E|X - target| - E|X - X'| / 2`, in closed form.

    It is in the targets' units, averaged over examples and targets. `prediction` and `targets`
    are `[N]` or `[N, D]`; `where` and `weights` are `[N]`.

    >>> round(float(gaussian_crps(Gaussian([0.0], [1.0]), [0.0])), 4)
    0.2337
    """
    return mixture_crps(as_samples(prediction), targets, where=where, weights=weights)


@checked
def mixture_crps(
    samples: Gaussian,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """`gaussian_crps` for the equal mixture of samples `[S, N, D]`.

    Its time grows in proportion to S. It grows with S squared for float64 inputs, for its
    gradient, and where one mixture has both very narrow and wide components.

    >>> round(float(mixture_crps(Gaussian([[-1.0], [1.0]], [[1e-12], [1e-12]]), [0.0])), 4)
    0.5
    """
    samples, weights = read_gaussian(samples, where, weights, example_axis=1)
    return weighted_mean(crps_of(samples, read_targets(targets, weights)), weights)


def log_mixture_density(samples: Gaussian, targets: Array) -> Array:
    """The log density of the samples' equal mixture at each example's targets, `[N]`."""
    mean, variance = samples
    log_density = (
        -(jnp.log(2 * math.pi * variance) + jnp.square(targets[None] - mean) / variance) / 2
    )
    log_density = log_density.sum(axis=-1) if mean.ndim > 2 else log_density
    return jax.nn.logsumexp(log_density, axis=0) - math.log(len(mean))

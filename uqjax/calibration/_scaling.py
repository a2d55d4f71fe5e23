"""Temperature scaling for classes, and variance scaling for Gaussians."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.metrics._checks import AxisName, checked, require
from uqjax.metrics._distribution import read_batch
from uqjax.metrics._gaussian import Gaussian, read_z_scores
from uqjax.metrics._inputs import as_float, count_rows, weighted
from uqjax.metrics._labelled import for_each_label, read_predictions

# Temperatures lie between this and its inverse.
_LIMIT = 100
_BISECTIONS = 32
# Stands in for a log-probability of -infinity, whose products with 0 are NaN.
_IMPOSSIBLE = -1e15


@checked
def fit_temperature(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
    axis_name: AxisName | None = None,
    prior_std: ArrayLike = math.inf,
) -> Array:
    """The T that minimises the NLL of `softmax(log p / T)`.

    `probs` is `[N, C]`; for samples, pass their `log_mean_probs`. The NLL is convex in 1 / T, so
    bisection finds the optimum. Where there is none in [0.01, 100], as when every prediction is
    right, the result is the bound, with a warning. Inside `shard_map`, `axis_name` fits one T to
    the examples of all devices along that mesh axis.

    `prior_std` puts a normal prior with mean 0 on log T, by adding `(log T / prior_std)**2 / 2` to
    the summed NLL. That steadies a fit on few mistakes, and fades with more.

    >>> round(float(fit_temperature([[3.0, 0.0]] * 5, [0, 0, 0, 0, 1], from_logits=True)), 4)
    2.164
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)

    def total(values: Array) -> Array:
        return values.sum() if axis_name is None else lax.psum(values.sum(), axis_name)

    count_rows(total(rows.weights))
    require(rows.log_loss < jnp.inf, "Some label has probability 0, which no temperature mends.")
    margins = rows.log_probs + rows.log_loss[..., None]
    margins = jnp.where(rows.mask[..., None], jnp.maximum(margins, _IMPOSSIBLE), 0)

    def slope(log_temperature: Array, margins: Array) -> Array:
        """The derivative of the summed NLL and the prior with respect to 1 / T."""
        by_row = (jax.nn.softmax(margins / jnp.exp(log_temperature)) * margins).sum(axis=-1)
        of_prior = jnp.exp(log_temperature) * log_temperature / jnp.square(prior_std)
        return total(weighted(by_row, rows.weights)) - of_prior

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        too_cold = slope(middle, margins) > 0
        return jnp.where(too_cold, middle, low), jnp.where(too_cold, high, middle)

    # Under shard_map, the bounds must vary over the devices as the slope does.
    limit = jnp.full_like(total(margins), math.log(_LIMIT))
    _, log_temperature = lax.fori_loop(0, _BISECTIONS, halve, (-limit, limit))
    inside = jnp.abs(log_temperature) < 0.999 * limit
    require(
        inside,
        "The temperature ran to its bound, as it does when the predictions are all right or no "
        "better than chance. Fit it on more examples.",
        fatal=False,
    )
    # Bisection has no gradient. `nudge` is 0, but has that of the implicit function theorem.
    residual = slope(log_temperature, margins)
    at_fixed_margins = functools.partial(slope, margins=lax.stop_gradient(margins))
    _, steepness = jax.jvp(at_fixed_margins, (log_temperature,), (jnp.ones_like(limit),))
    nudge = (residual - lax.stop_gradient(residual)) / jnp.where(inside, steepness, jnp.inf)
    return jnp.exp(log_temperature - nudge)


@checked
def apply_temperature(
    probs: ArrayLike,
    temperature: ArrayLike,
    *,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """`log softmax(log p / T)`, `[N, C]`, for a scalar T. Score it with `from_logits=True`.

    With `multilabel`, it gives each label's logit divided by T.

    >>> [round(p, 4) for p in jnp.exp(apply_temperature([[0.9, 0.1]], 2.0)[0]).tolist()]
    [0.75, 0.25]
    """
    temperature = as_float(temperature)
    if temperature.ndim:
        raise ValueError(f"temperature must be a scalar, not of shape {temperature.shape}.")
    require(temperature > 0, "temperature must be positive.")
    if multilabel:
        probs = jnp.asarray(probs)
        each = read_batch(probs[..., None], from_logits, for_each_label(where, probs.shape))[0]
        return (each.log_probs[..., 1] - each.log_probs[..., 0]) / temperature
    log_probs = read_batch(probs, from_logits, where)[0].log_probs
    possible = log_probs > -jnp.inf
    scaled = jnp.where(possible, log_probs, 0) / temperature
    return jax.nn.log_softmax(jnp.where(possible, scaled, -jnp.inf))


@checked
def fit_variance_scale(
    prediction: Gaussian,
    targets: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The factor on the variance that minimises the NLL: `mean_i (target - mean)^2 / variance`.

    `prediction` and `targets` are `[N]` or `[N, D]`, and the result is a scalar or `[D]`. For
    samples, pass their `mixture_moments`.

    >>> float(fit_variance_scale(Gaussian([0.0, 0.0], [1.0, 1.0]), [2.0, -2.0]))
    4.0
    """
    z_scores, weights = read_z_scores(prediction, targets, where, weights)
    count_rows(weights)
    scale = weighted(jnp.square(z_scores), weights).sum(axis=0) / weights.sum(axis=0)
    require(scale > 0, "Every prediction is exact, so the best variance would be 0.")
    return scale

"""Error bars of a figure: over the test examples, and over the sampling key."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.metrics._checks import as_array, checked, require
from uqjax.metrics._coverage import z_of
from uqjax.metrics._inputs import as_float, read_share
from uqjax.metrics._meshes import whole
from uqjax.metrics._ranking import only


class Estimate(NamedTuple):
    """A figure and an interval for it."""

    value: Array
    low: Array
    high: Array


class Spread(NamedTuple):
    """A mean, and the standard deviation of one draw."""

    mean: Any
    std: Any


@checked
def binomial_interval(
    successes: ArrayLike, trials: ArrayLike, *, level: ArrayLike = 0.95
) -> Estimate:
    """A share and its Wilson score interval, elementwise. It is not empty at 0 successes.

    With `p = successes / trials` and `k = z^2 / trials`, the interval is
    `(p + k / 2 ± sqrt(k p (1 - p) + k^2 / 4)) / (1 + k)`.

    >>> [round(float(x), 4) for x in binomial_interval(0, 100)]
    [0.0, 0.0, 0.037]
    """
    successes, trials = as_float(successes), as_float(trials)
    require(
        (trials > 0) & (successes >= 0) & (successes <= trials),
        "trials must be positive, and successes between 0 and trials.",
    )
    share, k = successes / trials, z_of(read_share(level, "level")) ** 2 / trials
    half_width = jnp.sqrt(k * share * (1 - share) + k**2 / 4)
    low, high = ((share + k / 2 + sign * half_width) / (1 + k) for sign in (-1, 1))
    return Estimate(share, jnp.clip(low, 0, share), jnp.clip(high, share, 1))


def bootstrap(
    metric: Callable[..., Array],
    *arrays: Any,
    key: Array,
    num_resamples: int = 1000,
    level: float = 0.95,
    where: ArrayLike | None = None,
    **options: Any,
) -> Estimate:
    """`metric(*arrays, **options)` with a percentile interval over resampled examples.

    Examples are on the first axis of every array, so average samples first. `where`, and `weights`
    that have that axis, go with their examples to `metric`, which must be traceable. With
    `[batch, position, C]`, whole sequences are resampled. Resamples run one at a time, to bound
    memory. The bounds are NaN if some resample is invalid, such as AUROC's without a positive.

    >>> bootstrap(jnp.mean, [0.0, 1.0], key=jax.random.key(0)).high.item()
    1.0
    """
    if not (0 < level < 1 and num_resamples > 1):
        raise ValueError("level must be between 0 and 1, and num_resamples at least 2.")
    arrays = jax.tree.map(lambda x: whole(jnp.asarray(x)), tuple(map(as_array, arrays)))
    sizes = {len(leaf) for leaf in jax.tree.leaves(arrays)}
    if len(sizes) != 1:
        raise ValueError(
            f"Every array needs the examples on its first axis, but they have {sizes}."
        )
    size, named = sizes.pop(), {} if where is None else {"where": where}
    if getattr(as_array(options.get("weights")), "shape", ())[:1] == (size,):
        named["weights"] = options.pop("weights")
    by_row = {
        name: whole(jnp.asarray(each, bool if name == "where" else None))
        for name, each in named.items()
    }
    mask = jnp.ones(size, bool)
    for each in by_row.values():
        mask &= each.reshape(size, -1).any(axis=1)
    kept, count = jnp.flatnonzero(mask, size=size), mask.sum()

    def resample(key: Array) -> Array:
        rows = kept[jax.random.randint(key, (size,), 0, count)]
        # A resample has as many rows as there are unmasked ones.
        masked = {name: _first(count, each[rows]) for name, each in by_row.items()}
        return metric(*jax.tree.map(lambda leaf: leaf[rows], arrays), **masked, **options)

    value = metric(*arrays, **by_row, **options)
    values = lax.map(resample, jax.random.split(key, num_resamples))
    return Estimate(value, *central_range(values, level))


def paired_difference(
    metric: Callable[..., Array], first: Any, second: Any, targets: ArrayLike, **options: Any
) -> Estimate:
    """`metric(first, targets) - metric(second, targets)`, bootstrapped on the same resamples.

    Two methods find the same examples hard, so this is far tighter than two separate intervals.
    It takes the keywords of `bootstrap`, and so needs a `key`.

    >>> from uqjax.metrics import rmse
    >>> key = jax.random.key(0)
    >>> paired_difference(rmse, [3.0, 3.0], [1.0, 1.0], [0.0, 0.0], key=key).low.item()
    2.0
    """

    def difference(first: Any, second: Any, targets: Array, **options: Any) -> Array:
        return metric(first, targets, **options) - metric(second, targets, **options)

    return bootstrap(difference, first, second, targets, **options)


def spread_over_keys(function: Callable[[Array], Any], *, key: Array, num_keys: int = 10) -> Spread:
    """The mean and standard deviation (divisor K - 1) of `function(key)` over `num_keys` keys.

    All examples meet the same sampled networks, so a bootstrap over examples misses this Monte
    Carlo error. `function` must be traceable, and may return a pytree.

    >>> spread_over_keys(lambda key: jnp.ones(()), key=jax.random.key(0)).std.item()
    0.0
    """
    if num_keys < 2:
        raise ValueError(f"A spread needs num_keys of at least 2, not {num_keys}.")
    values = lax.map(function, jax.random.split(key, num_keys))
    return Spread(
        jax.tree.map(lambda x: as_float(x).mean(axis=0), values),
        jax.tree.map(lambda x: as_float(x).std(axis=0, ddof=1), values),
    )


def central_range(values: Array, level: ArrayLike) -> tuple[Array, Array]:
    # Without interpolation, which would turn an infinite NLL into NaN.
    return (
        jnp.quantile(values, (1 - level) / 2, axis=0, method="lower"),
        jnp.quantile(values, (1 + level) / 2, axis=0, method="higher"),
    )


def _first(count: Array, weights: Array) -> Array:
    """Masks all rows but the first `count`."""
    return only(weights, lax.broadcasted_iota(int, weights.shape, 0) < count)

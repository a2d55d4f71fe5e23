"""The CRPS of an equal mixture of Gaussians, `E|X - target| - E|X - X'| / 2`.

The second term is a sum over all pairs of components. With many components, each mixture takes
the cheaper of two ways that are exact to float32's rounding: a grid if its components overlap,
and pairs of neighbours if they are narrow.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import erf

from uqjax.metrics._chunks import in_chunks
from uqjax.metrics._gaussian import Gaussian

# Up to here, all pairs cost less than the smallest grid.
_FEW_COMPONENTS = 24
# A Gaussian's tail beyond this many standard deviations is lost in rounding.
_REACH = 5.0
# The grid's greatest step, in a component's standard deviations and in the grid's own variable.
_STEP_IN_STDS, _MAX_STEP = 0.85, 0.3
# One pair costs about as much as this many points of the grid.
_POINTS_PER_PAIR = 4
# Every point of a grid goes over the components again, so this many should stay in the cache.
_VALUES_IN_CACHE = 2**17


def crps_of(samples: Gaussian, targets: Array) -> Array:
    """Returns the CRPS of each example and target."""
    # With a short last axis, such as that of one target, a CPU is far slower.
    samples = Gaussian(*(part.reshape(len(part), targets.size) for part in samples))
    row = targets.ravel()[None].astype(jnp.result_type(targets, *samples))
    scores = in_chunks(_crps_of_columns, row, samples, axis=1, max_values=_VALUES_IN_CACHE)
    return scores.reshape(targets.shape)


def _crps_of_columns(targets: Array, samples: Gaussian) -> Array:
    """Returns the CRPS `[1, N]` of targets `[1, N]` and samples `[S, N]`."""
    to_target = _mean_distance(samples.mean - targets, samples.variance).mean(axis=0)
    # The grid is sized for float32, so float64 keeps its digits by taking all pairs.
    is_plain = len(samples.mean) <= _FEW_COMPONENTS or targets.dtype != jnp.float32
    return (to_target - (_spread_by_pairs if is_plain else _spread)(samples) / 2)[None]


def _mean_distance(gap: Array, variance: Array) -> Array:
    """Returns `E|Z|` for a normal Z with the mean `gap`."""
    scale = math.sqrt(2) * jnp.sqrt(variance)
    return scale * jnp.exp(-jnp.square(gap / scale)) / math.sqrt(math.pi) + gap * erf(gap / scale)


def _spread_by_pairs(samples: Gaussian) -> Array:
    """Returns `E|X - X'|` in closed form."""

    def add(total: Array, one: Gaussian) -> tuple[Array, None]:
        gap, variance = samples.mean - one.mean[None], samples.variance + one.variance[None]
        return total + _mean_distance(gap, variance).mean(axis=0), None

    total, _ = lax.scan(add, jnp.zeros_like(samples.mean[0] + samples.variance[0]), samples)
    return total / len(samples.mean)


@jax.custom_jvp
def _spread(samples: Gaussian) -> Array:
    """Returns `E|X - X'|`, by the cheaper way for each mixture."""
    mean, std = samples.mean - samples.mean.mean(axis=0, keepdims=True), jnp.sqrt(samples.variance)
    scatter = jnp.sqrt(jnp.square(mean).mean(axis=0))
    # The grid is `unit * sinh(t)` for evenly spaced t, so that wide tails take few points.
    unit = jnp.hypot(2 * scatter, 3 * std.min(axis=0))
    finest = (jnp.hypot(unit[None], mean) / std).max(axis=0)
    first = jnp.arcsinh((mean - _REACH * std).min(axis=0) / unit)
    length = jnp.arcsinh((mean + _REACH * std).max(axis=0) / unit) - first
    points = length * jnp.hypot(finest / _STEP_IN_STDS, 1 / _MAX_STEP)
    neighbours = len(mean) * jnp.minimum(_REACH * std.max(axis=0) / scatter, 1)
    on_grid = points < _POINTS_PER_PAIR * (neighbours + _FEW_COMPONENTS)

    # All mixtures take as many points as the hardest one, since they share one loop.
    count = jnp.ceil(jnp.where(on_grid, points, 0).max(initial=0)).astype(int)
    by_grid = _spread_on_grid(mean, std, unit, first, length / jnp.maximum(count, 1), count)
    by_neighbours = lax.cond(
        on_grid.all(), lambda: by_grid, lambda: _spread_by_neighbours(samples, ~on_grid)
    )
    return jnp.where(on_grid, by_grid, by_neighbours)


@_spread.defjvp
def _spread_jvp(primals: tuple[Gaussian], tangents: tuple[Gaussian]) -> tuple[Any, Any]:
    # A loop whose length depends on the data has no reverse mode.
    return jax.jvp(_spread_by_pairs, primals, tangents)


def _spread_on_grid(
    mean: Array, std: Array, unit: Array, first: Array, step: Array, count: Array
) -> Array:
    """Integrates `2 F (1 - F)` by the midpoint rule, whose error falls exponentially for it."""
    steepness = 1 / (math.sqrt(2) * std)

    def add(index: Array, total: Array) -> Array:
        place = first + (index + 0.5) * step
        z = ((unit * jnp.sinh(place))[None] - mean) * steepness
        # The nearer tail of F is summed, because 1 minus the other would lose its digits.
        tail = (1 - erf(jnp.where(place < 0, -1, 1)[None] * z)).mean(axis=0) / 2
        return total + tail * (1 - tail) * jnp.cosh(place)

    return 2 * unit * step * lax.fori_loop(0, count, add, jnp.zeros_like(unit))


def _spread_by_neighbours(samples: Gaussian, wanted: Array) -> Array:
    """Sums the distances between the sorted means, then adds what overlapping pairs add to them."""
    mean, variance = lax.sort_key_val(*samples, dimension=0, is_stable=False)
    count = len(mean)
    rank = lax.broadcasted_iota(mean.dtype, mean.shape, 0)
    between_means = (jnp.diff(mean, axis=0) * (rank * (count - rank))[1:]).sum(axis=0)
    reach = _REACH * jnp.sqrt(variance + variance.max(axis=0, keepdims=True))

    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        offset, total, _ = state
        gap, is_pair = mean - jnp.roll(mean, offset, axis=0), rank >= offset
        excess = _mean_distance(gap, variance + jnp.roll(variance, offset, axis=0)) - gap
        overlap = (is_pair & (gap < reach)).any(axis=0) & wanted
        return offset + 1, total + jnp.where(is_pair, excess, 0).sum(axis=0), overlap

    with_itself = jnp.sqrt(variance / math.pi).sum(axis=0)
    # Under shard_map, the sum must vary over the same devices from its start.
    start = jnp.array(1), with_itself + jnp.zeros_like(between_means), wanted
    overlaps = lax.while_loop(lambda state: state[2].any(), add, start)[1]
    return 2 * (between_means + overlaps) / float(count) ** 2

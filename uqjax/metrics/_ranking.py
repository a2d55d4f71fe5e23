"""Counting how many of a group score at least some threshold. Ties count together."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import require
from uqjax.metrics._inputs import as_float, one_per_row


class Group(NamedTuple):
    """The scores of `size` rows in ascending order, then +infinity to fill the array.

    `weights` are in the same order. If they are not booleans, each count is a sum of weights.
    """

    scores: Array
    weights: Array
    size: Array

    @classmethod
    def of(cls, scores: Array, weights: Array) -> Self:
        """Takes the rows whose weight is above 0, over all axes."""
        scores, size = jnp.where(weights, scores, jnp.inf).ravel(), jnp.count_nonzero(weights)
        if weights.dtype == bool:
            return cls(_sorted(scores), jnp.arange(len(scores)) < size, size)
        scores, weights = jax.lax.sort_key_val(scores, weights.ravel())
        return cls(scores, weights, size)

    @property
    def total(self) -> Array:
        return self._from_place(jnp.zeros((), int))

    def at_least(self, thresholds: Array) -> Array:
        return self._from_place(jnp.searchsorted(self.scores, thresholds, side="left"))

    def above(self, thresholds: Array) -> Array:
        return self._from_place(jnp.searchsorted(self.scores, thresholds, side="right"))

    def descending(self) -> Array:
        """The scores from the highest down, with the lowest repeated to fill the array."""
        return self.scores[jnp.maximum(self.size - 1 - jnp.arange(len(self.scores)), 0)]

    def _from_place(self, place: Array) -> Array:
        if self.weights.dtype == bool:
            return jnp.maximum(self.size - place, 0)
        return jax.lax.cumsum(jnp.pad(self.weights, (0, 1)), reverse=True)[place]


def only(weights: Array, condition: Array) -> Array:
    """The weights of the rows that meet `condition`, and 0 or False for the others."""
    return jnp.where(condition, weights, jnp.zeros_like(weights))


@jax.custom_jvp
def _sorted(scores: Array) -> Array:
    """`jnp.sort` by way of integers in the same order, which a CPU sorts much faster."""
    bits = jnp.iinfo(f"int{8 * scores.itemsize}")

    def flip_negatives(x: Array) -> Array:
        return jnp.where(x < 0, x ^ bits.max, x)

    return flip_negatives(jnp.sort(flip_negatives(scores.view(bits.dtype)))).view(scores.dtype)


_sorted.defjvp(lambda primals, tangents: jax.jvp(jnp.sort, primals, tangents))


def read_scores(scores: ArrayLike, mask: Array, name: str) -> Array:
    scores = jnp.where(mask, as_float(one_per_row(scores, mask.shape, name)), 0)
    require(~jnp.isnan(scores), f"There is NaN in {name}.")
    return scores


def next_above(x: Array) -> Array:
    """The next float above `x`. Above 0 it skips the subnormals, which XLA compares as 0."""
    return jnp.where(x == 0, jnp.finfo(x.dtype).tiny, jnp.nextafter(x, jnp.inf))


def ceil_of_share(share: Array, count: Array) -> Array:
    """`ceil(share * count)`, where float32's 0.95 times 20 must give 19 and not 20."""
    return jnp.ceil(share * count * (1 - 2e-7)).astype(int)


def floor_of_share(share: Array, count: Array) -> Array:
    """`floor(share * count)`, where float32's 0.53 times 100 must give 53 and not 52."""
    return jnp.floor(share * count * (1 + 2e-7)).astype(int)

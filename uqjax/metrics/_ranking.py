"""Counting how many of a group score at least some threshold. Ties count together."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import require
from uqjax.metrics._inputs import as_float, one_per_row


class Group(NamedTuple):
    """The scores of `size` rows in ascending order, then +infinity to fill the array."""

    scores: Array
    size: Array

    @classmethod
    def of(cls, scores: Array, members: Array) -> Self:
        return cls(jnp.sort(jnp.where(members, scores, jnp.inf), stable=False), members.sum())

    @property
    def mask(self) -> Array:
        return jnp.arange(len(self.scores)) < self.size

    def at_least(self, thresholds: Array) -> Array:
        return self.size - jnp.searchsorted(self.scores, thresholds, side="left")

    def above(self, thresholds: Array) -> Array:
        return jnp.maximum(self.size - jnp.searchsorted(self.scores, thresholds, side="right"), 0)

    def descending(self) -> Array:
        """The scores from the highest down, with the lowest repeated to fill the array."""
        return self.scores[jnp.maximum(self.size - 1 - jnp.arange(len(self.scores)), 0)]


def read_scores(scores: ArrayLike, mask: Array, name: str) -> Array:
    scores = jnp.where(mask, as_float(one_per_row(scores, mask.shape, name)), 0)
    require(~jnp.isnan(scores), f"There is NaN in {name}.")
    return scores


def ceil_of_share(share: Array, count: Array) -> Array:
    """`ceil(share * count)`, where float32's 0.95 times 20 must give 19 and not 20."""
    return jnp.ceil(share * count * (1 - 2e-7)).astype(int)


def floor_of_share(share: Array, count: Array) -> Array:
    """`floor(share * count)`, where float32's 0.53 times 100 must give 53 and not 52."""
    return jnp.floor(share * count * (1 + 2e-7)).astype(int)

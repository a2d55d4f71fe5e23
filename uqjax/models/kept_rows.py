"""Stochastic depth that saves work in training: a branch runs only on the examples that keep it.

Each group of 16 examples keeps a fixed number, up to rounding, so the shapes are static. Rows are
gathered within their group, so no example moves to another device.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.models.activations import Activations
from uqjax.models.noise import BranchNoise, Noise

GROUP = 16
# With more kept examples in a group, gathering them costs about as much as it saves.
_MOST_KEPT = 14
# Each batch size compiles the block again, so a loop over blocks uses at most this many.
_MOST_SIZES = 3
_DISTINCT: Any = {"unique_indices": True, "mode": "promise_in_bounds"}


@dataclasses.dataclass(frozen=True)
class BalancedNoise(BranchNoise):
    """Stochastic depth that drops a fixed share of each group of examples.

    Each example on its own has the same distribution of masks as under `BranchNoise`.

    Attributes:
        gathers: Whether each group lies on one device. If not, all rows are computed, and
            BatchNorm counts only those that would be gathered. The result is the same.
    """

    gathers: bool = True

    def gate(self, key: Array, depth: Array, batch_size: int) -> Array:
        keep, shape = self.keep_prob(depth), (batch_size // GROUP, GROUP)
        draws = jax.random.uniform(key, (shape[0], GROUP + 1))
        places = jnp.argsort(draws[:, 1:], axis=1) + draws[:, :1]
        balanced = (places < keep * GROUP).ravel() / keep
        independent = super().gate(key, depth, batch_size)
        return jnp.where(keep * GROUP < _MOST_KEPT + 0.01, balanced, independent)

    def sizes(self, depths: np.ndarray, *, is_loop: bool) -> list[int]:
        """Returns how many examples of a group each of these blocks is computed for."""
        with jax.ensure_compile_time_eval():
            keep = np.asarray(self.keep_prob(jnp.asarray(depths)))
        needed = [math.ceil(each * GROUP - 1e-3) for each in keep]
        needed = [size if size <= _MOST_KEPT else GROUP for size in needed]
        if not is_loop:
            return needed

        def with_cuts(cuts: tuple[int, ...]) -> list[int]:
            return [max(run) for run in np.split(needed, cuts) for _ in run]

        changes = (np.flatnonzero(np.diff(needed)) + 1).tolist()
        options = itertools.combinations(changes, min(_MOST_SIZES - 1, len(changes)))
        return list(map(int, min(map(with_cuts, options), key=sum)))


def balanced(noise: Noise, batch_size: int, shards: int) -> Noise:
    """Returns the balanced form of a training noise, if it has one and the groups fit."""
    if type(noise) is not BranchNoise or not noise.per_example or batch_size % GROUP:
        return noise
    if (1 - noise.rate) * GROUP > _MOST_KEPT:
        return noise
    return BalancedNoise(**vars(noise), gathers=batch_size % (GROUP * shards) == 0)


def are_gathered(gate: Array, size: int) -> Array:
    """Marks the rows that `on_kept_rows` computes."""
    return (jnp.argsort(_kept_first(gate), axis=1) < size).ravel()


def _kept_first(gate: Array) -> Array:
    """Orders the rows of each group, with those that keep the branch first."""
    return jnp.argsort(gate.reshape(-1, GROUP) == 0, axis=1)


def on_kept_rows(
    block: Callable[[Activations, Array], tuple[Activations, Any]],
    x: Activations,
    skipped: Activations,
    gate: Array,
    size: int,
) -> tuple[Activations, Any]:
    """Computes `block(x, gate)` for `size` rows of each group, and takes the rest from `skipped`.

    The computed rows are those that keep the branch, and then dropped ones to make up `size`.
    """
    rows = _kept_first(gate)[:, :size]

    def in_groups(a: Array) -> Array:
        return a.reshape(len(rows), -1, *a.shape[1:])

    def gathered(a: Array) -> Array:
        some = jax.vmap(lambda a, own: a.at[own].get(**_DISTINCT))(in_groups(a), rows)
        return some.reshape(-1, *a.shape[1:])

    def put(whole: Array, some: Array) -> Array:
        placed = jax.vmap(lambda a, own, new: a.at[own].set(new, **_DISTINCT))
        return placed(in_groups(whole), rows, in_groups(some)).reshape(whole.shape)

    y, updates = block(jax.tree.map(gathered, x), gathered(gate))
    return jax.tree.map(put, skipped, y), updates

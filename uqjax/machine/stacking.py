"""Pytrees whose leaves share a leading axis: blocks, members, passes or examples."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Tree = TypeVar("Tree")


def length(tree: Any) -> int:
    return int(jax.tree.leaves(tree)[0].shape[0])


def is_key(leaf: Any) -> bool:
    """Whether a leaf is a typed PRNG key, which cannot be stored as it is."""
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def swap_axes(tree: Tree) -> Tree:
    """Swaps the first two axes of each leaf."""
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), tree)


def stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def concatenate(trees: Sequence[Tree]) -> Tree:
    """Joins trees along their leading axis, on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def map_chunks(function: Callable[[Any], Tree], rows: Any, limit: int) -> Tree:
    """Computes `function(rows)` for a row-wise function, at most `limit` rows at a time.

    The chunks are equal, the last one padded, so that `function` is compiled once.
    """
    total = length(rows)
    if total <= limit:
        return function(rows)
    num_chunks = -(-total // limit)
    size = -(-total // num_chunks)
    indices = jnp.minimum(jnp.arange(num_chunks * size), total - 1).reshape(num_chunks, size)
    chunks = jax.lax.map(lambda index: function(take(rows, index)), indices)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:total], chunks)

"""Computes a function of each example on some examples at a time, inside one program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def in_chunks(function: Callable[..., Array], *arrays: Any, axis: int, max_values: int) -> Array:
    """Returns `function(*arrays)`, which must have the shape and type of the first array.

    The examples are on `axis`, and no array's chunk holds more than `max_values` or one example.
    """
    sizes = [leaf.size for leaf in jax.tree.leaves(arrays)]
    # Slices of examples that are sharded would be gathered.
    may_be_sharded = jax.device_count() > 1 or not jax.sharding.get_abstract_mesh().empty
    if may_be_sharded or any(map(jax.export.is_symbolic_dim, sizes)) or max(sizes) <= max_values:
        return function(*arrays)
    count = arrays[0].shape[axis]
    num_chunks = -(-count // max(max_values * count // max(sizes), 1))
    size = -(-count // num_chunks)

    def fill(index: Array, result: Array) -> Array:
        # JAX moves the last chunk back to fit, so it repeats some examples.
        chunk = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, index * size, size, axis), arrays
        )
        return lax.dynamic_update_slice_in_dim(result, function(*chunk), index * size, axis)

    return lax.fori_loop(0, num_chunks, fill, jnp.zeros_like(arrays[0]))

"""What passes between the stages of a network: an array, or any pytree of arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# Each leaf has the examples on its first axis. Python's types cannot describe a pytree.
Activations = Any


def is_float(leaf: Array) -> bool:
    """Whether a leaf is an activation proper. Token ids and masks are not, and stay as they are."""
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))


def cast_floats(x: Activations, dtype: str) -> Activations:
    """Gives the floating-point leaves this dtype."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if is_float(leaf) else leaf, x)


def perturb_floats(
    perturb: Callable[[Array, Array], Array], key: Array, x: Activations
) -> Activations:
    """Calls `perturb(key, leaf)` on each floating-point leaf, with a key of its own."""
    leaves, structure = jax.tree.flatten(x)
    keys = jax.random.split(key, len(leaves)) if len(leaves) > 1 else [key]
    pairs = zip(keys, leaves, strict=True)
    return jax.tree.unflatten(
        structure, (perturb(own, leaf) if is_float(leaf) else leaf for own, leaf in pairs)
    )

"""Metrics of arrays that are sharded along explicit mesh axes, where sorts and indexing raise."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec


def on_any_mesh(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, and lets the compiler partition it if any argument has explicit axes.

    The results are then whole on every device, so that the caller can index and sort them.
    """
    shardings = (jax.typeof(leaf).sharding for leaf in jax.tree.leaves(arguments))
    if (mesh := next((each.mesh for each in shardings if any(each.spec)), None)) is None:
        return function(*arguments)
    automatic = jax.sharding.auto_axes(
        function, axes=mesh.explicit_axes, out_sharding=PartitionSpec()
    )
    with jax.sharding.use_abstract_mesh(mesh):
        return automatic(*arguments)


def whole(x: Array) -> Array:
    """Gathers `x` along any explicit axes."""
    sharding = jax.typeof(x).sharding
    if not any(sharding.spec):
        return x
    return jax.sharding.reshard(x, NamedSharding(sharding.mesh, PartitionSpec()))

"""Runs a metric on arrays that are sharded along explicit mesh axes, without gathering them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def on_any_mesh(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, and lets the compiler partition it if any argument has explicit axes.

    Along such an axis, a sort or an indexing would raise. Each result is sharded like the axes of
    an argument that have its shape, or else is whole on every device.
    """
    kinds = [jax.typeof(leaf) for leaf in jax.tree.leaves(arguments)]
    if not (sharded := [kind for kind in kinds if any(kind.sharding.spec)]):
        return function(*arguments)
    mesh = sharded[0].sharding.mesh

    def like_an_argument(result: jax.ShapeDtypeStruct) -> NamedSharding:
        for kind in sharded:
            for first in (0, 1):  # An axis of samples may come before the examples.
                axes = slice(first, first + result.ndim)
                if kind.shape[axes] == result.shape:
                    return NamedSharding(mesh, PartitionSpec(*kind.sharding.spec[axes]))
        return NamedSharding(mesh, PartitionSpec())

    automatic = functools.partial(jax.sharding.auto_axes, function, axes=mesh.explicit_axes)
    with jax.sharding.use_abstract_mesh(mesh):
        shapes = jax.eval_shape(automatic(out_sharding=PartitionSpec()), *arguments)
        return automatic(out_sharding=jax.tree.map(like_an_argument, shapes))(*arguments)

"""Stochastic depth as a prefix tree of its masks.

Passes that agree on their first gates have the same activations up to there. So each distinct
prefix is computed once, and a dropped block not at all. There are two ways to walk that tree.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.machine.stacking import take
from uqjax.models.activations import Activations, cast_floats
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.sampling import by_level, depth_first


class Sizes(NamedTuple):
    """How a tree is walked.

    Attributes:
        width: The prefixes that are computed at a time. One goes depth first, and more by level.
        slots: By level, more passes than this are walked in groups, which bounds the memory.
    """

    width: int = 1
    slots: int = 32


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def walk(
    network: Network, sizes: Sizes, variables: Variables, x: Activations, gates: Mapping[str, Array]
) -> Array:
    """Runs `network` under T sets of gates, each layer's `[T, count]`, to outputs `[T, N, ...]`.

    Only gates may tell the passes apart. Passes share work as far as their gates are equal.
    """
    (order, groups), x = _sorted_groups(network, sizes, gates), cast_floats(x, network.dtype)
    if sizes.width == 1:
        outputs = depth_first.walk(network, variables, x, groups[0])
    else:
        each = lax.map(lambda own: by_level.walk(network, variables, x, own, sizes.width), groups)
        outputs = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), each)
    return take(outputs, jnp.argsort(order))


@walk.defjvp
def _walk_jvp(
    network: Network, sizes: Sizes, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """A loop with traced bounds has no reverse-mode gradient, so derivatives run every block."""

    def masked(variables: Variables, x: Activations, gates: Mapping[str, Array]) -> Array:
        return lax.map(lambda gates: network.apply(variables, x, gates=gates)[0], gates)

    return jax.jvp(masked, primals, tangents)


def count_runs(network: Network, sizes: Sizes, gates: Mapping[str, Array]) -> dict[str, int]:
    """Counts how often `walk` computes a copy of each layer, with what fills up its batches."""
    runs, passes = jax.device_get(_count_prefixes(network, sizes, gates))
    counts, width = {}, 1  # Before the first block, there is only one prefix.
    for layer in network.layers:
        own, runs = np.split(runs, [layer.count], axis=1)
        width = min(sizes.width, passes) if layer.is_residual else width
        counts[layer.name] = int(width * np.ceil(own / width).sum())
    return counts


@functools.partial(jax.jit, static_argnums=(0, 1))
def _count_prefixes(
    network: Network, sizes: Sizes, gates: Mapping[str, Array]
) -> tuple[Array, int]:
    _, groups = _sorted_groups(network, sizes, gates)
    return jax.vmap(by_level.count_prefixes)(groups), groups.shape[1]


def _sorted_groups(
    network: Network, sizes: Sizes, by_layer: Mapping[str, Array]
) -> tuple[Array, Array]:
    """Returns the order of the masks, and the sorted gates `[groups, passes, layers]`."""
    gates = jnp.concatenate([by_layer[layer.name] for layer in network.layers], axis=1)
    order = jnp.lexsort(jnp.packbits(gates != 0, axis=1).T[::-1])
    count = 1 if sizes.width == 1 else -(-len(gates) // sizes.slots)
    rows = jnp.arange(count * -(-len(gates) // count)).clip(max=len(gates) - 1)
    return order, gates[order[rows]].reshape(count, -1, gates.shape[1])

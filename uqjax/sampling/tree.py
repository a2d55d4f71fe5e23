"""Stochastic depth as a depth-first walk over the prefix tree of its masks.

Passes that agree on their first gates have the same activations up to there. Sorted by mask,
each pass shares its longest prefix with the one before it. So the walk remembers the inputs of
layers, and each pass resumes at the first gate that differs. Each distinct (prefix, kept block)
runs once, and memory is one activation per layer however many passes there are.
"""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.machine.stacking import take
from uqjax.models.activations import Activations, cast_floats
from uqjax.models.layer import Layer
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Variables


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def walk(
    network: Network, variables: Variables, x: Activations, gates: Mapping[str, Array]
) -> Array:
    """Runs `network` under T sets of gates, each layer's `[T, count]`, to outputs `[T, N, ...]`.

    Only gates may tell the passes apart. Passes share work as far as their gates are equal.
    """
    layers = network.layers
    order, starts = _sort_passes(jnp.concatenate([gates[layer.name] for layer in layers], 1))

    def run_pass(
        inputs: list[Activations], this: tuple[Array, ...]
    ) -> tuple[list[Activations], Array]:
        index, start, next_start = this
        for i, layer in enumerate(layers):
            offset = layer.start - layers[0].start
            first = jnp.maximum(start - offset, 0)
            own_gates = gates[layer.name][index]
            resume = functools.partial(
                _resume, layer, variables[layer.name], own_gates, first, next_start - offset
            )
            # Not a loop of zero turns: XLA would hoist a lone block out of that, and always run it.
            inputs[i : i + 2] = lax.cond(first < layer.count, resume, list, inputs[i : i + 2])
        return inputs, take(inputs[-1], 0)

    inputs = _first_inputs(network, variables, cast_floats(x, network.dtype))
    _, outputs = lax.scan(run_pass, inputs, (order, starts, jnp.roll(starts, -1)))
    return take(outputs, jnp.argsort(order))


@walk.defjvp
def _walk_jvp(
    network: Network, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """A loop with traced bounds has no reverse-mode gradient, so derivatives run every block."""

    def masked(variables: Variables, x: Activations, gates: Mapping[str, Array]) -> Array:
        return lax.map(lambda gates: network.apply(variables, x, gates=gates)[0], gates)

    return jax.jvp(masked, primals, tangents)


def count_runs(masks: np.ndarray) -> np.ndarray:
    """Counts how often `walk` runs each layer, given which ones each pass keeps, `[T, layers]`."""
    prefixes = (masks[kept, :layer] for layer, kept in enumerate(masks.T))
    return np.array([len({row.tobytes() for row in rows}) for rows in prefixes])


def _sort_passes(gates: Array) -> tuple[Array, Array]:
    """Sorts the gates `[T, layers]` by mask, and finds where each parts from the one before."""
    order = jnp.lexsort(jnp.packbits(gates != 0, axis=1).T[::-1])
    differs = gates[order[1:]] != gates[order[:-1]]
    starts = jnp.where(differs.any(axis=1), differs.argmax(axis=1), gates.shape[1])
    return order, jnp.pad(starts, (1, 0))


def _first_inputs(network: Network, variables: Variables, x: Activations) -> list[Activations]:
    """Makes the slots of each layer that `_resume` describes, and a last one for the output."""
    rooms, shape = [], x
    for layer in network.layers:
        rooms.append(_slots(layer.count, shape))
        if layer.count == 1:  # Repeated copies keep the shape.
            apply = functools.partial(layer.apply, mode=Mode(), gates=jnp.ones(1))
            shape, _ = jax.eval_shape(apply, variables[layer.name], shape)
    return [_put(rooms[0], 0, x), *rooms[1:], _slots(1, shape)]


def _slots(count: int, like: Activations) -> Activations:
    return jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape), leaf.dtype), like)


def _put(slots: Activations, index: Array | int, x: Activations) -> Activations:
    return jax.tree.map(lambda all_slots, leaf: all_slots.at[index].set(leaf), slots, x)


def _resume(
    layer: Layer,
    variables: Variables,
    gates: Array,
    first: Array,
    last_shared: Array,
    inputs: list[Activations],
) -> list[Activations]:
    """Runs `layer` from copy `first` on, given its own inputs and the next layer's.

    Of its own, slot 0 is the layer's input and slot c + 1 the output of a kept copy c. No later
    pass shares anything past the input of copy `last_shared`, so that is not stored.
    """
    own, following = inputs

    @jax.jit  # Traced once for both loops.
    def run(copy: Array, x: Activations) -> Activations:
        return layer.apply_copy(copy, take(variables, copy), x, Mode(), gates[copy])[0]

    def skip(x: Activations) -> Activations:
        return layer.skip_copy(take(variables, 0), x) if layer.is_residual else x

    kept = gates != 0
    if layer.count == 1:
        run_only, x = functools.partial(run, first), take(own, 0)
        y = lax.cond(kept[0], run_only, skip, x) if layer.is_residual else run_only(x)
        return [own, _put(following, 0, y)]

    def kept_before(copy: Array) -> Array:
        return (kept & (jnp.arange(layer.count) < copy)).sum()

    # Repeated blocks have identity shortcuts. Once one has run or been skipped, the input has
    # been through a ReLU and skipping another changes nothing, so only kept ones are visited.
    copies = jnp.flatnonzero(kept, size=layer.count)
    done = kept_before(first)
    x = take(own, jnp.where(done > 0, copies[done - 1] + 1, 0))

    def run_and_store(i: Array, state: tuple[Activations, ...]) -> tuple[Activations, ...]:
        y = run(copies[i], state[0])
        return y, _put(state[1], copies[i] + 1, y)

    # Two loops, because a GPU waits for the host at each branch inside one.
    stored = jnp.maximum(done, kept_before(jnp.minimum(last_shared, layer.count - 1)))
    x = jax.tree.map(functools.partial(jnp.where, kept[0]), x, skip(x))
    y, own = lax.fori_loop(done, stored, run_and_store, (x, own))
    y = lax.fori_loop(stored, kept.sum(), lambda i, y: run(copies[i], y), y)
    return [own, _put(following, 0, y)]

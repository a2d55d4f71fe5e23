"""Walks the prefix tree depth first, one pass at a time, which suits a CPU.

Sorted by mask, each pass shares its longest prefix with the one before it. So the walk remembers
the inputs of layers, and each pass resumes at the first gate that differs. Memory is one activation
per layer, however many passes there are.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from uqjax.machine.stacking import take
from uqjax.models.activations import Activations
from uqjax.models.layer import Layer
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Variables


def walk(network: Network, variables: Variables, x: Activations, gates: Array) -> Array:
    """Runs `network` under sorted gates `[T, layers]`, to outputs `[T, N, ...]`."""
    layers, differs = network.layers, gates[1:] != gates[:-1]
    starts = jnp.pad(jnp.where(differs.any(axis=1), differs.argmax(axis=1), gates.shape[1]), (1, 0))

    def run_pass(
        inputs: list[Activations], this: tuple[Array, ...]
    ) -> tuple[list[Activations], Array]:
        row, start, next_start = this
        for i, layer in enumerate(layers):
            offset = layer.start - layers[0].start
            first = jnp.maximum(start - offset, 0)
            own_gates = row[offset : offset + layer.count]
            resume = functools.partial(
                _resume, layer, variables[layer.name], own_gates, first, next_start - offset
            )
            # Not a loop of zero turns: XLA would hoist a lone block out of that, and always run it.
            inputs[i : i + 2] = lax.cond(first < layer.count, resume, list, inputs[i : i + 2])
        return inputs, take(inputs[-1], 0)

    inputs = _first_inputs(network, variables, x)
    return lax.scan(run_pass, inputs, (gates, starts, jnp.roll(starts, -1)))[1]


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

"""Walks the prefix tree one layer at a time, in batches that fill an accelerator.

Sorted by mask, passes with the same prefix are neighbours, and the first of them holds that
activation in its *slot*. At each block, the distinct prefixes that keep it are computed `width` at
a time. All shapes are static, and only the number of those batches depends on the masks.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uqjax.machine.stacking import length, swap_axes, take
from uqjax.models.activations import Activations
from uqjax.models.layer import Layer
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Variables


class _Level(NamedTuple):
    """What each sorted pass does at one layer. A pass that shares its result does nothing.

    Attributes:
        source: The slot that has its input.
        runs: Whether it computes the layer, into its own slot.
        skips: Whether it computes the shortcut alone.
    """

    source: Array
    gate: Array
    runs: Array
    skips: Array


def walk(network: Network, variables: Variables, x: Activations, gates: Array, width: int) -> Array:
    """Runs `network` under sorted gates `[T, layers]`, to outputs `[T, N, ...]`."""
    (levels, ends), slots = _plan(gates), take(x, (slice(None), None))
    for layer in network.layers:
        first = layer.start - network.layers[0].start
        own = take(levels, slice(first, first + layer.count))
        slots = _through(layer, variables[layer.name], own, slots, width)
    return swap_axes(_read(slots, ends))


def count_prefixes(gates: Array) -> Array:
    """Counts for each layer the distinct prefixes of sorted gates `[T, layers]` that keep it."""
    return _plan(gates)[0].runs.sum(axis=1)


def _plan(gates: Array) -> tuple[_Level, Array]:
    """Returns the levels `[layers, T]` of sorted gates `[T, layers]`, and each pass's last slot."""
    parted = jnp.cumsum(gates[1:] != gates[:-1], axis=1) > 0
    leads = jnp.pad(parted.T, ((0, 0), (1, 0)), constant_values=True)
    slot = lax.cummax(jnp.where(leads, jnp.arange(len(gates)), 0), axis=1)
    source, kept = jnp.pad(slot[:-1], ((1, 0), (0, 0))), gates.T != 0
    return _Level(source, gates.T, leads & kept, leads & ~kept), slot[-1]


def _through(
    layer: Layer, variables: Variables, levels: _Level, slots: Activations, width: int
) -> Activations:
    """Takes the slots `[N, T, ...]` through one layer. Until the first block, there is one slot."""
    examples, count = length(slots), levels.gate.shape[1]
    if not layer.is_residual and jax.tree.leaves(slots)[0].shape[1] == 1:
        y, _ = layer.apply(variables, take(slots, (slice(None), 0)), Mode(), jnp.ones(layer.count))
        return take(y, (slice(None), None))

    def run(copy: Array, x: Activations, gate: Array) -> Activations:
        gate = jnp.tile(gate, examples)
        return layer.apply_copy(copy, take(variables, copy), x, Mode(), gate)[0]

    def skip(x: Activations, gate: Array) -> Activations:
        return layer.skip_copy(take(variables, 0), x)

    width, first = min(width, count), take(levels, 0)
    before = jax.eval_shape(lambda: take(slots, (slice(None), 0)))
    after = jax.eval_shape(skip, before, None) if layer.is_residual else None
    if layer.count == 1 and after != before:  # Other shapes need new slots.
        after = jax.eval_shape(run, 0, before, jnp.ones(1)) if after is None else after
        new = jax.tree.map(lambda x: jnp.zeros((examples, count, *x.shape[1:]), x.dtype), after)
        new = _update(functools.partial(run, jnp.int32(0)), first, first.runs, width, new, slots)
        return _update(skip, first, first.skips, width, new, slots) if layer.is_residual else new

    def step(slots: Activations, scanned: tuple[Array, _Level]) -> tuple[Activations, None]:
        copy, level = scanned
        slots = _update(functools.partial(run, copy), level, level.runs, width, slots)
        if layer.is_residual:
            # Repeated blocks have identity shortcuts. After the first, the input has been
            # through any ReLU, and skipping changes nothing.
            slots = _update(skip, level, level.skips & (copy == 0), width, slots)
        return slots, None

    slots = jax.tree.map(lambda x: jnp.broadcast_to(x, (examples, count, *x.shape[2:])), slots)
    return lax.scan(step, slots, (jnp.arange(layer.count), levels))[0]


def _update(
    function: Callable[[Activations, Array], Activations],
    level: _Level,
    chosen: Array,
    width: int,
    slots: Activations,
    sources: Activations | None = None,
) -> Activations:
    """Computes the slots of the `chosen` passes from their `sources`, which by default are slots.

    It goes backwards, so that a slot is replaced only once its other readers are done.
    """
    count = len(chosen)
    rows = jnp.sort(jnp.where(chosen, jnp.arange(count), -1))[::-1]
    rows = jnp.pad(rows, (0, -count % width), constant_values=-1).reshape(-1, width)

    def batch(number: Array, slots: Activations) -> Activations:
        # A batch is filled up with its own first row, which is then written twice.
        own = jnp.where(rows[number] < 0, rows[number, 0], rows[number])
        x = _read(slots if sources is None else sources, level.source[own])
        # The examples stay the leading axis, so that a sharded batch stays where it is.
        y = function(jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), x), level.gate[own])
        return jax.tree.map(functools.partial(_written, own), slots, y)

    return lax.fori_loop(0, -(-chosen.sum() // width), batch, slots)


def _read(slots: Activations, rows: Array) -> Activations:
    return jax.tree.map(lambda x: jnp.take(x, rows, axis=1, mode="clip"), slots)


def _written(rows: Array, slots: Array, y: Array) -> Array:
    y = y.reshape(len(slots), len(rows), *y.shape[1:])
    return slots.at[:, rows].set(y, mode="promise_in_bounds")

"""A Flax module at a known place in a network, repeated with stacked variables."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.machine.stacking import stack, take
from uqjax.models.activations import Activations
from uqjax.models.kept_rows import GROUP, BalancedNoise, are_gathered, on_kept_rows
from uqjax.models.modules import CONV_OUTPUT, Block, Conv, Mode
from uqjax.models.noise import Variables

# Each kind of noise draws from its own stream of a layer's key.
_GATE, _ACTIVATIONS, _VARIABLES = range(3)


@dataclasses.dataclass(frozen=True)
class Layer:
    """`count` copies of `module` in a row.

    Their variables are stacked on a leading axis and scanned, so compile time does not grow
    with `count`. Keys and depths come from a copy's position in the whole network, so a
    trunk and a head draw the same noise apart as together.

    Attributes:
        name: The key of the layer's variables.
        start: The position of the first copy.
        last_hidden: The position of the last layer before the network's output.
        wrapper: A method whose `wrap_layer` runs in place of each dense or convolutional layer.
    """

    name: str
    module: Any
    count: int = 1
    start: int = 0
    last_hidden: int = 1
    wrapper: Any = None

    @property
    def is_residual(self) -> bool:
        """Whether the module has a branch to drop. It then takes a gate, and has `skip`."""
        return hasattr(self.module, "skip")

    @property
    def depths(self) -> Array:
        return (self.start + jnp.arange(self.count, dtype=jnp.float32)) / self.last_hidden

    def init(self, key: Array, x: Activations) -> Variables:
        def init_copy(copy: Array) -> Variables:
            own = self.module.init(jax.random.fold_in(key, self.start + copy), x, Mode())
            return {"params": {}} | dict(own)  # A layer that only pools has none.

        with self._wrapping():
            return jax.vmap(init_copy)(jnp.arange(self.count))

    def gates(self, mode: Mode, batch_size: int) -> Array:
        """Draws the factors on the branches: `[count]`, or `[count, batch_size]` per example."""
        if not mode.noise.is_random:
            return jnp.ones(self.count)
        return jax.vmap(
            lambda copy, depth: mode.noise.gate(self._key(mode, copy, _GATE), depth, batch_size)
        )(jnp.arange(self.count), self.depths)

    def apply(
        self, variables: Variables, x: Activations, mode: Mode, gates: Array
    ) -> tuple[Activations, Variables]:
        """Runs every copy, and returns the variables with any new BatchNorm statistics."""
        unroll = self.count <= mode.unroll
        scanned, updates = (jnp.arange(self.count), variables, gates), []
        for size, copies in self._segments(variables, mode, is_loop=not unroll):
            step: Callable[..., Any] = functools.partial(self._step, mode, size)
            if unroll:
                step = jax.jit(step)  # Traced once for all copies.
            elif mode.cpu_gradient:
                # On CPU, redoing BatchNorm and ReLU is cheaper than storing their outputs.
                policy = jax.checkpoint_policies.save_only_these_names(CONV_OUTPUT)
                step = jax.checkpoint(step, policy=policy, prevent_cse=False)
            # A lone layer may change the shape, which a scan cannot.
            scan = _unrolled if unroll or self.count == 1 else lax.scan
            x, own = scan(step, x, take(scanned, copies))
            updates.append(own)
        return x, variables | jax.tree.map(lambda *parts: jnp.concatenate(parts), *updates)

    def _segments(
        self, variables: Variables, mode: Mode, *, is_loop: bool
    ) -> Iterator[tuple[int, slice]]:
        """Yields slices of the copies, each with the rows a group computes; see `kept_rows`."""
        # The shortcut of a lone block may have a BatchNorm, which needs the whole batch.
        has_norm = set(variables.get("batch_stats", ()))
        if isinstance(self.module, Block):
            has_norm.discard("branch")
        can_skip = self.is_residual and (self.count > 1 or not has_norm)
        sizes, start = [GROUP] * self.count, 0
        if can_skip and isinstance(mode.noise, BalancedNoise):
            depths = (self.start + np.arange(self.count)) / self.last_hidden
            sizes = mode.noise.sizes(depths, is_loop=is_loop)
        for size, run in itertools.groupby(sizes):
            stop = start + len(list(run))
            yield size, slice(start, stop)
            start = stop

    def _step(
        self, mode: Mode, size: int, x: Activations, scanned: tuple[Array, Variables, Array]
    ) -> tuple[Activations, Variables]:
        copy, variables, gate = scanned

        def block(x: Activations, gate: Array) -> tuple[Activations, Variables]:
            return self.apply_copy(copy, variables, x, mode, gate)

        if size < GROUP and isinstance(mode.noise, BalancedNoise):
            if mode.noise.gathers:
                return on_kept_rows(block, x, self.skip_copy(variables, x), gate, size)
            mode = dataclasses.replace(mode, counted=are_gathered(gate, size))
        return block(x, gate)

    def apply_copy(
        self, copy: Array, variables: Variables, x: Activations, mode: Mode, gate: Array
    ) -> tuple[Activations, Variables]:
        """Runs one copy on its own variables, and returns the collections that changed."""
        rngs = {}
        if mode.noise.is_random:
            rngs["noise"] = self._key(mode, copy, _ACTIVATIONS)
            variables = mode.noise.on_network(jnp.asarray(mode.index), variables)
            variables = mode.noise.on_variables(self._key(mode, copy, _VARIABLES), variables)
            mode = dataclasses.replace(mode, depth=self.depths[copy])
        arguments = (x, mode, gate) if self.is_residual else (x, mode)
        mutable = ["batch_stats"] if mode.batch_stats else []
        with self._wrapping():
            x, updates = self.module.apply(variables, *arguments, rngs=rngs, mutable=mutable)
        return x, dict(updates)

    def skip_copy(self, variables: Variables, x: Activations) -> Activations:
        """Runs one residual copy as at gate 0, without the cost of its branch."""
        with self._wrapping():
            return self.module.apply(variables, x, Mode(), method="skip")

    def _wrapping(self) -> contextlib.AbstractContextManager[None]:
        def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            has_kernel = isinstance(context.module, Conv | nn.Conv | nn.Dense)
            if not has_kernel or context.method_name != "__call__":
                return call(*args, **kwargs)
            x, *rest = args or (kwargs.pop("inputs"),)
            return self.wrapper.wrap_layer(context.module, x, lambda x: call(x, *rest, **kwargs))

        return nn.intercept_methods(intercept) if self.wrapper else contextlib.nullcontext()

    def _key(self, mode: Mode, copy: Array, stream: int) -> Array:
        if mode.key is None:
            raise TypeError("Random noise needs a key.")
        return jax.random.fold_in(jax.random.fold_in(mode.key, self.start + copy), stream)


def _unrolled(step: Callable[..., Any], x: Activations, scanned: Any) -> tuple[Activations, Any]:
    """Does what `lax.scan` does as a Python loop, which stacks nothing for the gradient."""
    leaves, structure = jax.tree.flatten(scanned)
    outputs = []
    for own in zip(*map(jnp.unstack, leaves), strict=True):
        x, output = step(x, jax.tree.unflatten(structure, own))
        outputs.append(output)
    return x, stack(outputs)

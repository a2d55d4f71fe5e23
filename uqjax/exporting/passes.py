"""The samples of `uqjax.sample` for one key, as a function of a batch of any size.

The samplers take a fixed batch and draw their noise as they run. Here the noise is drawn first,
and the members and blocks are unrolled, so that each weight is a constant of the program.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.exporting.frozen_noise import freeze
from uqjax.machine.stacking import length, swap_axes, take
from uqjax.models.layer import Layer
from uqjax.models.modules import Mode
from uqjax.models.network import Network, pooled
from uqjax.models.noise import Noise, Variables
from uqjax.sampling.samplers import PassNoise, draw_passes

Function = Callable[[Array], Array]
# From this many values on, the prefixes of one input are a large enough batch by themselves.
_LARGE_INPUT = 512


class _Block(NamedTuple):
    """One copy of a layer, with its variables."""

    layer: Layer
    copy: int
    variables: Variables
    takes_any_batch: bool

    def run(self, x: Array, gate: Any = 1.0, mode: Mode = Mode()) -> Array:
        copy: Any = self.copy
        return self._map(lambda x: self.layer.apply_copy(copy, self.variables, x, mode, gate)[0], x)

    def skip(self, x: Array) -> Array:
        return self._map(functools.partial(self.layer.skip_copy, self.variables), x)

    def gate_in(self, gates: Any) -> Any:
        return gates[self.layer.name][..., self.copy]

    def _map(self, function: Function, x: Array) -> Array:
        if self.takes_any_batch:
            return function(x)
        # A user's module may call `len(x)`, which a batch of a free size does not have.
        return jax.vmap(lambda one: take(function(take(one, None)), 0))(x)


def fixed_sampler(
    ensemble: Members, batch: jax.ShapeDtypeStruct, sampling: Sampling, *, with_features: bool
) -> Callable[[Array], tuple[Array, Array | None]]:
    """Returns a function from raw inputs like `batch` to the distinct samples `[S, N, outputs]`.

    They are ordered by view and then member, which changes no average. With `with_features`, the
    function also returns the features that `sample_checked` gives, and otherwise None.
    """
    views, draws = sampling.scheme.views, draw_passes(ensemble, sampling)
    draws = draws._replace(gates=jax.device_get(draws.gates))
    # Sliced on the host, the weights take no compilation and lose any sharding.
    trunk, heads = jax.device_get((ensemble.trunk, ensemble.heads))
    takes_any_batch = ensemble.spec.architecture.traits.takes_symbolic_batch

    def blocks_of(network: Network, variables: Variables) -> list[_Block]:
        return [
            _Block(layer, copy, jax.device_put(take(variables[layer.name], copy)), takes_any_batch)
            for layer in network.layers
            for copy in range(layer.count)
        ]

    def features(x: Array) -> Array:
        x = _run_all(blocks_of(ensemble.trunk_network, trunk), ensemble.scaling(x))
        return pooled(x) if ensemble.trunk_network.pools else x

    shape = jax.eval_shape(features, batch)
    members = [blocks_of(ensemble.head_network, take(heads, m)) for m in range(length(heads))]
    by_view = [
        [
            _head(blocks, sampling.scheme.noise, shape, take(draws, np.s_[view::views, member]))
            for member, blocks in enumerate(members)
        ]
        for view in range(views)
    ]

    # The features come from the first member, whose last block stops before the output.
    bare = ensemble.weights.replace(_gives_features=with_features).head_network.layers[-1]
    first = [*members[0][:-1], members[0][-1]._replace(layer=bare)]

    def sample(x: Array) -> tuple[Array, Array | None]:
        seen = [features(ensemble.spec.kind.view(x, view)) for view in range(views)]
        samples = jnp.concatenate(
            [
                ensemble.view_back(f(seen[view]), view)
                for view in range(views)
                for f in by_view[view]
            ]
        )
        return samples, jnp.stack([_run_all(first, x) for x in seen]) if with_features else None

    return sample


def _head(
    blocks: list[_Block], noise: Noise, features: jax.ShapeDtypeStruct, draws: PassNoise
) -> Function:
    """Returns a function from the trunk's features to the passes `[P, N, outputs]` of one head."""
    if not noise.is_random:
        return lambda x: _run_all(blocks, x)[None]
    # The tree has a branch for each value of a gate, so gates of over two values take the loop.
    has_masks = all(len({*block.gate_in(draws.gates).tolist()}) <= 2 for block in blocks)
    if noise.touches == {"gate"} and has_masks and not noise.output_only:
        is_large = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(features)) >= _LARGE_INPUT
        return functools.partial(_with_dropped_blocks, blocks, draws.gates, is_large)
    split = len(blocks) - 1 if noise.output_only else 0
    shared = functools.partial(_run_all, blocks[:split])

    def one_pass(x: Array, own: PassNoise) -> Array:
        mode = Mode(noise=noise, key=own.keys, index=own.networks)
        for block in blocks[split:]:
            x = block.run(x, block.gate_in(own.gates) if "gate" in noise.touches else 1.0, mode)
        return x

    rest, rows = freeze(one_pass, jax.eval_shape(shared, features), draws)
    return lambda x: _each_pass(rest, shared(x), rows, length(draws))


def _with_dropped_blocks(blocks: list[_Block], gates: Any, is_large: bool, x: Array) -> Array:
    """Runs the passes of stochastic depth. Large inputs go one by one, which bounds the memory."""
    if not is_large:
        return swap_axes(_prefix_tree(blocks, gates, x))
    return swap_axes(lax.map(lambda one: _prefix_tree(blocks, gates, take(one, None))[0], x))


def _prefix_tree(blocks: list[_Block], gates: Any, x: Array) -> Array:
    """Returns the passes `[N, P, ...]`. At each block, the distinct prefixes are one batch."""
    examples, prefixes = jax.tree.leaves(x)[0].shape[0], take(x, np.s_[:, None])
    prefix_of_pass = np.zeros(length(gates), int)

    def through(function: Function, parents: np.ndarray) -> Array:
        y = function(jax.tree.map(lambda a: _rows(a, parents), prefixes))
        return jax.tree.map(lambda a: a.reshape(examples, len(parents), *a.shape[1:]), y)

    for block in blocks:
        pairs = np.c_[block.gate_in(gates), prefix_of_pass]
        pairs, prefix_of_pass = np.unique(pairs, axis=0, return_inverse=True)
        parts = [
            through(
                functools.partial(block.run, gate=gate) if gate else block.skip,
                pairs[pairs[:, 0] == gate, 1].astype(int),
            )
            for gate in np.unique(pairs[:, 0]).tolist()
        ]
        prefixes = jax.tree.map(lambda *own: jnp.concatenate(own, axis=1), *parts)
    return prefixes[:, prefix_of_pass]


def _rows(prefixes: Array, some: np.ndarray) -> Array:
    if some.tolist() != list(range(prefixes.shape[1])):
        prefixes = prefixes[:, some]
    return prefixes.reshape(-1, *prefixes.shape[2:])


def _each_pass(function: Callable[[Array, Any], Array], x: Array, rows: Any, count: int) -> Array:
    return lax.scan(lambda _, row: (None, function(x, row)), None, rows, length=count)[1]


def _run_all(blocks: list[_Block], x: Array) -> Array:
    for block in blocks:
        x = block.run(x)
    return x

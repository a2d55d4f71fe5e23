"""The layer-drop masks of all passes, drawn independently or stratified.

Stratified masks come from a Sobol' sequence with one dimension for each block, under a random
digital shift. The shift makes every point uniform, so each mask alone has the distribution of an
independent one and the mean over passes is unbiased. Together they cover the masks more evenly,
and so does every prefix of them, which a Latin hypercube's would not.

Enumerating the likely masks with their exact weights would give samples of unequal weight, and
whatever reads the samples takes their plain mean.
"""

import functools
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import BranchNoise, Noise
from uqjax.sampling.sobol import BITS, sobol_points

Gates = dict[str, Array]


def draw_gates(network: Network, noise: Noise, keys: Array, views: int) -> Gates:
    """Draws each layer's gates `[P, M, count]`, from the keys `[P, M]` of P passes of M members."""
    if is_stratified(noise) and "gate" in noise.touches:
        # Each view has its own sequence. Every second point of one would leave a block never
        # dropped in one of two views.
        stratified = functools.partial(_stratified, network, noise, passes=len(keys) // views)
        by_view = jax.vmap(jax.vmap(stratified, out_axes=1), out_axes=1)(keys[:views])
        return jax.tree.map(lambda gates: gates.reshape(*keys.shape, -1), by_view)

    def independent(key: Array) -> Gates:
        return jax.tree.map(jnp.ravel, network.gates(Mode(noise=noise, key=key), batch_size=1))

    return jax.vmap(jax.vmap(independent))(keys)


def is_stratified(noise: Noise) -> TypeGuard[BranchNoise]:
    """Whether the passes are drawn together. That stands in for one `gate` hook, and no other."""
    return type(noise).gate is BranchNoise.gate and getattr(noise, "stratified", False)


def _stratified(network: Network, noise: BranchNoise, key: Array, passes: int) -> Gates:
    blocks = network.num_blocks
    # The first dimensions are the most even, so they go to the blocks that drop the most.
    shares = noise.shares[-blocks:] if noise.shares else range(blocks)
    dimensions = np.argsort(np.argsort(np.negative(shares), kind="stable"))
    digits = sobol_points(passes, blocks)[:, dimensions]
    shift = jax.random.bits(key, (blocks,), jnp.uint32) >> (32 - BITS)
    uniform = (digits ^ shift).astype(jnp.float32) / 2**BITS

    gates = {layer.name: jnp.ones((passes, layer.count)) for layer in network.layers}
    for layer in network.layers:
        if layer.is_residual:
            own, uniform = jnp.split(uniform, [layer.count], axis=1)
            keep_prob = noise.keep_prob(layer.depths)
            gates[layer.name] = (own < keep_prob) / keep_prob
    return gates

"""Ways to run P passes of M heads on the same features. They agree to rounding.

Each takes `PassNoise` and returns outputs `[P, M, N, ...]`.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.errors import InputError
from uqjax.machine import devices
from uqjax.machine.stacking import length, map_chunks, take
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Noise, Variables
from uqjax.sampling import tree
from uqjax.sampling.masks import Gates, draw_gates

SamplerName = Literal["vmap", "loop", "tree"]

_OUTPUTS_AT_ONCE, _WIDEST_TREE = 64, 16
_CHUNKS_IN_SLOTS = 128


class PassNoise(NamedTuple):
    """The layer-drop gates, the keys of other noise, and the number of any fixed network.

    Each leaf is `[P, M, ...]`.
    """

    keys: Array
    gates: Gates
    networks: Array


def draw_passes(ensemble: Members, sampling: Sampling) -> PassNoise:
    """Draws the noise of the distinct samples."""
    noise, numbers = sampling.scheme.noise, jnp.arange(sampling.scheme.num_distinct)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(sampling.key, numbers)
    keys = keys.reshape(-1, ensemble.num_members)
    # Each fixed network sees every view, and each view gets both halves of an antithetic pair.
    passes, views = jnp.arange(len(keys)), sampling.scheme.views
    networks = passes // views % getattr(noise, "num_networks", 1)
    if getattr(noise, "antithetic", False):
        keys = keys[passes - networks * views]
    sequences = 1 if sampling.scheme.views_share_masks else views
    gates = draw_gates(ensemble.head_network, noise, keys, sequences)
    return PassNoise(keys, gates, jnp.broadcast_to(networks[:, None], keys.shape))


def vectorised(
    ensemble: Members, noise: Noise, features: Array, draws: PassNoise, chunk_size: int
) -> Array:
    """Runs `chunk_size` samples at a time under `vmap`. Masked blocks are still computed."""

    def of_example(x: Array, draws: PassNoise) -> Array:
        all_heads = jax.vmap(_one_pass(ensemble.head_network, noise, take(x, None)))
        return jax.vmap(lambda draws: all_heads(ensemble.heads, draws))(draws)[:, :, 0]

    # With the examples outermost, a convolution's merged batch keeps their sharding.
    passes = functools.partial(jax.vmap(of_example, (0, None), 2), features)
    return map_chunks(passes, draws, max(1, chunk_size // ensemble.num_members))


def looped(
    ensemble: Members, noise: Noise, features: Array, draws: PassNoise, chunk_size: int
) -> Array:
    """Runs one sample at a time. On CPU, `vmap` over kernels is a slow grouped convolution."""
    one_pass = _one_pass(ensemble.head_network, noise, features)
    return _each_head(ensemble, draws, lambda head, own: lax.map(lambda d: one_pass(head, d), own))


def prefix_tree(
    ensemble: Members, noise: Noise, features: Array, draws: PassNoise, chunk_size: int
) -> Array:
    """Runs each distinct prefix of a head's layer-drop masks once, `chunk_size` at a time."""
    if not drops_only_blocks(noise):  # Any other noise leaves the passes nothing to share.
        return looped(ensemble, noise, features, draws, chunk_size)
    sizes = tree_sizes(ensemble, length(features), chunk_size)
    walk = functools.partial(tree.walk, ensemble.head_network, sizes)
    return _each_head(ensemble, draws, lambda head, own: walk(head, features, own.gates))


def output_layer(
    ensemble: Members, noise: Noise, features: Array, draws: PassNoise, chunk_size: int
) -> Array:
    """Runs each head once up to its last layer, and then that layer for every pass."""
    hidden, output = ensemble.head_network.split(0)

    def passes(head: Variables, own: PassNoise) -> Array:
        one_pass = _one_pass(output, noise, hidden.apply(head, features)[0])
        # Under vmap, what a chunk's passes have in common within the layer is computed once too.
        return map_chunks(jax.vmap(lambda d: one_pass(head, d)), own, _OUTPUTS_AT_ONCE)

    return _each_head(ensemble, draws, passes)


SAMPLERS = {"vmap": vectorised, "loop": looped, "tree": prefix_tree}


def choose_sampler(
    ensemble: Members, noise: Noise, name: SamplerName | None, examples: int
) -> SamplerName:
    """Returns `name` if it is given, or the fastest for this many `examples` at a time."""
    drops_blocks = drops_only_blocks(noise)
    if name is None:
        if devices.platform() == "cpu":
            return "tree" if drops_blocks else "loop"
        # A few examples need so many passes in one batch that the tree would save no work.
        is_narrow = choose_chunk_size(ensemble, "tree", examples) <= _WIDEST_TREE
        return "tree" if drops_blocks and is_narrow else "vmap"
    if name not in SAMPLERS:
        raise InputError(f"sampler must be one of {', '.join(SAMPLERS)}, not {name!r}.")
    return name


def choose_chunk_size(ensemble: Members, sampler: SamplerName, examples: int) -> int:
    """Returns how many samples to run at once. Fewer examples need more to fill a device."""
    share = devices.share_of_chunk(examples, ensemble.scaling.work_shape)
    if sampler == "tree":  # A CPU loses more on a batch that is not full than it gains.
        return 1 if devices.platform() == "cpu" else min(max(int(2 / share), 1), 64)
    return min(max(int(10 / share), 1), 64) if devices.platform() == "gpu" else 16


def tree_sizes(ensemble: Members, examples: int, chunk_size: int | None = None) -> tree.Sizes:
    """Returns the sizes that suit the device. Very large inputs get fewer slots."""
    share = devices.share_of_chunk(examples, ensemble.scaling.work_shape)
    slots = min(max(int(_CHUNKS_IN_SLOTS / share), 4), tree.Sizes().slots)
    return tree.Sizes(chunk_size or choose_chunk_size(ensemble, "tree", examples), slots)


def drops_only_blocks(noise: Noise) -> bool:
    """Whether layer-drop gates are the only noise, which is when the prefix tree applies."""
    return noise.touches == {"gate"}


def _one_pass(network: Network, noise: Noise, x: Array) -> Callable[[Variables, PassNoise], Array]:
    def run(head: Variables, own: PassNoise) -> Array:
        mode = Mode(noise=noise, key=own.keys, index=own.networks)
        return network.apply(head, x, mode, own.gates)[0]

    return run


def _each_head(
    ensemble: Members, draws: PassNoise, passes: Callable[[Variables, PassNoise], Array]
) -> Array:
    by_member = jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), draws)
    return lax.map(lambda member: passes(*member), (ensemble.heads, by_member)).swapaxes(0, 1)

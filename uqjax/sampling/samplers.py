"""Ways to run P passes of M heads on the same features. They agree to rounding.

Each takes `PassNoise` and returns outputs `[P, M, N, ...]`.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.errors import InputError
from uqjax.machine import devices, fast_paths
from uqjax.machine.stacking import map_chunks
from uqjax.models.modules import Mode
from uqjax.models.network import Network
from uqjax.models.noise import Noise, Variables
from uqjax.sampling import tree
from uqjax.sampling.masks import Gates, draw_gates

SamplerName = Literal["vmap", "loop", "tree"]

_OUTPUTS_AT_ONCE = 64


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
    gates = draw_gates(ensemble.head_network, noise, keys)
    return PassNoise(keys, gates, jnp.broadcast_to(networks[:, None], keys.shape))


def vectorised(
    ensemble: Members, noise: Noise, features: Array, draws: PassNoise, chunk_size: int
) -> Array:
    """Runs `chunk_size` samples at a time under `vmap`. Masked blocks are still computed."""
    all_heads = jax.vmap(_one_pass(ensemble.head_network, noise, features))
    passes = jax.vmap(lambda draws: all_heads(ensemble.heads, draws))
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
    """Runs each distinct prefix of a head's layer-drop masks once."""
    if not drops_only_blocks(noise):  # Any other noise leaves the passes nothing to share.
        return looped(ensemble, noise, features, draws, chunk_size)
    network = ensemble.head_network
    return _each_head(
        ensemble, draws, lambda head, own: tree.walk(network, head, features, own.gates)
    )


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
        # The tree runs one pass at a time, so only a large batch keeps a GPU busy.
        busy = devices.share_of_chunk(examples, ensemble.scaling.work_shape) >= 0.5
        return "tree" if drops_blocks and busy and fast_paths.is_on("tree") else "vmap"
    if name not in SAMPLERS:
        raise InputError(f"sampler must be one of {', '.join(SAMPLERS)}, not {name!r}.")
    return name


def choose_chunk_size(ensemble: Members, examples: int) -> int:
    """Returns how many samples to run at once. On GPU, fewer examples need more to fill it."""
    if devices.platform() != "gpu":
        return 16
    return min(max(int(10 / devices.share_of_chunk(examples, ensemble.scaling.work_shape)), 1), 64)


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

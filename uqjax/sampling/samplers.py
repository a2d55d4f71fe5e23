"""Three ways to run P passes of M heads on the same features. They agree to rounding.

Each takes keys `[P, M]` and returns outputs `[P, M, N, ...]`.
"""

from collections.abc import Callable
from typing import Literal

import jax
from jax import Array, lax

from uqjax import devices
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.models.modules import Mode
from uqjax.models.noise import BranchNoise, Variables
from uqjax.sampling import tree
from uqjax.stacking import map_chunks

SamplerName = Literal["vmap", "loop", "tree"]


def vectorised(ensemble: Ensemble, features: Array, keys: Array, chunk_size: int) -> Array:
    """`vmap` over heads and passes, `chunk_size` samples at a time. Masked blocks still run."""
    all_heads = jax.vmap(_one_pass(ensemble, features))
    passes = jax.vmap(lambda keys: all_heads(ensemble.heads, keys))
    return map_chunks(passes, keys, max(1, chunk_size // ensemble.num_members))


def looped(ensemble: Ensemble, features: Array, keys: Array, chunk_size: int) -> Array:
    """One sample at a time. On CPU, `vmap` over kernels becomes a slow grouped convolution."""
    one_pass = _one_pass(ensemble, features)
    return _each_head(ensemble, keys, lambda head, keys: lax.map(lambda k: one_pass(head, k), keys))


def prefix_tree(ensemble: Ensemble, features: Array, keys: Array, chunk_size: int) -> Array:
    """Each distinct prefix of a head's layer-drop masks once."""
    network = ensemble.head_network
    draw = jax.vmap(lambda key: network.gates(Mode(noise=ensemble.noise, key=key), len(features)))
    return _each_head(
        ensemble, keys, lambda head, keys: tree.walk(network, head, features, draw(keys))
    )


SAMPLERS = {"vmap": vectorised, "loop": looped, "tree": prefix_tree}


def choose_sampler(ensemble: Ensemble, name: SamplerName | None, examples: int) -> SamplerName:
    """`name` if it can work, or the fastest for this many `examples` at a time."""
    drops_blocks = isinstance(ensemble.noise, BranchNoise) and ensemble.noise.is_random
    if name is None:
        if devices.platform() == "cpu":
            return "tree" if drops_blocks else "loop"
        # The tree runs one pass at a time, so only a large batch keeps a GPU busy.
        busy = devices.share_of_chunk(examples, ensemble.scaling.shape) >= 0.5
        return "tree" if drops_blocks and busy and devices.platform() == "gpu" else "vmap"
    if name not in SAMPLERS:
        raise InputError(f"sampler must be one of {', '.join(SAMPLERS)}, not {name!r}.")
    if name == "tree" and ensemble.noise.is_random and not drops_blocks:
        raise InputError("The tree sampler is for stochastic depth alone. Use vmap or loop.")
    return name


def choose_chunk_size(ensemble: Ensemble, examples: int) -> int:
    """On GPU, the fewer the examples, the more samples it takes to fill the device."""
    if devices.platform() != "gpu":
        return 16
    return min(max(int(10 / devices.share_of_chunk(examples, ensemble.scaling.shape)), 1), 64)


def _one_pass(ensemble: Ensemble, features: Array) -> Callable[[Variables, Array], Array]:
    network, noise = ensemble.head_network, ensemble.noise
    return lambda head, key: network.apply(head, features, Mode(noise=noise, key=key))[0]


def _each_head(
    ensemble: Ensemble, keys: Array, passes: Callable[[Variables, Array], Array]
) -> Array:
    return lax.map(lambda member: passes(*member), (ensemble.heads, keys.T)).swapaxes(0, 1)

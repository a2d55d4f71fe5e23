"""`uqjax.monte_carlo`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from uqjax.core.sampling import DEFAULT_NUM_SAMPLES, as_key
from uqjax.machine.stacking import map_chunks
from uqjax.options import check_range


def monte_carlo(
    function: Callable[..., Any],
    *arguments: Any,
    key: Array,
    num_samples: int = DEFAULT_NUM_SAMPLES,
    chunk_size: int = 16,
) -> Any:
    """Stacks `function(fold_in(key, s), *arguments)` for each sample s, in one jitted program.

    Args:
        function: Any pure function of a key. It is compiled once, so define it once.
        *arguments: Arrays or pytrees, such as weights or an NNX module, and the inputs.
        key: The PRNG key. Asking for more samples leaves the first ones as they were.
        num_samples: The length of the new leading axis.
        chunk_size: The most samples to compute at once under `vmap`. It bounds memory.

    >>> noisy = lambda key, x: x + jax.random.normal(key)
    >>> samples = monte_carlo(noisy, jnp.array([0.0, 5.0]), key=jax.random.key(0), num_samples=400)
    >>> abs(samples.mean(axis=0).round()).tolist()
    [0.0, 5.0]
    """
    check_range("num_samples", num_samples, 1, whole=True)
    check_range("chunk_size", chunk_size, 1, whole=True)
    return _monte_carlo(function, num_samples, chunk_size, as_key(key), arguments)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _monte_carlo(
    function: Callable[..., Any], num_samples: int, chunk_size: int, key: Array, arguments: Any
) -> Any:
    def one(index: Array) -> Any:
        # A copy for each trace: NNX refuses changes to a module from an outer one.
        return function(jax.random.fold_in(key, index), *jax.tree.map(lambda x: x, arguments))

    return map_chunks(jax.vmap(one), jnp.arange(num_samples), chunk_size)

"""Averages of the first few samples, for any number of `counts` in one program."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def running_means(values: Array, counts: Array) -> Array:
    """Averages the first `counts[k]` of the samples: `[S, ...]` to `[K, ...]`."""
    is_among = jnp.arange(len(values)) < counts[:, None]
    sums = jnp.tensordot(
        is_among.astype(jnp.float32), values.astype(jnp.float32), 1, precision="highest"
    )
    return sums / counts.reshape(-1, *[1] * (values.ndim - 1)).astype(jnp.float32)


def running_mixture_nll(nlls: Array, counts: Array) -> Array:
    """Turns each sample's NLLs `[S, N]` into those `[K, N]` of the first samples' mixtures.

    It works on logs, because a likelihood can underflow.
    """

    def of_first(count: Array) -> Array:
        is_among = jnp.arange(len(nlls))[:, None] < count
        return jnp.log(count) - jax.nn.logsumexp(jnp.where(is_among, -nlls, -jnp.inf), axis=0)

    return lax.map(of_first, counts.astype(jnp.float32))

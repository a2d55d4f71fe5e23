"""Figures of the first `counts[k]` samples. One program gives the whole curve over the counts."""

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


def running_mutual_information(
    samples: Array, entropy: Array, expected_entropy: Array, counts: Array
) -> Array:
    """Returns the difference of two running entropies `[K, N]`, and 0 where the samples agree."""
    # Rounding noise must not rank the examples on which all samples agree.
    differ = running_means((samples != samples[:1]).any(axis=-1), counts) > 0
    return jnp.where(differ, jnp.maximum(entropy - expected_entropy, 0), 0)


def running_mixture_nll(nlls: Array, counts: Array) -> Array:
    """Turns each sample's NLLs `[S, N]` into those `[K, N]` of the first samples' mixtures.

    It works on logs, because a likelihood can underflow.
    """

    def of_first(count: Array) -> Array:
        is_among = jnp.arange(len(nlls))[:, None] < count
        return jnp.log(count) - jax.nn.logsumexp(jnp.where(is_among, -nlls, -jnp.inf), axis=0)

    return lax.map(of_first, counts.astype(jnp.float32))

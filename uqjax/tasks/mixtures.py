"""Means and entropies of log-probabilities. Unlike `uqjax.metrics`, they can go into ONNX."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def log_mean(log_probs: Array) -> Array:
    """Averages probabilities over the samples. A class may be impossible in all."""
    top = jax.lax.stop_gradient(jnp.maximum(log_probs.max(axis=0), jnp.finfo(np.float32).min))
    return top + jnp.log(jnp.exp(log_probs - top).mean(axis=0))


def entropy(log_probs: Array) -> Array:
    finite = jnp.maximum(log_probs, jnp.finfo(np.float32).min)
    return -(jnp.exp(log_probs) * finite).sum(axis=-1)


def differ(samples: Array) -> Array:
    """Returns 1 where the samples differ, and else 0, so that rounding noise ranks nothing."""
    return (samples.max(axis=0) - samples.min(axis=0) > 0).astype(samples.dtype).max(axis=-1)


def divergence(log_probs: Array) -> Array:
    """Computes the KL divergence from the first sample to each."""
    return (jnp.exp(log_probs[0]) * (log_probs[0] - log_probs)).sum(axis=-1)

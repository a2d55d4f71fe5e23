"""How much a trained network suffers when one residual block is dropped."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.core.spec import Spec
from uqjax.machine import devices
from uqjax.machine.stacking import map_chunks
from uqjax.metrics import Gaussian
from uqjax.models.noise import Variables
from uqjax.sampling import tree


def block_damage(spec: Spec, member: Variables, inputs: np.ndarray) -> np.ndarray:
    """Returns the damage of each residual block of the head, and needs no labels.

    It is the KL divergence in nats from the whole network's prediction to the one without that
    block, averaged over the raw `inputs`.
    """
    measure = jax.jit(
        functools.partial(_divergences, spec), compiler_options=devices.compiler_options()
    )
    return np.asarray(measure(member, inputs), float).mean(axis=0)


def _divergences(spec: Spec, member: Variables, inputs: Array) -> Array:
    head, blocks = spec.head, spec.head.num_blocks
    masks, gates = 1 - jnp.eye(blocks + 1, blocks, k=-1), {}  # The first pass drops nothing.
    for layer in head.layers:
        gates[layer.name] = jnp.ones((blocks + 1, layer.count))
        if layer.is_residual:
            gates[layer.name], masks = jnp.split(masks, [layer.count], axis=1)

    def of_chunk(x: Array) -> Array:
        features, _ = spec.trunk.apply(member, spec.scaling(x))
        samples = spec.task.decode(tree.walk(head, head.select(member), features, gates))
        return _from_first(samples)[1:].T

    return map_chunks(of_chunk, inputs, devices.examples_per_chunk(spec.scaling.shape))


def _from_first(samples: Any) -> Array:
    """Computes the KL divergence `[S, N]` from the first sample to each."""
    if isinstance(samples, Gaussian):
        mean, variance = samples
        ratio, gap = variance[0] / variance, jnp.square(mean - mean[0]) / variance
        return (ratio + gap - 1 - jnp.log(ratio)).sum(axis=-1) / 2
    log_probs = jax.nn.log_softmax(samples)
    return (jnp.exp(log_probs[0]) * (log_probs[0] - log_probs)).sum(axis=-1)

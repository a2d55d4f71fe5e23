"""How much a trained network suffers when one residual block is dropped."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.core.spec import Spec
from uqjax.machine import devices
from uqjax.machine.stacking import map_chunks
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
    return np.asarray(measure(member, spec.scaling.trimmed(inputs)), float).mean(axis=0)


def _divergences(spec: Spec, member: Variables, inputs: Array) -> Array:
    head, blocks = spec.head, spec.head.num_blocks
    masks, gates = 1 - jnp.eye(blocks + 1, blocks, k=-1), {}  # The first pass drops nothing.
    for layer in head.layers:
        gates[layer.name] = jnp.ones((blocks + 1, layer.count))
        if layer.is_residual:
            gates[layer.name], masks = jnp.split(masks, [layer.count], axis=1)

    def of_chunk(x: Array) -> Array:
        features, _ = spec.trunk.apply(member, spec.scaling(x))
        outputs = tree.walk(head, tree.Sizes(), head.select(member), features, gates)
        samples = spec.task.decode(outputs)
        return spec.task.divergence(samples)[1:].T

    return map_chunks(of_chunk, inputs, devices.examples_per_chunk(spec.scaling.work_shape))

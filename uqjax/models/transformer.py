"""The layers that transformers of images and of text share."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from uqjax.models.modules import CONV_OUTPUT, flat_normal


def small_normal(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    return 0.02 * flat_normal(key, shape, dtype)


def linear(x: Array, features: int, name: str) -> Array:
    layer = nn.Dense(features, kernel_init=small_normal, dtype=x.dtype, name=name)
    return checkpoint_name(layer(x), CONV_OUTPUT)


class MLP(nn.Module):
    hidden: int
    swiglu: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.swiglu:
            gate, value = jnp.split(linear(x, 2 * self.hidden, "fc1"), 2, axis=-1)
            return linear(nn.silu(gate) * value, x.shape[-1], "fc2")
        y = linear(x, self.hidden, "fc1")
        # The exact GELU. That of `jax.nn` goes through erfc, which is slower on CPU.
        return linear(y * (1 + lax.erf(y * math.sqrt(0.5))) / 2, x.shape[-1], "fc2")

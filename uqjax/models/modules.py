"""The Flax modules that every architecture is made of. They compute in their input's dtype."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from uqjax.models.conv import conv
from uqjax.models.noise import Noise

# Flax's default of 0.99 leaves the running statistics far behind in short runs.
BATCH_NORM_MOMENTUM = 0.9
# Names the activations that the gradient stores. In a loop on CPU, it recomputes the others.
CONV_OUTPUT = "conv_output"


@dataclasses.dataclass(frozen=True)
class Mode:
    """How a network runs. The default is plain, noise-free prediction.

    Attributes:
        batch_stats: BatchNorm uses the batch's statistics and updates its running ones.
        noise: What is random. Independent of `batch_stats`.
        key: The PRNG key of the noise.
        index: Which of the noise's fixed networks runs, if it has such.
        cpu_gradient: See `uqjax.models.conv.conv`.
        unroll: A layer with at most this many copies is written out, and not run as a loop.
        depth: Set by each layer for its own module; see `Noise`.
        counted: Marks the examples `[N]` that BatchNorm's statistics count. None is all.
    """

    batch_stats: bool = False
    noise: Noise = Noise()
    key: Array | None = None
    cpu_gradient: bool = False
    unroll: int = 0
    depth: Array | float = 0.0
    index: Array | int = 0
    counted: Array | None = None


def flat_normal(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    """Draws standard normals as one row, because on CPU a 4-D draw takes seconds to compile."""
    flat = jax.lax.optimization_barrier(jax.random.normal(key, (math.prod(shape),), dtype))
    return flat.reshape(shape)


def he_normal(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    return flat_normal(key, shape, dtype) * math.sqrt(2 / math.prod(shape[:-1]))


def output_init(key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    # Large first outputs mean tiny predicted variances, whose gradients stall Adam for long.
    return he_normal(key, shape, dtype) / 10


class Conv(nn.Module):
    """A square convolution. Padding is equal on both sides, which `SAME` is not at stride 2."""

    features: int
    size: int = 3
    stride: int = 1
    padded: bool = True
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", he_normal, shape).astype(x.dtype)
        padding = self.size // 2 if self.padded else 0
        x = conv(x, kernel, self.stride, padding, cpu_gradient=mode.cpu_gradient)
        x = checkpoint_name(x, CONV_OUTPUT)
        if self.use_bias:
            x += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return x


def dense(x: Array, features: int, name: str) -> Array:
    """A dense layer on flattened examples, as a child of the calling module."""
    layer = nn.Dense(features, kernel_init=he_normal, dtype=x.dtype, name=name)
    return layer(x.reshape(x.shape[0], -1))


class ActivationNoise(nn.Module):
    """Marks a place where a method may perturb the activations."""

    def __call__(self, x: Array, mode: Mode) -> Array:
        if not mode.noise.is_random:
            return x
        return mode.noise.on_activation(self.make_rng("noise"), x, jnp.asarray(mode.depth))


class BatchNorm(nn.Module):
    """Flax's BatchNorm with the same variables, computed as one multiplication and one addition.

    Flax subtracts the mean first. Its gradient then stores and reads that difference too.
    """

    first_scale: float = 1.0
    epsilon: float = 1e-5
    learns: bool = True  # Whether it has a scale and a bias.

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        shape, exact = x.shape[-1:], x.astype(jnp.promote_types(x.dtype, jnp.float32))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        scale: Array | float = self.first_scale
        bias: Array | float = 0.0
        if self.learns:
            scale = self.param("scale", nn.initializers.constant(scale), shape, jnp.float32)
            bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean, var = running_mean.value, running_var.value
        if mode.batch_stats:
            where = None if mode.counted is None else mode.counted.reshape(-1, *[1] * (x.ndim - 1))
            mean, squares = (
                a.mean(range(x.ndim - 1), where=where) for a in (exact, jnp.square(exact))
            )
            var = jnp.maximum(squares - jnp.square(mean), 0)
            for running, new in (running_mean, mean), (running_var, var):
                moved = BATCH_NORM_MOMENTUM * running.value + (1 - BATCH_NORM_MOMENTUM) * new
                running.value = moved.astype(running.value.dtype)
        factor = scale * jax.lax.rsqrt(var + self.epsilon)
        return (exact * factor + (bias - mean * factor)).astype(x.dtype)


def batch_norm(x: Array, mode: Mode, name: str, *, scale: float = 1.0) -> Array:
    """BatchNorm as a child of the calling module, starting at `scale`."""
    return BatchNorm(scale, name=name)(x, mode)


def noisy_batch_norm(x: Array, mode: Mode, name: str, *, scale: float = 1.0) -> Array:
    """BatchNorm followed by activation noise, which is where the MCSD paper puts dropout."""
    return ActivationNoise()(batch_norm(x, mode, name, scale=scale), mode)


class Block(nn.Module):
    """A residual block: relu(shortcut(x) + gate * branch(x))."""

    branch: nn.Module
    shortcut: nn.Module | None = None

    def __call__(self, x: Array, mode: Mode, gate: Array | float = 1.0) -> Array:
        gate = jnp.asarray(gate, x.dtype).reshape(-1, *[1] * (x.ndim - 1))
        return nn.relu(self._shortcut(x, mode) + gate * self.branch(x, mode))

    def skip(self, x: Array, mode: Mode) -> Array:
        """The block at gate 0, without the cost of its branch."""
        return nn.relu(self._shortcut(x, mode))

    def _shortcut(self, x: Array, mode: Mode) -> Array:
        return x if self.shortcut is None else self.shortcut(x, mode)


class Output(nn.Module):
    """The average over any spatial axes, then a linear layer. Always in float32."""

    features: int

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = x.astype(jnp.float32).mean(axis=range(1, x.ndim - 1))
        return nn.Dense(self.features, kernel_init=output_init, name="linear")(x)


class PooledInto(nn.Module):
    """The average over any spatial axes, then the `output_layer` of a method, if there is one."""

    method: Any
    features: int = 0

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = x.astype(jnp.float32).mean(axis=range(1, x.ndim - 1))
        return x if self.method is None else self.method.output_layer(self.features)(x)

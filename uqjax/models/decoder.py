"""The last layers of a network that gives a map: a small decoder, and the output at each pixel."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uqjax.inputs.resizing import bilinear
from uqjax.models.modules import ActivationNoise, Conv, Mode, he_normal, output_init


class Decoder(nn.Module):
    """Doubles a grid's resolution: a dense layer of `features`, a pixel shuffle, a convolution."""

    features: int

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        (count, height, width, _), each = x.shape, max(self.features // 4, 1)
        x = nn.relu(nn.Dense(4 * each, kernel_init=he_normal, dtype=x.dtype, name="linear")(x))
        x = x.reshape(count, height, width, 2, 2 * each).swapaxes(2, 3)
        x = x.reshape(count, 2 * height, 2 * width, each)
        x = nn.relu(Conv(max(each // 2, 1), use_bias=True, name="conv")(x, mode))
        return ActivationNoise()(x, mode)


class MapOutput(nn.Module):
    """A linear layer on each cell of a grid, scaled up to `size`. Always in float32."""

    features: int
    size: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        layer = nn.Dense(self.features, kernel_init=output_init, name="linear")
        return bilinear(layer(x.astype(jnp.float32)), self.size)

"""The plain convolutional networks of the sub-ensembles paper: its MNIST CNN and its VGG."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from uqjax.models.family import Family
from uqjax.models.mlp import Hidden
from uqjax.models.modules import Conv, Mode, noisy_batch_norm
from uqjax.models.network import Network


class ConvLayer(nn.Module):
    """Convolution, ReLU, then BatchNorm: the order that the paper's author used."""

    features: int
    padded: bool = True
    pool: bool = False

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = Conv(self.features, padded=self.padded, use_bias=True, name="conv")(x, mode)
        x = noisy_batch_norm(nn.relu(x), mode, "bn")
        return _max_pool(x) if self.pool else x


def _max_pool(x: Array) -> Array:
    """2 x 2 pooling as a reshape, whose gradient is far cheaper on CPU than a window's.

    It avoids `max`, whose gradient looks for an input equal to the result, and is NaN if XLA has
    rounded the two differently.
    """
    batch, rows, columns = x.shape[0], x.shape[1] // 2, x.shape[2] // 2
    x = x[:, : 2 * rows, : 2 * columns].reshape(batch, rows, 2, columns, 2, -1)
    for axis in (2, 3):
        first, second = jnp.unstack(x, axis=axis)
        x = jnp.where(first >= second, first, second)
    return x


def cnn(width: int) -> Network:
    # Pooling has no weights. On the trunk's side it makes SE-1's cached features 4 times smaller.
    return Network.of(
        {
            "conv1": [(ConvLayer(32 * width, padded=False), 1)],
            "conv2": [(ConvLayer(64 * width, padded=False, pool=True), 1)],
            "dense": [(Hidden(128 * width), 1)],
        }
    )


def vgg(width: int) -> Network:
    stages: dict[str, list[tuple[nn.Module, int]]] = {}
    for i, (count, features) in enumerate([(2, 32), (2, 64), (2, 128), (3, 128)], start=1):
        stages[f"stage{i}"] = [
            (ConvLayer(features * width, pool=j == count - 1), 1) for j in range(count)
        ]
    return Network.of(stages | {"dense": [(Hidden(128 * width, normalise=True), 1)]})


CNN = Family(names="cnn", examples=("cnn",), build=lambda a: cnn(a.width), min_side=lambda name: 6)
VGG = Family(names="vgg", examples=("vgg",), build=lambda a: vgg(a.width), min_side=lambda name: 16)

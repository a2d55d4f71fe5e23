"""Dense networks, for tables."""

import flax.linen as nn
from jax import Array

from uqjax.models.family import Family
from uqjax.models.modules import ActivationNoise, Block, Mode, batch_norm, dense, noisy_batch_norm
from uqjax.models.network import Network, pooled


class Hidden(nn.Module):
    features: int
    normalise: bool = False

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = nn.relu(dense(x, self.features, "linear"))
        return ActivationNoise()(batch_norm(x, mode, "bn") if self.normalise else x, mode)


class PooledHidden(nn.Module):
    """The average over any spatial axes, then a hidden layer."""

    features: int

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = nn.relu(dense(pooled(x), self.features, "linear"))
        return ActivationNoise()(x, mode)


class DenseBranch(nn.Module):
    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        x = nn.relu(noisy_batch_norm(dense(x, x.shape[-1], "linear1"), mode, "bn1"))
        return noisy_batch_norm(dense(x, x.shape[-1], "linear2"), mode, "bn2", scale=0.1)


def mlp(width: int) -> Network:
    """The three-layer network of the sub-ensembles paper's toy problem."""
    return Network.of({f"dense{i}": [(Hidden(64 * width), 1)] for i in (1, 2, 3)})


def residual_mlp(width: int) -> Network:
    """Four residual blocks with BatchNorm, so that every method applies."""
    blocks = [(Block(DenseBranch()), 2)]
    return Network.of({"stem": [(Hidden(64 * width), 1)], "stage1": blocks, "stage2": blocks})


_KINDS = ("table", "image")
MLP = Family(names="mlp", examples=("mlp",), kinds=_KINDS, build=lambda a: mlp(a.width))
RESIDUAL_MLP = Family(
    names="resmlp", examples=("resmlp",), kinds=_KINDS, build=lambda a: residual_mlp(a.width)
)

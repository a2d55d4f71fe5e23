"""The default network for tables: embeddings of numbers and categories, then residual blocks.

Numbers get periodic embeddings (Gorishniy et al., 2022): cosines, or waves, of learned frequencies.
These take a number's rank, so they are as fine where the data is dense as where it is sparse.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.inputs.table_scaling import Cells
from uqjax.models.family import Family
from uqjax.models.modules import ActivationNoise, BatchNorm, Block, Mode, dense, flat_normal
from uqjax.models.network import Network

_UNITS, _EMBEDDING, _WAVES = 128, 8, 24
# In cycles over a third of the ranks. Higher frequencies start weaker, by this power.
_LOWEST, _HIGHEST, _STRONG_UP_TO, _FADING = 0.05, 25.0, 0.3, 0.15
# Beyond this many numeric columns, each gets a smaller embedding, so that the work stops growing.
_FULL_UP_TO = 32


def _normal(std: float, key: Array, shape: Sequence[int], dtype: Any = jnp.float32) -> Array:
    return std * flat_normal(key, shape, dtype)


class Weights(nn.Module):
    """One array, named so that weight decay acts on it."""

    shape: tuple[int, ...]
    mean: float = 0.0
    std: float = 0.0

    @nn.compact
    def __call__(self) -> Array:
        return self.param("kernel", lambda key: self.mean + _normal(self.std, key, self.shape))


class NumberEmbedding(nn.Module):
    """Each number's own linear map of itself and of its waves."""

    @nn.compact
    def __call__(self, numbers: Array, ranks: Array) -> Array:
        count = numbers.shape[1]
        waves, size = _sizes(count)
        start = np.geomspace(_LOWEST, _HIGHEST * (waves / _WAVES) ** 2, waves, dtype=np.float32)
        frequencies = self.param(
            "frequencies", lambda key: start * jnp.exp(_normal(0.1, key, (count, waves)))
        )
        phases = self.param("phases", functools.partial(_normal, 1.0), (count, waves))
        places = 3 * (ranks.astype(jnp.float32).sum(axis=2, keepdims=True) - 0.5)
        strengths = np.minimum((start / _STRONG_UP_TO) ** -_FADING, 1)
        seen = strengths * jnp.cos(2 * math.pi * (places * frequencies + phases))
        # Weight decay on both factors is a group lasso on their product. It switches off the waves
        # that would only fit noise.
        gates = Weights((count, waves, 1), mean=0.3, name="gates")()
        mixing = gates * Weights((count, waves, size), std=0.1, name="waves")()
        slopes = self.param("slopes", functools.partial(_normal, 0.5), (count, size))
        embedded = jnp.einsum("nfw,fwe->nfe", seen, mixing) + numbers[:, :, None] * slopes
        return embedded.astype(numbers.dtype)

    def flops_without_weights(self, numbers: Array, ranks: Array) -> int:
        waves, size = _sizes(numbers.shape[1])
        return 2 * numbers.shape[1] * (waves + 1) * size


def _sizes(count: int) -> tuple[int, int]:
    """Returns how many waves each of `count` numbers gets, and the size of its embedding."""
    share = min(_FULL_UP_TO / count, 1)
    return max(round(_WAVES * share), 4), max(round(_EMBEDDING * share), 1)


class Stem(nn.Module):
    features: int
    precision: str

    @nn.compact
    def __call__(self, x: Cells, mode: Mode) -> Array:
        parts = []
        if x.numbers is not None and x.ranks is not None:
            parts.append(NumberEmbedding(name="numbers")(x.numbers, x.ranks))
        if x.categories is not None:
            table = Weights((x.num_categories, _EMBEDDING), std=0.3, name="categories")()
            parts.append(table.at[x.categories].get(mode="clip").astype(self.precision))
        flat = jnp.concatenate([part.reshape(part.shape[0], -1) for part in parts], axis=1)
        return ActivationNoise()(nn.relu(dense(flat, self.features, "linear")), mode)


class Branch(nn.Module):
    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        # A usual BatchNorm would scale small activations up again, and so undo the weight decay.
        x = BatchNorm(epsilon=1.0, learns=False, name="bn")(x, mode)
        x = ActivationNoise()(nn.relu(dense(x, x.shape[-1], "linear1")), mode)
        small = functools.partial(_normal, 0.3 / math.sqrt(x.shape[-1]))
        return nn.Dense(x.shape[-1], kernel_init=small, dtype=x.dtype, name="linear2")(x)


def tabular(width: int, dtype: str) -> Network:
    block = [(Block(Branch()), 1)]
    return Network.of(
        {"stem": [(Stem(_UNITS * width, dtype), 1)], "stage1": block, "stage2": block}
    )


TABULAR = Family(
    names="tabular",
    examples=("tabular",),
    kinds=("table",),
    embeds_cells=True,
    build=lambda a: tabular(a.width, a.dtype),
)

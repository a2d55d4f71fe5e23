"""Monte Carlo DropConnect (Mobiny et al.)."""

import dataclasses
import itertools
from typing import Any

import jax
from jax import Array

from uqjax.methods.base import DropMethod
from uqjax.models.noise import DropNoise, Variables, scaled_mask


@dataclasses.dataclass(frozen=True)
class DropConnectNoise(DropNoise):
    def on_variables(self, key: Array, variables: Variables) -> Variables:
        kernels = itertools.count()

        def drop(path: Any, leaf: Array) -> Array:
            if getattr(path[-1], "key", None) != "kernel":
                return leaf
            own_key = jax.random.fold_in(key, next(kernels))
            return leaf * scaled_mask(own_key, 1 - self.rate, leaf.shape)

        return jax.tree.map_with_path(drop, variables)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MCDropConnect(DropMethod):
    """Drops elements of every conv and dense kernel, with one mask per pass or training batch."""

    name = "mc_dropconnect"

    def noise(self, rate: float, *, training: bool) -> DropConnectNoise:
        return DropConnectNoise(rate)

    def default_rate(self, num_blocks: int) -> float:
        # Every layer has the full rate, and at 0.1 a network underfits.
        return 0.025

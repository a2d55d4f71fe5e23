"""Random changes to training examples: the settings, and the changes that suit any kind."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from uqjax.errors import InputError

# Each change draws from its own stream of a batch's key. Shifts and flips use the key itself.
OWN_STREAM, CUTOUT_STREAM, MIXUP_STREAM = range(1, 4)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The training settings that change the inputs, in the order in which they act."""

    shift: int = 0
    flip: bool = False
    own: Callable[[Array, Array], Array] | None = None
    cutout: int = 0
    mixup: float = 0.0

    def apply_own(self, key: Array, x: Array, dtype: DTypeLike) -> Array:
        """Applies the user's own function, if there is one, to the batch as `dtype`."""
        if self.own is None:
            return x
        changed = self.own(jax.random.fold_in(key, OWN_STREAM), x.astype(dtype))
        if getattr(changed, "shape", None) != x.shape:
            raise InputError(
                f"augment(key, inputs) must return inputs of the same shape, {x.shape}."
            )
        return changed

    def apply_mixup(self, key: Array, x: Array) -> tuple[Array, Array | None]:
        """Applies mixup, if it is on. Returns the batch and the mixup weights."""
        if not self.mixup:
            return x, None
        return mix_up(jax.random.fold_in(key, MIXUP_STREAM), x, self.mixup)


def mix_up(key: Array, inputs: Array, alpha: float) -> tuple[Array, Array]:
    """Applies mixup (Zhang et al., 2018). Returns the batch, and each example's own weight."""
    shares = jax.random.beta(key, alpha, alpha, (len(inputs),))
    weights = shares.reshape(-1, *[1] * (inputs.ndim - 1))
    return weights * inputs + (1 - weights) * partners(inputs), shares


def partners(batch: Array) -> Array:
    """Returns the row that mixup pairs with each row. A batch is in random order already."""
    return jnp.roll(batch, 1, axis=0)

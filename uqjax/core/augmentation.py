"""All the augmentation of a training, in its order."""

import jax
import jax.numpy as jnp
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs.augment import augment, cut_out, mix_up
from uqjax.inputs.scaling import Scaling
from uqjax.settings import Training


def augmented(
    training: Training, scaling: Scaling, key: Array, x: Array
) -> tuple[Array, Array | None]:
    """Returns a raw batch as training sees it, and with mixup how much of each input is its own."""
    own_key, cutout_key, mixup_key = (jax.random.fold_in(key, stream) for stream in range(1, 4))
    x = augment(key, x, shift=training.shift, flip=training.flip)
    if training.augment:
        shape, x = x.shape, training.augment.value(own_key, x.astype(jnp.float32))
        if getattr(x, "shape", None) != shape:
            raise InputError(f"augment(key, inputs) must return inputs of the same shape, {shape}.")
    if training.cutout:
        x = cut_out(cutout_key, x, training.cutout, jnp.array(scaling.mean) * scaling.divisor)
    return mix_up(mixup_key, x, training.mixup) if training.mixup else (x, None)

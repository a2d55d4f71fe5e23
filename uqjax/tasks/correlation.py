"""The mean correlation of a classifier's samples, in blocks of rows."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.machine.blocks import over_blocks


def centred_squares(probs: Array, where: Array) -> Array:
    """Returns one block's share of the `squares` that `mean_correlation` takes."""
    return jnp.square(_centred(probs, where)).sum(axis=(1, 2))


def mean_correlation(samples: Array, squares: np.ndarray, *, from_logits: bool) -> float:
    """Returns the mean of `member_correlation` over the pairs of samples.

    All correlations add up to the square of the sum of the standardised samples, so no pair is
    ever formed. That takes a second pass, since each sample's scale must be known first.
    """
    if not squares.all():
        return math.nan
    count, weights = len(squares), np.float32(1 / np.sqrt(squares))
    add_up = functools.partial(_square_of_sum, from_logits, weights)
    return float((over_blocks(add_up, samples)[1] - count) / (count * (count - 1)))


def _centred(probs: Array, where: Array) -> Array:
    return jnp.where(where[None, :, None], probs - 1 / probs.shape[2], 0)


@functools.partial(jax.jit, static_argnums=0)
def _square_of_sum(
    from_logits: bool, weights: Array, samples: Array, _: None, where: Array
) -> tuple[None, Array]:
    centred = _centred(jax.nn.softmax(samples) if from_logits else samples, where)
    return None, jnp.square(jnp.tensordot(weights, centred, 1, precision="highest")).sum()

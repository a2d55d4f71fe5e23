"""Bins of probabilities. They are `(low, high]`, with 0 in the first."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.metrics._inputs import weighted
from uqjax.metrics._ranking import Group

Binning = Literal["width", "mass"]

_ROWS_PER_PARTIAL_SUM = 1024
# Up to here, comparing with every edge fuses into one pass and beats a binary search.
_MAX_UNROLLED_BINS = 32


def bin_of(values: Array, weights: Array, num_bins: int, binning: Binning) -> Array:
    """Each value's bin. Equal values share one, so bins by mass can be uneven or empty."""
    if not isinstance(num_bins, int | np.integer) or num_bins < 1:
        raise ValueError("num_bins must be a positive Python integer; under jit, make it static.")
    steps = np.arange(1, num_bins)
    if binning == "width":
        edges = jnp.asarray(steps / num_bins, values.dtype)
    elif binning == "mass" and weights.dtype != bool:
        group = Group.of(values, weights)
        # The slack keeps a sum of weights that should meet a step from rounding past it.
        wanted = steps / num_bins * group.total * (1 - 1e-6)
        edges = group.scores[jnp.searchsorted(jnp.cumsum(group.weights), wanted)]
    elif binning == "mass":
        # ceil(step * count / num_bins), in a form that cannot overflow.
        whole, rest = jnp.divmod(weights.sum(), num_bins)
        ranks = steps * whole - (-steps * rest) // num_bins
        edges = jnp.sort(jnp.where(weights, values, jnp.inf).ravel())[ranks - 1]
    else:
        raise ValueError(f"binning must be width or mass, not {binning!r}.")
    # Comparing with the edges is exact, where values * num_bins can round across one.
    if num_bins > _MAX_UNROLLED_BINS:
        return jnp.searchsorted(edges, values, side="left")
    return sum((values > edge for edge in edges), start=jnp.zeros(values.shape, int))


def sum_by_bin(values: Array, bins: Array, weights: Array, num_bins: int) -> Array:
    """Sums the weighted values in each bin. It goes by partial sums, as a long one would drift."""
    # Many bins take longer groups, so that the partial sums stay far fewer than the rows.
    rows = _ROWS_PER_PARTIAL_SUM * max(num_bins // _MAX_UNROLLED_BINS, 1)
    group, num_groups = (
        jnp.arange(values.size).reshape(values.shape) // rows,
        values.size // rows + 1,
    )
    values = weighted(values, weights)
    partial = jnp.zeros(num_groups * num_bins, values.dtype).at[group * num_bins + bins].add(values)
    return partial.reshape(num_groups, num_bins).sum(axis=0)

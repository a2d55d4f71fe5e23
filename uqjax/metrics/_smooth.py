"""A calibration error without bins (Błasiok and Nakkiran, 2024)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.metrics._bins import sum_by_bin
from uqjax.metrics._checks import checked
from uqjax.metrics._inputs import count_rows
from uqjax.metrics._labelled import read_predictions

# The grid has several points within the least bandwidth, which is that of the authors' package.
_INTERVALS, _LEAST_BANDWIDTH, _BISECTIONS = 4096, 1e-3, 20


@checked
def smooth_ece(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The top-label calibration error, smoothed by a kernel in place of bins.

    It is the integral over t in [0, 1] of `|mean_i K(t, confidence_i) (correct_i - confidence_i)|`.
    K is a Gaussian that is reflected at 0 and 1. Its bandwidth is the one that equals the result,
    but at least 0.001. `probs` is `[N, C]`; `labels`, `where` and `weights` are `[N]`.

    >>> round(float(smooth_ece([[0.75, 0.25]] * 2, [0, 1])), 4)
    0.25
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    gaps, place = rows.correct - rows.confidence, rows.confidence.clip(0, 1) * _INTERVALS
    left = jnp.minimum(place.astype(jnp.int32), _INTERVALS - 1)
    on_grid = sum(
        sum_by_bin(gaps * share, point, rows.weights, _INTERVALS + 1)
        for point, share in ((left, left + 1 - place), (left + 1, place - left))
    )
    # With its mirror image the grid is periodic, so smoothing scales each of its cosines.
    cosines = jnp.fft.rfft(on_grid / count_rows(rows.weights), 2 * _INTERVALS).real
    frequencies = np.pi * np.arange(_INTERVALS + 1)

    def error(bandwidth: Array) -> Array:
        damping = jnp.exp(-jnp.square(frequencies * bandwidth) / 2)
        return jnp.abs(jnp.fft.irfft(cosines * damping)).sum()

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        too_narrow = error(middle := (low + high) / 2) > middle
        return jnp.where(too_narrow, middle, low), jnp.where(too_narrow, high, middle)

    zero = jnp.zeros_like(cosines[0])  # Under shard_map, it varies over the devices as they do.
    bandwidth, _ = lax.fori_loop(0, _BISECTIONS, halve, (zero + _LEAST_BANDWIDTH, zero + 1))
    # The bandwidth follows the result, which damps the result's gradient by this slope.
    value, slope = jax.value_and_grad(error)(bandwidth)
    slope = lax.stop_gradient(jnp.where(bandwidth > _LEAST_BANDWIDTH, slope, 0))
    return value + (value - lax.stop_gradient(value)) * slope / (1 - slope)

"""Scores any number of pairs in bounded memory.

`left` and `right` are embeddings `[T, N, D]` from two independent draws of the network.
`pairs.left` are rows of the first, and `pairs.right` of the second.
"""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

from uqjax import metrics
from uqjax.errors import InputError
from uqjax.faces.pairs import Pairs

_FLOATS_PER_CHUNK = 2**22


def mean_scores(left: ArrayLike, right: ArrayLike, pairs: Pairs) -> np.ndarray:
    """The mean `[P]` of each pair's T x T cosine scores."""
    # The mean of all products is the product of the means.
    left, right = (_mean_direction(np.asarray(side))[None] for side in (left, right))
    return _in_chunks(lambda a, b: np.einsum("tpd,tpd->p", a, b), left, right, pairs)


def accepted_fractions(
    left: ArrayLike, right: ArrayLike, pairs: Pairs, threshold: ArrayLike
) -> np.ndarray:
    """The share `[P]` of each pair's T x T cosine scores that reach `threshold`."""

    def fraction(a: np.ndarray, b: np.ndarray) -> ArrayLike:
        return metrics.accepted_fraction(metrics.cosine_scores(a, b), threshold)

    return _in_chunks(fraction, np.asarray(left), np.asarray(right), pairs)


def _mean_direction(embeddings: np.ndarray) -> np.ndarray:
    total = np.zeros(embeddings.shape[1:])
    for sample in embeddings:
        length = np.linalg.norm(sample.astype(float), axis=-1, keepdims=True)
        if not (usable := np.isfinite(length) & (length > 0)).all():
            raise InputError(
                f"An embedding of image {usable.argmin()} is all zeros or not finite, so it has "
                "no direction to compare. Check that the training converged."
            )
        total += sample / length
    return (total / len(embeddings)).astype(np.float32)


def _in_chunks(
    score: Callable[[np.ndarray, np.ndarray], ArrayLike],
    left: np.ndarray,
    right: np.ndarray,
    pairs: Pairs,
) -> np.ndarray:
    floats_per_pair = (len(left) + len(right)) * left.shape[-1] + len(left) * len(right)
    size = max(_FLOATS_PER_CHUNK // floats_per_pair, 1)
    results = np.empty(len(pairs.left), np.float32)
    for start in range(0, len(results), size):
        chunk = slice(start, start + size)
        results[chunk] = score(left.take(pairs.left[chunk], 1), right.take(pairs.right[chunk], 1))
    return results

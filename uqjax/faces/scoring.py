"""Scores any number of pairs in bounded memory."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from uqjax import metrics
from uqjax.faces.pairs import Pairs

_FLOATS_PER_CHUNK = 2**22


class PairEmbeddings(NamedTuple):
    """Unit embeddings `[M, P, N, D]` for the two sides of a pair, from independent draws.

    Each of the M members has a space of its own, so a pair has M x P x P cosine scores.
    """

    left: np.ndarray
    right: np.ndarray

    def against(self, other: "PairEmbeddings") -> Self:
        """Pairs the left images of these embeddings with the right images of `other`."""
        return self._replace(right=other.right)

    def all_scores(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Returns the scores `[pairs, M, P, P]` of the images at these rows of each side."""
        ours, theirs = self.left[:, :, left], self.right[:, :, right]
        return ours.transpose(2, 0, 1, 3) @ theirs.transpose(2, 0, 3, 1)

    def scores(self, pairs: Pairs) -> np.ndarray:
        """Returns the upper median of each pair's scores.

        It reaches a threshold exactly if half of them do. A mean would be dragged down by the few
        passes that drop a down-sampling block.
        """

        def median(scores: np.ndarray) -> np.ndarray:
            flat = scores.reshape(len(scores), -1)
            middle = flat.shape[1] // 2
            return np.partition(flat, middle)[:, middle]

        return self._in_chunks(median, pairs)

    def fractions(self, pairs: Pairs, threshold: float) -> np.ndarray:
        """Returns the share of each pair's scores that reach `threshold`."""

        def fraction(scores: np.ndarray) -> np.ndarray:
            by_sample = scores.reshape(len(scores), 1, -1).T
            return np.asarray(metrics.accepted_fraction(by_sample, threshold))

        return self._in_chunks(fraction, pairs)

    def _in_chunks(self, reduce: Callable[[np.ndarray], np.ndarray], pairs: Pairs) -> np.ndarray:
        members, passes, _, features = self.left.shape
        size = max(_FLOATS_PER_CHUNK // (members * passes * (2 * features + passes)), 1)
        results = np.empty(len(pairs.left), np.float32)
        for start in range(0, len(results), size):
            chunk = slice(start, start + size)
            results[chunk] = reduce(self.all_scores(pairs.left[chunk], pairs.right[chunk]))
        return results

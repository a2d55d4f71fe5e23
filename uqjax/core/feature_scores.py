"""Scores how far an input's features lie from those of the training data."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_NEIGHBOUR, _OWN_ROWS = 10, 1000
# This share of the mean variance is added to a covariance, which few rows leave singular.
_RIDGE = 1e-3
_TINY = 1e-24


class FeatureScores(NamedTuple):
    """Two distances from the training features, all of unit length. Higher is less familiar.

    `knn` is the distance to the tenth nearest (Sun et al., 2022). `mahalanobis` is the squared
    Mahalanobis distance to the nearest class, less that to all of them together (Ren et al., 2021).
    A whitening is the matrix that turns a Mahalanobis distance into a plain one.
    """

    features: np.ndarray
    class_means: np.ndarray
    class_whitening: np.ndarray
    overall_mean: np.ndarray
    overall_whitening: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray) -> Self:
        known = _unit_length(features.astype(np.float64))
        arrays = known, *_gaussians(known, labels), *_gaussians(known, np.zeros_like(labels))
        return cls._make(array.astype(np.float32) for array in arrays)

    def knn(self, features: Array) -> Array:
        """Returns the score `[N]` of features `[views, N, D]`, averaged over the views."""
        # Near neighbours differ in the last digits of float32, unless all are centred first.
        centre = self.features.mean(axis=0)
        squares = squared_distances(_unit_length(features) - centre, self.features - centre)
        nearest, _ = jax.lax.top_k(-squares, min(_NEIGHBOUR, len(self.features)))
        return jnp.sqrt(jnp.maximum(-nearest.min(axis=-1), _TINY)).mean(axis=0)

    def own_knn(self) -> np.ndarray:
        """Returns that score for some of the known rows, each against the others."""
        known = np.asarray(self.features) - np.mean(self.features, axis=0)
        some, rank = known[:: -(-len(known) // _OWN_ROWS)], min(_NEIGHBOUR, len(known) - 1)
        squares = (
            (some * some).sum(axis=1)[:, None] + (known * known).sum(axis=1) - 2 * some @ known.T
        )
        return np.sqrt(np.partition(squares, rank, axis=1)[:, rank].clip(0))

    def mahalanobis(self, features: np.ndarray) -> np.ndarray:
        """Does the same for the other score, in float64, because it is a small difference."""
        x = _unit_length(features.astype(np.float64))

        def nearest(means: np.ndarray, whitening: np.ndarray) -> np.ndarray:
            seen, means = x @ np.asarray(whitening), np.asarray(means, np.float64)
            squares = np.square(seen).sum(-1, keepdims=True) + np.square(means).sum(axis=1)
            return (squares - 2 * seen @ means.T).min(axis=-1)

        to_class = nearest(self.class_means, self.class_whitening)
        return (to_class - nearest(self.overall_mean, self.overall_whitening)).mean(axis=0)


def _gaussians(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits one Gaussian for each label. Returns their whitened means and their shared whitening."""
    present, index = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == label].mean(axis=0) for label in present])
    centred = features - means[index]
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-12)
    return means @ whitening, whitening


def _unit_length(features: Any) -> Any:
    return features / (features * features).sum(axis=-1, keepdims=True).clip(_TINY) ** 0.5


def squared_distances(a: Array, b: Any) -> Array:
    """Returns those `[..., K]` from points `[..., D]` to points `[K, D]`."""
    products = jnp.matmul(a, b.T, precision="highest")
    return (jnp.square(a).sum(axis=-1, keepdims=True) + (b * b).sum(axis=1) - 2 * products).clip(0)

"""Scores how far an input's features lie from those of the training data."""

from typing import NamedTuple, Self

import numpy as np

_NEIGHBOUR = 10
# This share of the mean variance is added to a covariance, which few rows leave singular.
_RIDGE = 1e-3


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
        known = _unit_length(features)
        arrays = known, *_gaussians(known, labels), *_gaussians(known, np.zeros_like(labels))
        return cls._make(array.astype(np.float32) for array in arrays)

    def of_features(self, features: np.ndarray) -> dict[str, np.ndarray]:
        x, place = _unit_length(features), min(_NEIGHBOUR, len(self.features)) - 1
        squares = np.partition(_squared_distances(x, self.features), place, axis=1)[:, place]
        to_class = _squared_distances(x @ self.class_whitening, self.class_means).min(axis=1)
        to_all = _squared_distances(x @ self.overall_whitening, self.overall_mean)[:, 0]
        return {"knn": np.sqrt(squares), "mahalanobis": to_class - to_all}


def _gaussians(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits one Gaussian for each label. Returns their whitened means and their shared whitening."""
    present, index = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == label].mean(axis=0) for label in present])
    centred = features - means[index]
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    whitening = axes / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-12)
    return means @ whitening, whitening


def _unit_length(features: np.ndarray) -> np.ndarray:
    features = features.astype(np.float64)
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T).clip(
        0
    )

"""Scores how far an input's features lie from those of the training data."""

import dataclasses
from typing import Any

import jax
import numpy as np

from uqjax.core.ensemble import Ensemble
from uqjax.data.arrays import Split
from uqjax.data.lazy import spread_rows, subset
from uqjax.evaluation.batches import sample_batches
from uqjax.evaluation.features import without_output

_MOST_KNOWN = 10_000
_NEIGHBOUR = 10
# This share of the mean variance is added to a covariance, which few rows leave singular.
_RIDGE = 1e-3


def known_features(ensemble: Ensemble, train: Split) -> dict[str, np.ndarray]:
    """Computes the `features` and `labels` that stand for the training data."""
    rows = spread_rows(len(train.inputs), _MOST_KNOWN)
    batches = _feature_batches(ensemble, subset(train.inputs, rows))
    return {"features": np.concatenate([b[0] for b in batches]), "labels": train.targets[rows]}


@dataclasses.dataclass(frozen=True)
class FeatureScores:
    """Two distances from the known features, all scaled to unit length. Higher is less familiar.

    `knn` is the distance to the tenth nearest (Sun et al., 2022). `mahalanobis` is the squared
    Mahalanobis distance to the nearest class, less that to all of them together (Ren et al., 2021).
    """

    known: np.ndarray
    by_class: "_Gaussians"
    overall: "_Gaussians"

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray) -> "FeatureScores":
        known = _unit_length(features)
        return cls(known, _Gaussians(known, labels), _Gaussians(known, np.zeros_like(labels)))

    def of_features(self, features: np.ndarray) -> dict[str, np.ndarray]:
        x, place = _unit_length(features), min(_NEIGHBOUR, len(self.known)) - 1
        squares = np.partition(_squared_distances(x, self.known), place, axis=1)[:, place]
        return {
            "knn": np.sqrt(squares),
            "mahalanobis": self.by_class.to_nearest(x) - self.overall.to_nearest(x),
        }

    def of_inputs(self, ensemble: Ensemble, inputs: Any, **options: Any) -> dict[str, np.ndarray]:
        """Scores raw inputs. With `mirror`, a score is the mean over both views."""
        batches = [
            jax.tree.map(lambda *views: np.mean(views, axis=0), *map(self.of_features, batch))
            for batch in _feature_batches(ensemble, inputs, **options)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float32), *batches)


class _Gaussians:
    """One Gaussian for each label, with a covariance that they share."""

    def __init__(self, features: np.ndarray, labels: np.ndarray) -> None:
        present, index = np.unique(labels, return_inverse=True)
        means = np.stack([features[labels == label].mean(axis=0) for label in present])
        centred = features - means[index]
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        self._whitening = axes / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-12)
        self._means = means @ self._whitening

    def to_nearest(self, x: np.ndarray) -> np.ndarray:
        return _squared_distances(x @ self._whitening, self._means).min(axis=1)


def _feature_batches(ensemble: Ensemble, inputs: Any, **options: Any) -> Any:
    key = jax.random.key(0)
    return sample_batches(without_output(ensemble), inputs, "features", key=key, **options)


def _unit_length(features: np.ndarray) -> np.ndarray:
    features = features.astype(np.float64)
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T).clip(
        0
    )

"""A second opinion on each label: the labels of its neighbours in a frozen trunk's features."""

from typing import Any

import numpy as np

from uqjax.core.members import Members
from uqjax.core.trunk_features import all_features, has_one_size
from uqjax.inputs.lazy import spread_rows

_NEIGHBOURS, _MOST_VOTERS, _ROWS_AT_ONCE = 20, 20_000, 500
# A class without a vote still keeps this weight, where one with its usual share has 1 more.
_LEAST_WEIGHT = 0.5


def trunk_vectors(model: Members, inputs: Any) -> np.ndarray | None:
    """Returns the features `[N, D]` of a trunk that has learned no label, if the model has one."""
    spec = model.spec
    if not (spec.training.new_output and has_one_size(spec) and spec.trunk.pools):
        return None
    return np.asarray(all_features(spec, model.trunk, inputs), np.float32)


def log_weights(
    vectors: np.ndarray, labels: np.ndarray, size: int, groups: np.ndarray
) -> np.ndarray:
    """Returns `[N, size]`: how much more common each class is near a row than among all rows.

    No row of its own group votes on a row.
    """
    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    voters, usual = spread_rows(len(labels), _MOST_VOTERS), np.bincount(labels, minlength=size)
    count = int(np.clip(len(voters) // size, 1, _NEIGHBOURS))
    known, votes = vectors[voters].T, np.zeros((len(labels), size), np.float32)
    for rows in np.array_split(np.arange(len(labels)), -(-len(labels) // _ROWS_AT_ONCE)):
        is_other = groups[rows, None] != groups[voters]
        likeness = np.where(is_other, vectors[rows] @ known, -2)
        nearest = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
        counts = np.take_along_axis(is_other, nearest, axis=1)
        np.add.at(votes, (rows[:, None], labels[voters][nearest]), counts / count)
    return np.log(votes * len(labels) / usual.clip(1) + _LEAST_WEIGHT)

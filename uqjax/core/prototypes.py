"""Scores how far a table's row lies from the training rows, without storing any of them."""

import warnings
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.core.feature_scores import squared_distances
from uqjax.inputs.table_scaling import TableScaling

_MOST_CENTRES, _ROWS_PER_CENTRE = 256, 20
# A centre of fewer rows would give them away, and would make outliers look familiar.
_LEAST_ROWS = 5
_FAR = 1e6


class Prototypes(NamedTuple):
    """The centres of clusters of the training rows, in z-scores.

    A category counts by how rare it is, so one that training never saw lies far out.
    """

    centres: Any
    mean: Any
    std: Any
    rarity: Any

    @classmethod
    def fit(cls, inputs: np.ndarray, scaling: TableScaling) -> Self:
        from sklearn.cluster import KMeans

        _, categories = scaling.split(inputs, np)
        rarity = np.zeros(max(sum(scaling.category_counts), 1))
        if categories is not None:
            rarity = -np.log(np.bincount(categories.ravel(), minlength=len(rarity)) + 0.5)
        rows = _as_numbers(*scaling.split(inputs, np), rarity, np).astype(float)
        mean, std = rows.mean(axis=0), rows.std(axis=0)
        # Equally common categories have no spread, and an unknown one must not be infinitely far.
        std[scaling.num_numbers :] = std[scaling.num_numbers :].clip(0.5)
        rows = (rows - mean) / (std := np.where(std > 1e-30, std, 1))
        count = min(max(len(rows) // _ROWS_PER_CENTRE, 1), _MOST_CENTRES)
        with warnings.catch_warnings(action="ignore"):  # There may be fewer distinct rows.
            found = KMeans(count, init="random", n_init=1, max_iter=20, random_state=0).fit(rows)
        sizes = np.bincount(found.labels_, minlength=count)
        centres = found.cluster_centers_[sizes >= min(_LEAST_ROWS, sizes.max())]
        return cls._make(np.float32(array) for array in (centres, mean, std, rarity))

    def distance(self, inputs: Array, scaling: TableScaling) -> Array:
        """Returns the distance `[N]` of raw rows to their nearest centre."""
        rows = _as_numbers(*scaling.split(inputs), jnp.asarray(self.rarity), jnp)
        scaled = ((rows - self.mean) / self.std).clip(-_FAR, _FAR)
        return jnp.sqrt(squared_distances(scaled, self.centres).min(axis=1))


def _as_numbers(numbers: Any, categories: Any, rarity: Any, xp: Any) -> Any:
    rarities = None if categories is None else xp.take(rarity, categories, axis=0, mode="clip")
    return xp.concatenate([part for part in (numbers, rarities) if part is not None], axis=1)

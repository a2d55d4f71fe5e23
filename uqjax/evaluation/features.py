"""What a model's output layer sees: `uqjax.features`, and the OOD scores that are based on it."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from uqjax.core.feature_scores import FeatureScores
from uqjax.core.members import Members
from uqjax.core.sampling import Sampling, Scheme
from uqjax.data.arrays import Split
from uqjax.data.examples import load_unlabelled
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import sample_batches
from uqjax.inputs.lazy import spread_rows, subset
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import take
from uqjax.models.noise import Noise, Variables

_MOST_KNOWN = 10_000


def features(
    ensemble: Ensemble, inputs: Any, *, batch_size: int | None = None, progress: bool = True
) -> np.ndarray:
    """Computes the features `[N, D]` that the first member's output layer sees, without noise.

    In a network of your own, the output layer is the last dense layer that is called. `inputs`
    are those of `predict`, and the options are as in `evaluate`.
    """
    with showing_progress(progress):
        reading = ensemble.spec.reading_of_new_data({})
        inputs = load_unlabelled(inputs, ensemble.scaling, reading, None, "all", "test").inputs
        return np.concatenate([batch[0] for batch in _batches(ensemble, inputs, 1, batch_size)])


def fit_feature_scores(members: Members, train: Split) -> FeatureScores:
    rows = spread_rows(len(train.inputs), _MOST_KNOWN)
    known = np.concatenate([batch[0] for batch in _batches(members, subset(train.inputs, rows))])
    return FeatureScores.fit(known, train.targets[rows])


def distances(
    ensemble: Ensemble, inputs: Any, batch_size: int | None = None
) -> dict[str, np.ndarray]:
    """Returns the OOD scores from features, if the model has them, averaged over its views."""
    if (known := ensemble.calibration.features) is None:
        return {}
    # Near neighbours differ in the last digits of float32, so distances are in float64.
    score = FeatureScores._make(np.asarray(array, np.float64) for array in known).of_features
    batches = [
        jax.tree.map(lambda *views: np.mean(views, axis=0), *map(score, batch))
        for batch in _batches(ensemble, inputs, ensemble.calibration.scheme.views, batch_size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float32), *batches)


def _batches(
    members: Members, inputs: Any, views: int = 1, batch_size: int | None = None
) -> Iterator[np.ndarray]:
    """Yields the first member's features `[views, B, D]`, without noise."""
    heads = members.heads if members.num_members == 1 else _first(members.heads)
    first = members.replace(heads=heads, _gives_features=True)
    sampling = Sampling(jax.random.key(0), Scheme.of(1, Noise(), views))
    return sample_batches(first, inputs, "features", sampling, batch_size=batch_size)


@jax.jit
def _first(heads: Variables) -> Variables:
    return take(heads, slice(1))  # Outside jit, this would compile once for each shape.

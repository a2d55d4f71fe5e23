"""What a model's output layer sees: `uqjax.features`, and the distances from the training data."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from uqjax.core.calibration import KNN, PROTOTYPE, Known
from uqjax.core.feature_scores import FeatureScores
from uqjax.core.members import Members
from uqjax.core.prototypes import Prototypes
from uqjax.core.sampling import Sampling, Scheme
from uqjax.data.arrays import Split
from uqjax.data.examples import load_unlabelled
from uqjax.data.holding_out import as_strata
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import sample_batches
from uqjax.inputs.lazy import spread_rows
from uqjax.machine.batches import padded_batches
from uqjax.machine.progress import showing_progress
from uqjax.models.noise import Noise
from uqjax.tasks import Classification

_MOST_KNOWN = 10_000
_ROWS_AT_ONCE = 64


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
        return first_features(ensemble, inputs, batch_size)


def first_features(members: Members, inputs: Any, batch_size: int | None = None) -> np.ndarray:
    """Does what `features` does, for inputs that are loaded already."""
    batches = _batches(members, inputs, 1, batch_size=batch_size)
    return np.concatenate([batch[0] for batch in batches])


def fit_known(members: Members, train: Split) -> Known:
    """Fits the features and prototypes of training rows that OOD distances are measured from."""
    spec, known = members.spec, Known()
    inputs, targets = train.take(spread_rows(len(train.inputs), _MOST_KNOWN))
    if spec.training.feature_scores:
        known = Known(FeatureScores.fit(first_features(members, inputs), as_strata(targets)))
    if spec.kind.has_prototypes and spec.training.calibrate:
        known = known._replace(prototypes=Prototypes.fit(inputs, spec.scaling))  # type: ignore[arg-type]
    return known


def distances(ensemble: Ensemble, inputs: Any, **batching: Any) -> dict[str, np.ndarray]:
    """Returns every distance from the training data that the model has, at its own views."""
    known, views = ensemble.calibration.known, ensemble.calibration.scheme.views
    found = {}
    if known.features is not None:
        has_classes = isinstance(ensemble.task, Classification)
        found = _feature_distances(ensemble, inputs, views, batching, mahalanobis=has_classes)
    if known.prototypes is not None:
        found[PROTOTYPE] = _prototype_distances(ensemble, inputs)
    return found


def ood_score(
    ensemble: Ensemble, inputs: Any, name: str | None, views: int, **batching: Any
) -> np.ndarray | None:
    """Returns the kNN or the prototype distance, by `name`. For any other name it is None."""
    if name == KNN:
        return _feature_distances(ensemble, inputs, views, batching, mahalanobis=False)[KNN]
    return _prototype_distances(ensemble, inputs) if name == PROTOTYPE else None


def _feature_distances(
    ensemble: Ensemble, inputs: Any, views: int, batching: dict[str, Any], *, mahalanobis: bool
) -> dict[str, np.ndarray]:
    known, found = ensemble.calibration.known.features, []
    assert known is not None
    for batch in _batches(ensemble, inputs, views, **batching):
        # A piece at a time, because each row is held against all the known ones.
        count = batch.shape[1]
        pieces = padded_batches(count, _ROWS_AT_ONCE)
        padded = np.concatenate([_knn(known, batch[:, rows]) for rows in pieces])
        scores: dict[str, Any] = {KNN: padded[:count]}
        if mahalanobis:
            scores["mahalanobis"] = known.mahalanobis(batch)
        found.append(scores)
    return jax.tree.map(lambda *parts: np.concatenate(parts, dtype=np.float32), *found)


def _prototype_distances(ensemble: Ensemble, inputs: np.ndarray) -> np.ndarray:
    known, scaling = ensemble.calibration.known.prototypes, ensemble.scaling
    pieces = padded_batches(len(inputs), 8 * _ROWS_AT_ONCE)
    padded = np.concatenate([_distance(known, inputs[rows], scaling) for rows in pieces])
    return padded[: len(inputs)]


def _batches(members: Members, inputs: Any, views: int, **batching: Any) -> Iterator[np.ndarray]:
    """Yields the first member's features `[views, B, D]`, without noise."""
    sampling = Sampling(jax.random.key(0), Scheme.of(1, Noise(), views))
    batching.pop("sampler", None)
    return sample_batches(members.first_features, inputs, "features", sampling, **batching)


_knn = jax.jit(FeatureScores.knn)
_distance = jax.jit(Prototypes.distance, static_argnums=2)

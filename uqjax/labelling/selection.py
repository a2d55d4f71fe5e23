"""`uqjax.select`: the inputs to label next."""

import warnings
from typing import Any

import numpy as np

from uqjax.core.rows import row_hashes
from uqjax.data.examples import distinct_names
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.features import first_features
from uqjax.inference.calibrate import check_model
from uqjax.inference.predict import model_and_inputs, predictions_of, with_scaling_alone
from uqjax.inputs.lazy import subset
from uqjax.machine.progress import showing_progress
from uqjax.options import check_keywords, check_range
from uqjax.storage.text import TextFormat
from uqjax.tasks.base import Arrays
from uqjax.training.run_data import current_data

# The header of a file of these columns.
HEADER = r"name,score\r?\n"
_OPTIONS = ("split", "text", "data_dir", "batch_size", "progress")
_CANDIDATES_PER_PICK, _LEAST_WEIGHT = 5, 1e-9
# The work of clustering grows with the square of the count.
_MOST_PICKS = 5000


def select(ensemble: Ensemble, inputs: Any, count: int, **options: Any) -> Arrays:
    """Picks `count` inputs to label next: uncertain, unlike each other, and not labelled yet.

    The most uncertain inputs are clustered by their features, and each cluster gives its
    most central one (Zhdanov, 2019).

    Args:
        ensemble: From `fit`, `calibrate` or `load`.
        inputs: The pool, in any form that `predict` takes. It may hold the model's own data too.
        count: How many to pick, up to 5,000.
        **options: `split`, `text`, `data_dir`, `batch_size` and `progress`, as in `predict`.

    Returns:
        The columns `name`, as in `predict`, and `score`, with the most uncertain input first.
    """
    check_keywords(options, _OPTIONS, TextFormat)
    check_model(ensemble, "select")
    check_range("count", count, 1, _MOST_PICKS + 1, whole=True)
    with showing_progress(options.get("progress", True)):
        model, pool = model_and_inputs(ensemble, inputs, options)
        rows = _new_rows(row_hashes(pool.inputs), _labelled(model, options.get("data_dir")), count)
        model, batch_size = with_scaling_alone(model), options.get("batch_size")
        predictions = predictions_of(model, pool.inputs, batch_size)
        doubt = np.concatenate([model.task.doubt(each) for each, _ in predictions])
        rows = rows[np.argsort(-doubt[rows], kind="stable")[: _CANDIDATES_PER_PICK * count]]
        if len(rows) > count:
            features = first_features(model, subset(pool.inputs, rows), batch_size)
            rows = rows[cluster_centres(features, doubt[rows], count)]
    return {"name": np.array(distinct_names(pool)[rows], str), "score": doubt[rows]}


def cluster_centres(features: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Returns `count` ascending row numbers: the most central of each cluster of weighted k-means.

    Where there are too few distinct rows for so many clusters, the first other rows fill up.
    """
    from sklearn.cluster import KMeans

    found = KMeans(count, n_init=1, max_iter=20, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # It warns of too few distinct rows.
        clusters = found.fit_predict(features, sample_weight=weights + _LEAST_WEIGHT)
    order = np.argsort(np.square(features - found.cluster_centers_[clusters]).sum(axis=1))
    central = order[np.unique(clusters[order], return_index=True)[1]]
    is_other = ~np.isin(np.arange(len(features)), central)
    return np.sort(np.argsort(is_other, kind="stable")[:count])


def _new_rows(hashes: np.ndarray, labelled: np.ndarray, count: int) -> np.ndarray:
    """Returns the rows that are not labelled, and of equal ones only the first."""
    distinct, firsts = np.unique(hashes, return_index=True)
    rows = np.sort(firsts[~np.isin(distinct, labelled)])
    if not rows.size:
        raise InputError(
            f"All {len(hashes):,} inputs are in the model's own data, so they are labelled "
            "already. Give a pool of new inputs."
        )
    if len(rows) < count:
        warnings.warn(f"Only {len(rows):,} inputs are distinct and not labelled.", stacklevel=3)
    return rows


def _labelled(model: Ensemble, data_dir: str | None) -> np.ndarray:
    """Returns the hashes of the rows that the model knows, and of its data as that is now."""
    spec = model.spec
    found = [np.zeros(0, np.uint64), *spec.provenance.rows.values()]
    try:
        with warnings.catch_warnings(action="ignore"):  # Training has given these warnings.
            data = current_data(spec, data_dir=data_dir)
    except InputError:
        warnings.warn(
            "The model's data cannot be read, so only its training and validation rows count as "
            "labelled. Keep its test rows out of the pool.",
            stacklevel=3,
        )
    else:
        splits = data.train, data.validation, data.test
        found += [row_hashes(split.inputs) for split in splits if split]
    return np.concatenate(found)

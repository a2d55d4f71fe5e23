"""Cross-validation, which lets every training row help to calibrate."""

import dataclasses
import logging

import numpy as np

from uqjax.core.provenance import IN_MEMORY
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.errors import InputError
from uqjax.evaluation.evaluate import Fold, Folds
from uqjax.inputs.lazy import subset
from uqjax.options import check_range
from uqjax.runs.fit import prepare, train
from uqjax.runs.journal import Saving
from uqjax.storage.buckets import as_path
from uqjax.training.checks import check_folds

log = logging.getLogger(__name__)


def can_train_again(spec: Spec) -> bool:
    """Whether the run's starting weights can be found. An ensemble in memory is gone."""
    return not (origin := spec.provenance.init) or origin.source != IN_MEMORY


def train_folds(spec: Spec, count: int, dataset: object, data_dir: str | None) -> Folds:
    """Trains a run's job `count` times more, each time without one share of its training rows."""
    check_range("folds", count, 2, 101, whole=True)
    assert spec.provenance.workdir, "Only a stored run can be trained again"
    if not can_train_again(spec):
        raise InputError(
            "Cross-validation needs the run's init, which was an ensemble that no run stores. "
            "Set folds to 0."
        )
    places = {"dataset": dataset, "data_dir": data_dir}
    given = {name: place for name, place in places.items() if place is not None}
    job = prepare(given, as_path(spec.provenance.workdir))
    check_folds(job.spec, has_trained_members=bool(job.inherited))
    total, training = len(job.data.train.inputs), job.spec.training
    if count > total // 2:
        raise InputError(f"{total} training rows are too few for {count} folds.")
    order = np.random.RandomState(0).permutation(total)
    # Every fold trains on as many rows, so that all share one compiled program.
    size = total - -(-total // count)
    if size < training.batch_size:
        raise InputError(
            f"A fold has {size} training rows, fewer than the batch_size of {training.batch_size}. "
            "Use more folds, or set folds to 0."
        )
    spec = dataclasses.replace(
        job.spec, training=dataclasses.replace(training, feature_scores=False)
    )

    def rows(chosen: np.ndarray) -> Split:
        return Split(*(subset(part, np.sort(chosen)) for part in job.data.train))

    folds = []
    for number, held in enumerate(np.array_split(order, count), 1):
        log.info("Training fold %d of %d, to calibrate by cross-validation.", number, count)
        data = dataclasses.replace(job.data, train=rows(order[~np.isin(order, held)][:size]))
        model = train(dataclasses.replace(job, spec=spec, data=data), None, Saving())
        folds.append(Fold(model, rows(held)))
    return Folds(tuple(folds))

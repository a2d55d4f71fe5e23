"""Cross-validation, which lets every training row help to calibrate."""

import dataclasses
import logging
from collections.abc import Iterator

import numpy as np

from uqjax.core.members import Members
from uqjax.data.arrays import Split
from uqjax.errors import InputError
from uqjax.inputs.lazy import subset
from uqjax.options import check_range
from uqjax.training import loop
from uqjax.training.checks import check_folds
from uqjax.training.job import Job

log = logging.getLogger(__name__)


def train_folds(job: Job, count: int) -> Iterator[tuple[Members, Split]]:
    """Trains a job `count` times, each time without one share of its training rows.

    It yields each model, and the share that the model has not seen.
    """
    check_range("folds", count, 2, 101, whole=True)
    check_folds(job.spec, has_trained_members=bool(job.inherited))
    total, batch_size = len(job.data.train.inputs), job.spec.training.batch_size
    if count > total // 2:
        raise InputError(f"{total} training rows are too few for {count} folds.")
    order = np.random.RandomState(0).permutation(total)
    # Every fold trains on as many rows, so that all share one compiled program.
    size = total - -(-total // count)
    if size < batch_size:
        raise InputError(
            f"A fold has {size} training rows, fewer than the batch_size of {batch_size}. "
            "Use more folds, or set folds to 0."
        )

    def rows(chosen: np.ndarray) -> Split:
        return Split(*(subset(part, np.sort(chosen)) for part in job.data.train))

    for number, held in enumerate(np.array_split(order, count), 1):
        log.info("Training fold %d of %d, to calibrate by cross-validation.", number, count)
        data = dataclasses.replace(job.data, train=rows(order[~np.isin(order, held)][:size]))
        yield loop.train_to_end(dataclasses.replace(job, data=data)), rows(held)

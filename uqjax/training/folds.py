"""Cross-validation, which lets every training row help to calibrate."""

import dataclasses
import logging
from collections.abc import Iterator

import numpy as np

from uqjax.core.members import Members
from uqjax.data.arrays import Split
from uqjax.data.holding_out import folds_of
from uqjax.errors import InputError
from uqjax.machine import devices
from uqjax.options import check_range
from uqjax.training import loop
from uqjax.training.checks import check_folds
from uqjax.training.job import Job

log = logging.getLogger(__name__)


def train_folds(job: Job, count: int) -> Iterator[tuple[Members, Split, np.ndarray]]:
    """Trains a job `count` times, each time without one share of its training rows.

    It yields each model, its training rows, and the numbers of the rows that it has not seen.
    """
    check_range("folds", count, 2, 101, whole=True)
    check_folds(job.spec, has_trained_members=bool(job.inherited))
    total = len(job.data.train.inputs)
    if count > total // 2:
        raise InputError(f"{total} training rows are too few for {count} folds.")
    folds = list(folds_of(job.data.train.targets, count, job.data.ties["train"]))
    if len(folds) < 2:
        raise InputError("The training rows have too few groups or times to divide into folds.")
    # Every fold trains on as many rows, so that all share one compiled program.
    size = min(len(kept) for kept, _ in folds)
    if size < job.spec.training.batch_size:
        shards = len(devices.all_devices())
        if size < shards:
            raise InputError(f"A fold has {size} training rows, too few for {shards} devices.")
        training = dataclasses.replace(job.spec.training, batch_size=size - size % shards)
        job = dataclasses.replace(job, spec=dataclasses.replace(job.spec, training=training))

    for number, (kept, held) in enumerate(folds, 1):
        log.info("Training fold %d of %d of a cross-validation.", number, len(folds))
        train = job.data.train.take(np.sort(kept[-size:]))  # With times, these are the latest.
        data = dataclasses.replace(job.data, train=train)
        yield loop.train_to_end(dataclasses.replace(job, data=data)), train, np.sort(held)

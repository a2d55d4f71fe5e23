"""Finds those of a model's own rows that neither it nor its starting weights have learned."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from uqjax.core.members import Members
from uqjax.core.provenance import OWN_TRUNK
from uqjax.core.rows import row_hashes
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.evaluation.validation import Fold, Validation
from uqjax.inputs.lazy import subset
from uqjax.runs.config import is_run, read_config
from uqjax.runs.rows import with_recovered_rows, with_stored_rows
from uqjax.storage.buckets import as_path
from uqjax.training.folds import train_folds
from uqjax.training.job import Job

SEEN_BY_INIT = "The validation data is part of the training split, and init may have trained on it."


def held_out(model: Members, data: Dataset) -> Validation | None:
    """Returns the validation split, without the rows that a run behind the model has learned."""
    if data.validation is None or not (rows := _unseen(model.spec, data.validation)).size:
        return None
    split = Split(*(subset(part, rows) for part in data.validation))
    return Validation((Fold(model, split),))


def for_last_step(job: Job) -> Job:
    """Tells a job on which validation rows its method's `after_training` may choose."""
    spec, data = job.spec, job.data
    has_rows = spec.method.overrides("after_training") and not init_may_have_seen(spec, data)
    unseen = _unseen(spec, data.validation) if has_rows and data.validation else None
    return dataclasses.replace(job, unseen=unseen)


def can_cross_validate(spec: Spec, data: Dataset) -> bool:
    """Whether most training rows are new to the starting weights, which every fold inherits."""
    return 2 * len(_unseen(spec, data.train)) > len(data.train.targets)


def cross_validated(job: Job, count: int) -> Validation:
    """Trains `count` more models, and returns each with the training rows that it has not seen."""
    if not can_cross_validate(job.spec, job.data):
        raise InputError(
            "Cross-validation needs rows that no member has seen, and init may have seen these. "
            "Set folds to 0."
        )
    folds = []
    for model, split in train_folds(job, count):
        if (rows := _unseen(job.spec, split)).size:
            folds.append(Fold(model, Split(*(subset(part, rows) for part in split))))
    return Validation(tuple(folds))


def init_may_have_seen(spec: Spec, data: Dataset) -> bool:
    """Whether the validation rows were cut from a training split that unknown weights predict."""
    *_, first = _chain(spec)
    origin = first.provenance.init
    predicts = origin and origin.source != OWN_TRUNK and not first.training.new_output
    return bool(data.held_out and predicts)


def learned_before(spec: Spec) -> np.ndarray:
    """Returns the hashes of the rows that the runs behind `spec` have learned.

    A run stores them, because those runs may move.
    """
    none = np.zeros(0, np.uint64)
    found = [spec.provenance.rows.get("before", none)]
    for earlier in itertools.islice(_chain(spec), 1, None):
        known = with_recovered_rows(earlier).provenance.rows
        # Where a run held a row out too, an equal training row is a twin that new data can have.
        own = np.setdiff1d(known.get("training", none), known.get("validation", none))
        found += [own, known.get("before", none)]
    return np.unique(np.concatenate(found))


def _unseen(spec: Spec, split: Split) -> np.ndarray:
    """Returns the numbers of the rows that no run behind `spec` has learned."""
    if not (learned := learned_before(spec)).size:
        return np.arange(len(split.targets))
    return np.flatnonzero(~np.isin(row_hashes(split.inputs), learned))


def _chain(spec: Spec) -> Iterator[Spec]:
    """Yields a spec, and then those of the runs behind it, as far as they can be found."""
    seen = set()
    while True:
        yield spec
        if not (init := spec.provenance.init):
            return
        if spec.provenance.in_memory.init:
            spec = spec.provenance.in_memory.init
        elif (path := as_path(init.source)) not in seen and is_run(path):
            seen.add(path)
            spec = with_stored_rows(read_config(path), path)
        else:
            return

"""Finds the rows of a model's data that neither it nor its starting weights have learned.

The runs "behind" a model are its `init`, that run's `init`, and so on.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from uqjax.core.provenance import OWN_TRUNK
from uqjax.core.rows import are_files, row_hashes
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.features import fit_known
from uqjax.evaluation.validation import Fold, Validation
from uqjax.runs.config import is_run, read_config
from uqjax.runs.rows import with_recovered_rows, with_stored_rows
from uqjax.storage.buckets import as_path
from uqjax.training.checks import NoFoldsError
from uqjax.training.folds import train_folds
from uqjax.training.job import Job

SEEN_BY_INIT = "the validation rows are part of the training split, which init may have trained on"
CHOSE_THE_EPOCH = "all the validation rows chose the epoch"


def held_out(model: Ensemble, data: Dataset) -> Validation | None:
    """Returns the validation rows that neither the model nor a run behind it has learned from.

    If the only rows chose the epoch, or `init` may have seen them, the result has a `flaw`.
    """
    if data.validation is None:
        return None
    flaw = SEEN_BY_INIT if init_may_have_seen(model.spec, data) else None
    stopping, rows = data.validation_rows(model.spec.stopping_share)
    if not rows.size:
        rows, flaw = stopping, flaw or CHOSE_THE_EPOCH
    if not (rows := np.intersect1d(rows, _unseen(model.spec, data.validation))).size:
        return None
    if are_files(data.validation.inputs):
        known = model.spec.provenance.rows
        if len(hashes := known.get("validation", ())) == len(data.validation.targets):
            rows = rows[~np.isin(hashes[rows], known["training"])]
        if not rows.size:
            return None
    fold = Fold(model, data.validation, data.ties["validation"].groups)
    return Validation((fold.take(rows),), flaw=flaw)


def refuse_flawed(validation: Validation) -> None:
    if validation.flaw:
        raise InputError(
            f"No decision is fitted, because {validation.flaw}. Name unseen rows with "
            "validation_split in training, or give them to uqjax.calibrate as validation."
        )


def with_unseen_rows(job: Job) -> Job:
    """Returns the job with the validation rows that its method's `after_training` may use."""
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
        raise NoFoldsError("needs rows that no member has seen, and init may have seen these")
    folds = []
    unseen, groups = _unseen(job.spec, job.data.train), job.data.ties["train"].groups
    for members, train, held in train_folds(job, count):
        if (rows := np.intersect1d(held, unseen)).size:
            model = Ensemble.of(members, fit_known(members, train))
            folds.append(Fold(model, job.data.train, groups).take(rows))
    return Validation(tuple(folds))


def init_may_have_seen(spec: Spec, data: Dataset) -> bool:
    """Whether the validation rows come from a training split that outside weights may know."""
    return data.held_out and is_from_outside(spec)


def is_from_outside(spec: Spec) -> bool:
    """Whether the first run behind `spec` began from a weights file and kept its output layer.

    A run stores the answer, because the runs behind it may move.
    """
    for first in _ancestry(spec):
        if first.provenance.from_outside is not None:
            return first.provenance.from_outside
    origin = first.provenance.init
    return bool(origin and origin.source != OWN_TRUNK and not first.training.new_output)


def learned_before(spec: Spec) -> np.ndarray:
    """Returns the hashes of the rows that the runs behind `spec` have learned.

    A run stores them, because those runs may move.
    """
    none = np.zeros(0, np.uint64)
    found = [spec.provenance.rows.get("before", none)]
    for earlier in itertools.islice(_ancestry(spec), 1, None):
        known = with_recovered_rows(earlier).provenance.rows
        # A row in both splits is a natural duplicate, as new data has too, so it counts as unseen.
        own = np.setdiff1d(known.get("training", none), known.get("validation", none))
        # A run of format 2 records no such rows, and all its validation rows chose the epoch.
        stopping = known.get("stopping", known.get("validation", none))
        found += [own, known.get("before", none), stopping if earlier.stopping_share else none]
    return np.unique(np.concatenate(found))


def _unseen(spec: Spec, split: Split) -> np.ndarray:
    """Returns the numbers of the rows that no run behind `spec` has learned."""
    if not (learned := learned_before(spec)).size:
        return np.arange(len(split.targets))
    return np.flatnonzero(~np.isin(row_hashes(split.inputs), learned))


def _ancestry(spec: Spec) -> Iterator[Spec]:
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

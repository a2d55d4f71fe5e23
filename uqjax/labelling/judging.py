"""Predicts labelled rows, each with a model that has not learned it."""

import contextlib
import dataclasses
import math
import warnings
from typing import Any

import numpy as np
from scipy import sparse

from uqjax.core.provenance import Origin
from uqjax.core.rows import row_hashes
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.holding_out import Ties
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.inference.predict import predictions_of, with_scaling_alone
from uqjax.inputs.lazy import subset
from uqjax.runs.fit import prepare_again
from uqjax.runs.rows import with_recovered_rows
from uqjax.runs.unseen_rows import is_from_outside, learned_before
from uqjax.training.checks import NoFoldsError
from uqjax.training.defaults import FOLDS
from uqjax.training.folds import train_folds
from uqjax.training.job import Job
from uqjax.training.run_data import current_data

_HEAD_STEPS, _LEAST_EPOCHS, _HEAD_DROPOUT = 1200, 10, 0.6


def unseen_log_probs(
    model: Ensemble, given: Split, hashes: np.ndarray, **place: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of the rows that can be judged, and their log-probabilities `[N, C]`.

    If the model has learned any, its training is cross-validated. `place` says where its data is.
    """
    # A second view of each row would not be among the cached features.
    one_view = model.calibration.sampling.changed(model.spec, views=1)
    model = with_scaling_alone(model.with_decisions(model.calibration.decisions, one_view))
    is_learned = _are_learned(model.spec, hashes, place)
    if not (count := is_learned.sum()):
        return np.arange(len(hashes)), _log_probs(model, given.inputs)
    try:
        return np.arange(len(hashes)), _cross_validated(model, given, hashes, place)
    except NoFoldsError as error:
        why = (
            f"The model has learned {count:,} of these {len(hashes):,} rows, so they need "
            f"cross-validation, which {error.reason}."
        )
    if 2 * count > len(hashes):
        raise InputError(
            f"{why} Give other rows, or train a built-in model on these, from scratch or from "
            "general pretrained weights."
        )
    warnings.warn(f"{why} They are left out.", stacklevel=4)
    rows = np.flatnonzero(~is_learned)
    return rows, _log_probs(model, subset(given.inputs, rows))


def _are_learned(spec: Spec, hashes: np.ndarray, place: dict[str, Any]) -> np.ndarray:
    known = with_recovered_rows(spec).provenance.rows.get("training", hashes)
    if is_from_outside(spec):  # Such weights list no rows, and may know all the training split.
        with contextlib.suppress(InputError):
            known = np.r_[known, row_hashes(current_data(spec, **place).train.inputs)]
    return np.isin(hashes, known)


def _cross_validated(
    model: Ensemble, given: Split, hashes: np.ndarray, place: dict[str, Any]
) -> np.ndarray:
    if np.isin(hashes, learned_before(model.spec)).any():
        raise NoFoldsError("needs rows that no member has seen, and init has seen these")
    job, own_hashes = _job_again(model.spec, place)
    twins = _twins(hashes, given.targets, own_hashes, job.data.train.targets)
    found = np.zeros((len(hashes), model.task.num_outputs), np.float32)
    for number, (members, _, held) in enumerate(train_folds(_held_back(job), FOLDS)):
        # No fold has learned the rows without a twin, so the first one judges those too.
        rows = np.flatnonzero(np.isin(twins, held) | (twins < 0) & (number == 0))
        if rows.size:
            judge = Ensemble.of(members).replace(calibration=model.calibration)
            found[rows] = _log_probs(judge, subset(given.inputs, rows))
    return found


def _job_again(spec: Spec, place: dict[str, Any]) -> tuple[Job, np.ndarray]:
    """Returns the model's job on its data as that is now, and the hashes of its training rows."""
    now = current_data(spec, **place)
    spec = spec.with_provenance(dataset=Origin(spec.provenance.dataset.source, now.sha256))
    job = prepare_again(spec, **place, stream=True)  # Files are hashed before they are decoded.
    hashes, groups = row_hashes(job.data.train.inputs), job.data.ties["train"].groups
    if not spec.kind.has_prototypes:  # Equal rows of a table are separate cases, and no copies.
        groups = together(hashes, groups)
    # Times are left out, because folds in time would never judge the first rows.
    own: Any = {"test": None, "ties": job.data.ties | {"train": Ties(groups)}}
    data = dataclasses.replace(job.data, **own, reading=spec.provenance.reading)
    return dataclasses.replace(job, data=data.decoded_for_training()), hashes


def together(hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Numbers the sets of rows that belong together, because they are copies or of one group."""
    if groups is None:
        return hashes
    copy, group = (np.unique(each, return_inverse=True)[1] for each in (hashes, groups))
    size = len(copy)
    links = sparse.coo_array((np.ones(size), (copy, size + group)), (2 * size, 2 * size))
    return sparse.csgraph.connected_components(links, directed=False)[1][copy]


def _twins(
    hashes: np.ndarray, labels: np.ndarray, own_hashes: np.ndarray, own_labels: np.ndarray
) -> np.ndarray:
    """Returns for each row the training row with its inputs, or -1. Equal labels come first."""
    with_label = _matches(
        hashes ^ labels.astype(np.uint64), own_hashes ^ own_labels.astype(np.uint64)
    )
    return np.where(with_label < 0, _matches(hashes, own_hashes), with_label)


def _matches(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Finds each key in `known`, or gives -1. Equal keys take its equal entries in turn."""
    order, known_order = np.argsort(keys), np.argsort(known)
    turn = np.argsort(order) - np.searchsorted(keys[order], keys)
    first, end = (np.searchsorted(known[known_order], keys, side) for side in ("left", "right"))
    places = first + turn % (end - first).clip(1)
    return np.where(end > first, known_order.take(places, mode="clip"), -1)


def _held_back(job: Job) -> Job:
    """Gives heads on a frozen trunk less time and more dropout, lest they learn wrong labels."""
    training = job.spec.training
    if not (training.new_output and job.spec.trunk.stages):
        return job
    enough = max(math.ceil(_HEAD_STEPS / job.steps_per_epoch), _LEAST_EPOCHS)
    dropout = training.head_dropout and max(training.head_dropout, _HEAD_DROPOUT)
    training = dataclasses.replace(
        training, epochs=min(training.epochs, enough), head_dropout=dropout
    )
    return dataclasses.replace(job, spec=dataclasses.replace(job.spec, training=training))


def _log_probs(model: Ensemble, inputs: Any) -> np.ndarray:
    predictions = predictions_of(model, inputs)
    return np.concatenate([prediction.log_probs for prediction, _ in predictions])

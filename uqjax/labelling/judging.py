"""Predicts labelled rows, each with a model that has not learned it."""

import dataclasses
import math
from typing import Any

import numpy as np

from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.holding_out import Ties
from uqjax.data.stored import Part
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.inference.predict import predictions_of, with_scaling_alone
from uqjax.inputs.lazy import subset
from uqjax.runs.fit import prepare_again
from uqjax.runs.rows import with_recovered_rows
from uqjax.runs.unseen_rows import learned_before
from uqjax.training.checks import NoFoldsError
from uqjax.training.folds import train_folds
from uqjax.training.job import Job

_FOLDS = 5
_HEAD_STEPS, _LEAST_EPOCHS, _HEAD_DROPOUT = 1200, 10, 0.6


def unseen_log_probs(
    model: Ensemble, part: Part, hashes: np.ndarray, *, is_training_data: bool, **place: Any
) -> np.ndarray:
    """Returns the log-probabilities `[N, C]`. `place` tells `prepare_again` where the data is.

    The rows that the model has learned are cross-validated, with the model's own settings.
    """
    # A second view of each row would not be among the cached features.
    one_view = model.calibration.sampling.changed(model.spec, views=1)
    model = with_scaling_alone(model.with_decisions(model.calibration.decisions, one_view))
    known = with_recovered_rows(model.spec).provenance.rows
    is_learned = np.isin(hashes, known.get("training", hashes))
    if is_training_data:  # Weights from outside may have learned it, and they list no rows.
        is_learned |= ~np.isin(hashes, known.get("validation", ()))
    found = np.zeros((len(hashes), model.task.num_outputs), np.float32)
    if (rows := np.flatnonzero(is_learned)).size:
        # Copies of an image or a text share a fold. Equal rows of a table are separate cases.
        # Times are left out, because folds in time would never judge the first rows.
        copies = None if model.spec.kind.has_prototypes else hashes
        ties = Ties(copies if part.groups is None else part.groups).take(rows)
        try:
            if np.isin(hashes[rows], learned_before(model.spec)).any():
                raise NoFoldsError("needs rows that no member has seen, and init has seen these")
            found[rows] = _cross_validated(model, Split(*part[:2]).take(rows), ties, place)
        except NoFoldsError as error:
            raise InputError(
                f"The model has learned {len(rows):,} of these rows, so they need "
                f"cross-validation, which {error.reason}. Give other rows, or train a built-in "
                "model on these from scratch or from general pretrained weights."
            ) from error
    if (rows := np.flatnonzero(~is_learned)).size:
        found[rows] = _log_probs(model, subset(part.inputs, rows))
    return found


def _cross_validated(model: Ensemble, rows: Split, ties: Ties, place: dict[str, Any]) -> np.ndarray:
    job = _held_back(_job_on(rows, ties, model.spec, place))
    found = np.zeros((len(rows.targets), model.task.num_outputs), np.float32)
    for members, _, held in train_folds(job, _FOLDS):
        judge = Ensemble.of(members).replace(calibration=model.calibration)
        found[held] = _log_probs(judge, subset(job.data.train.inputs, held))
    return found


def _job_on(rows: Split, ties: Ties, spec: Spec, place: dict[str, Any]) -> Job:
    """Returns the job that trained the model, for these rows."""
    job = prepare_again(spec, **place, stream=True)  # Its own images need not be decoded.
    own: Any = {"train": rows, "test": None, "ties": job.data.ties | {"train": ties}}
    data = dataclasses.replace(job.data, **own, reading=spec.provenance.reading)
    return dataclasses.replace(job, data=data.decoded_for_training())


def _held_back(job: Job) -> Job:
    """Gives heads on a frozen trunk less time and more dropout, lest they learn wrong labels."""
    training = job.spec.training
    if not (training.new_output and job.spec.trunk.stages):
        return job
    enough = max(math.ceil(_HEAD_STEPS / max(job.steps_per_epoch, 1)), _LEAST_EPOCHS)
    dropout = training.head_dropout and max(training.head_dropout, _HEAD_DROPOUT)
    training = dataclasses.replace(
        training, epochs=min(training.epochs, enough), head_dropout=dropout
    )
    return dataclasses.replace(job, spec=dataclasses.replace(job.spec, training=training))


def _log_probs(model: Ensemble, inputs: Any) -> np.ndarray:
    predictions = predictions_of(model, inputs)
    return np.concatenate([prediction.log_probs for prediction, _ in predictions])

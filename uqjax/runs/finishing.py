"""What follows training: the features for OOD scores, and the calibration."""

import warnings

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.data.dataset import FEW_ROWS
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.decisions import fit_decisions
from uqjax.evaluation.features import fit_feature_scores
from uqjax.evaluation.validation import Validation
from uqjax.runs import unseen_rows
from uqjax.tasks.decisions import Decisions, Goals
from uqjax.training.job import Job

_MORE_ROWS = "Hold out more with validation_fraction, or use folds."


def finished(members: Members, job: Job, sampling: Sampling) -> Ensemble:
    """Returns the trained model, calibrated for this `sampling` unless it cannot be."""
    training, task = job.spec.training, job.spec.task
    features = fit_feature_scores(members, job.data.train) if training.feature_scores else None
    ensemble, decisions = Ensemble.of(members, features), Decisions()
    if not training.calibrate:
        return ensemble
    try:
        validation = _validation(members, job)
        # The test split comes next, and padding to its batches costs less than compiling twice.
        pad_to = len(job.data.test.targets) if job.data.test else 0
        samples, targets = validation.sampled(sampling, pad_to=pad_to)
        unscaled = task.predict_in_blocks(samples, decisions)
        if reason := task.obstacle_to_scaling(unscaled, targets):
            raise InputError(f"{reason[0].upper()}{reason[1:]}. {_MORE_ROWS}")
        decisions = fit_decisions(task, samples, targets, Goals(calibrate=True), validation.source)
    except InputError as error:  # The training must not be lost over this.
        warnings.warn(f"The model is not calibrated. {error}", stacklevel=2)
    return ensemble.with_decisions(decisions, sampling)


def _validation(members: Members, job: Job) -> Validation:
    spec, data = job.spec, job.data
    if unseen_rows.init_may_have_seen(spec, data):
        raise InputError(f"{unseen_rows.SEEN_BY_INIT} Give unseen rows as validation_split.")
    has_enough = len(data.train.targets) >= FEW_ROWS
    if spec.training.folds and has_enough and unseen_rows.can_cross_validate(spec, data):
        return unseen_rows.cross_validated(job, spec.training.folds)
    validation = unseen_rows.held_out(members, data)
    count = validation.source.num_examples if validation else 0
    if validation is None or count < FEW_ROWS:
        raise InputError(
            f"That takes {FEW_ROWS} unseen validation rows, and there are {count}. "
            + (_MORE_ROWS if has_enough else "Use more data.")
        )
    return validation

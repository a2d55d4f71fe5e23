"""What follows training: the features for OOD scores, and the calibration."""

import warnings
from collections.abc import Mapping
from typing import Any

from uqjax.core.members import Members
from uqjax.core.provenance import key_of
from uqjax.core.sampling import Sampling
from uqjax.data.dataset import FEW_ROWS
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.choosing import chosen_sampling
from uqjax.evaluation.decisions import default_goals, fit_decisions
from uqjax.evaluation.features import fit_known
from uqjax.evaluation.validation import Validation
from uqjax.machine.small_programs import count_values
from uqjax.runs import unseen_rows
from uqjax.tasks.decisions import Decisions
from uqjax.training.job import Job

# Up to this many weights, the folds' models stay in memory, so later decisions need no training.
_MOST_WEIGHTS_TO_HOLD = 2**23


def calibrate_trained(members: Members, job: Job, asked: Mapping[str, Any]) -> Ensemble:
    """Calibrates the trained members. If that fails, it warns and returns them uncalibrated.

    `asked` has the user's sampling options. The others are chosen on the validation rows.
    """
    spec, sampling = job.spec, asked_sampling(job, asked)
    known = fit_known(members, job.data.train)
    ensemble, decisions = Ensemble.of(members, known), Decisions()
    if not spec.training.calibrate:
        return ensemble
    try:
        validation = _validation(ensemble, job)
        if validation.source.folds and count_values(members) <= _MOST_WEIGHTS_TO_HOLD:
            ensemble = ensemble.replace(spec=ensemble.spec.remembering(folds=validation))
        # The test split comes next, and padding to its batches costs less than compiling twice.
        pad_to = len(job.data.test.targets) if job.data.test else 0
        sampling = chosen_sampling(spec, validation, sampling, asked, pad_to=pad_to)
        source = validation.source
        goals = default_goals(spec.task, spec.training.unfamiliar_rate, source.num_examples)
        score = known.scores[0] if goals.unfamiliar_rate else None
        rows = validation.rows(sampling, score, pad_to=pad_to)
        decisions = fit_decisions(spec.task, rows, goals, source)
    except InputError as error:  # The training must not be lost over this.
        warnings.warn(f"The model is not calibrated. {error}", stacklevel=2)
    return ensemble.with_decisions(decisions, sampling)


def asked_sampling(job: Job, asked: Mapping[str, Any]) -> Sampling:
    """Returns the method's sampling under the job's seed, and refuses bad options."""
    return Sampling.default(job.spec, key_of(job.spec.provenance.seed)).changed(job.spec, **asked)


def _validation(model: Ensemble, job: Job) -> Validation:
    spec, data = job.spec, job.data
    has_enough = len(data.train.targets) >= FEW_ROWS
    if spec.training.folds and has_enough and unseen_rows.can_cross_validate(spec, data):
        return unseen_rows.cross_validated(job, spec.training.folds)
    if validation := unseen_rows.held_out(model, data):
        unseen_rows.refuse_flawed(validation)
    count = validation.source.num_examples if validation else 0
    # On fewer rows, a fitted scale does about as much harm as good.
    if validation is None or count < spec.task.least_rows:
        raise InputError(
            f"That takes {spec.task.least_rows} unseen validation rows, and there are {count}. "
            + (_how_to_get_rows(job) if has_enough else "Use more data.")
        )
    return validation


def _how_to_get_rows(job: Job) -> str:
    if unseen_rows.can_cross_validate(job.spec, job.data):
        return "Hold out more with validation_fraction, or use folds."
    return (
        "Rows that init has learned do not count. Train init with folds 0 and a greater "
        "validation_fraction, or give new rows to uqjax.calibrate."
    )

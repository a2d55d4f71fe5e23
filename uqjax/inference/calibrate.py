"""`uqjax.calibrate`, and the rule for when a model's decisions are fitted again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jax import Array

from uqjax.core.rows import count_overlap
from uqjax.core.sampling import SAMPLING_OPTIONS, TRAINING_OPTIONS, Scheme
from uqjax.data.sources import DataLike
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.decisions import default_goals, fit_decisions
from uqjax.inference.validation_rows import ValidationRows
from uqjax.machine.progress import showing_progress
from uqjax.options import check_keywords, from_settings
from uqjax.tasks.decisions import Decisions, Goals


class CannotRefitError(InputError):
    """The model's decisions are for another sampling, and its validation rows are not at hand."""


def calibrate(
    ensemble: Ensemble,
    validation: DataLike | None = None,
    *,
    key: Array | None = None,
    **options: Any,
) -> Ensemble:
    """Fits decisions on rows that the model has not learned, and returns the model with them.

    The model keeps the decisions that it has. If it has no temperature, or if you ask for no other
    decision, the temperatures are fitted too. `save` stores the result, also in the model's run.

    Args:
        ensemble: From `fit` or `load`.
        validation: A pair `(inputs, targets)`, a DataFrame, or other labelled data. By default
            the rows are those of the model's earlier decisions, its validation split or its folds.
        key: The PRNG key of the noise. The decisions hold under any other key too.
        **options: The keywords below.

    Keyword Args:
        coverage: How often conformal sets or intervals are to hold the truth, such as 0.9.
        conformal_score: `"lac"`, `"aps"` or `"raps"`; by default `"lac"`.
        per_class: False covers all classes together, and not each one.
        target_risk: The highest error rate of the answers, which holds with 90% probability. The
            model abstains below some confidence, and on unfamiliar inputs.
        unfamiliar_rate: The share of familiar inputs to flag as unfamiliar, or 0 for no flag.
        calibrate: True fits the temperatures again. False begins from no decisions, and fits none.
        scale_samples: False fits no temperature for the samples before they are averaged.
        folds: Fit by cross-validation with so many folds, or with 0 on the validation split.
        num_samples: As in `sample`. It becomes the model's default, as do the next three.
        sampling_rate: As in `sample`.
        mirror: As in `sample`.
        views: As in `sample`.
        batch_size: As in `evaluate`.
        progress: Whether to show progress on stderr.
    """
    check_model(ensemble, "calibrate")
    known = [*TRAINING_OPTIONS, "sampling_rate", "folds", "batch_size", "progress"]
    check_keywords(options, Goals, known)
    goals = from_settings(Goals, options)
    if goals.calibrate is None and not (goals and ensemble.calibration.decisions.scaling):
        goals = dataclasses.replace(goals, calibrate=True)
    rows = ValidationRows(ensemble, validation, options.get("folds"))
    with showing_progress(options.get("progress", True)):
        if given := rows.hashes:
            count_overlap(ensemble.spec.provenance.rows | given)
        batch_size = options.get("batch_size")
        return fit_goals(ensemble, goals, rows, options | {"key": key}, batch_size=batch_size)


def fit_goals(
    ensemble: Ensemble,
    goals: Goals,
    rows: ValidationRows,
    options: Mapping[str, Any],
    **batching: Any,
) -> Ensemble:
    """Returns the model with the sampling in `options`, and with decisions that hold for it.

    It fits those in `goals`. The model's earlier decisions are never dropped unasked: they are
    fitted again if the samples or the temperatures that they rest on change.
    """
    ensemble.task.check_settings(goals)
    if goals and options.get("stratified") is not None:
        raise InputError("Decisions hold for the model's own masks, so leave out stratified.")
    ensemble = ensemble.uncalibrated() if goals.calibrate is False else ensemble
    old, kept = ensemble.calibration.sampling, ensemble.calibration.decisions
    sampling = old.changed(ensemble.spec, **{n: options.get(n) for n in SAMPLING_OPTIONS})
    is_stale = bool(kept) and not sampling.scheme.draws_like(old.scheme)
    # A refit that only the new sampling causes must use the rows of the earlier decisions.
    is_implicit_refit = is_stale and not goals.fits_scaling
    asks_for_both, earlier = goals.fits_scaling and goals.coverage is not None, kept
    drops_sample_scaling = goals.scale_samples is False and kept.goals.scale_samples
    if is_stale or goals.fits_scaling or drops_sample_scaling:
        goals, kept = goals.added_to(kept.goals), Decisions()
    if goals.unfamiliar_rate is not None and kept.abstention:  # That rests on what is flagged.
        goals = goals.added_to(Goals(target_risk=kept.goals.target_risk))
    if not goals:
        return ensemble.with_decisions(kept, sampling)
    try:
        validation = rows.for_decisions(needs_same_rows=is_implicit_refit)
    except InputError as error:
        if not is_implicit_refit:
            raise
        raise CannotRefitError(
            f"{_mismatch(old.scheme, sampling.scheme)}, and cannot be fitted again. {error} To go "
            "on without them, set calibrate to false. To fit them on other rows, use "
            "uqjax.calibrate with validation."
        ) from error
    task, source = ensemble.task, validation.source
    if goals.fits_scaling and not earlier:
        rate = ensemble.spec.training.unfamiliar_rate
        goals = goals.added_to(default_goals(task, rate, source.num_examples))
    score = kept.distance if goals.target_risk is not None else None
    score = ensemble.calibration.known.scores[0] if goals.unfamiliar_rate else score
    found = validation.rows(sampling, score, **batching)
    # Half of the rows could be too few for a coverage that all of them gave.
    may_halve = asks_for_both or _were_halved(earlier, len(found.targets))
    decisions = fit_decisions(task, found, goals, source, kept, may_halve=may_halve)
    if validation.is_given:
        ensemble = ensemble.replace(spec=ensemble.spec.remembering(validation=rows.given))
    return ensemble.with_decisions(decisions, sampling)


def ready_to_predict(ensemble: Ensemble, options: Mapping[str, Any]) -> Ensemble:
    """Applies the options that `predict` and `export` share: the sampling and the decisions."""
    if (entries := options.get("decisions")) is not None:
        return _with_given_decisions(ensemble.uncalibrated(), entries, options)
    goals = Goals(calibrate=options.get("calibrate"))
    if goals.calibrate and ensemble.calibration.decisions.scaling:
        goals = Goals()
    rows = ValidationRows(ensemble, data_dir=options.get("data_dir"))
    return fit_goals(ensemble, goals, rows, options, batch_size=options.get("batch_size"))


def check_model(ensemble: object, function: str) -> None:
    if not isinstance(ensemble, Ensemble):
        raise InputError(
            f"{function} takes an ensemble from fit or load, not {type(ensemble).__name__}."
        )


def _were_halved(decisions: Decisions, total: int) -> bool:
    """Whether the scaling and the conformal sets were fitted on separate halves of the rows."""
    scaling, conformal = decisions.scaling, decisions.conformal
    if not (scaling and conformal):
        return False
    return scaling.source.num_examples + conformal.source.num_examples <= total


def _with_given_decisions(
    ensemble: Ensemble, entries: Mapping[str, Any], options: Mapping[str, Any]
) -> Ensemble:
    """Applies the `decisions` of `evaluate`'s results. Their rows are unknown, so none is refit."""
    spec, decisions = ensemble.spec, ensemble.task.read_decisions(entries)
    if decisions.distance not in (None, *ensemble.calibration.known.scores):
        raise InputError(
            f"These decisions need {decisions.distance} scores, which the model lacks."
        )
    recorded = [entry["sampling"] for entry in entries.values() if "sampling" in entry]
    fitted_with = [ensemble.calibration.sampling.changed(spec, **each) for each in recorded]
    start = fitted_with[0] if fitted_with else ensemble.calibration.sampling
    sampling = start.changed(spec, **{name: options.get(name) for name in SAMPLING_OPTIONS})
    for each in fitted_with:
        if not sampling.scheme.draws_like(each.scheme):
            raise InputError(
                f"{_mismatch(each.scheme, sampling.scheme)}. Leave that option out, or fit them "
                "again with it in uqjax.calibrate."
            )
    return ensemble.with_decisions(decisions, sampling)


def _mismatch(fitted: Scheme, asked: Scheme) -> str:
    old, new = fitted.options, asked.options
    names = [n for n in ("mirror", "views", "sampling_rate", "num_samples") if old[n] != new[n]]
    if not names:
        return "The decisions hold for the model's own masks"
    return f"The decisions hold for {names[0]}={old[names[0]]}, not {new[names[0]]}"

"""`uqjax.evaluate`, which the commands use too: loads the test data, and scores the model on it."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from uqjax.core.provenance import UNKNOWN
from uqjax.core.rows import are_files, count_overlap, row_hashes
from uqjax.core.sampling import SAMPLING_OPTIONS
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.data.examples import load_ood_sets, open_for
from uqjax.data.options import DataOptions
from uqjax.data.sources import DataLike
from uqjax.data.splits import is_unsplit
from uqjax.data.stored import Stored
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.corruptions import is_corrupted, made_sets, score_corruptions, stored_sets
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.report import about, report
from uqjax.evaluation.scoring import Results
from uqjax.inference.calibrate import CannotRefitError, check_model, fit_goals
from uqjax.inference.validation_rows import ValidationRows, labelled_split
from uqjax.machine.program_room import make_room
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import take
from uqjax.options import check_keywords, check_range, from_settings, names_of
from uqjax.runs.results import labelled
from uqjax.runs.rows import with_recovered_rows
from uqjax.storage.text import TextFormat
from uqjax.tasks.decisions import Decisions, Goals
from uqjax.training.run_data import data_source, is_own_data

_READING = ("data_dir", "target", "text", "test_split", "test_fraction", *names_of(TextFormat))
_OTHERS = ("ood", "ood_split", "corruptions", "num_keys", "validation", "folds")
_BATCHING = ("sampler", "batch_size")


class Evaluation(NamedTuple):
    """The model as it was scored, and its figures. A set of corruptions has no `predictions`."""

    model: Ensemble
    predictions: Predictions | None
    results: Results


def evaluate(
    ensemble: Ensemble, data: DataLike | None = None, *, key: Array | None = None, **options: Any
) -> Results:
    """Scores every example exactly once, and returns the figures of `uqjax evaluate --json`.

    The entry `calibrated` scores what `predict` gives. The others score raw samples, which are
    drawn as `sample` draws them.

    Args:
        ensemble: From `fit`, `calibrate` or `load`.
        data: A pair `(inputs, targets)`, a DataFrame, or a name, path or dict whose test split is
            used. By default, and for the data that the model was trained on, its own test split.
        key: The PRNG key of the noise. All inputs meet the same sampled networks. By default it
            is the one of the model's calibration.
        **options: The keywords below, and those of `calibrate` for further decisions: `calibrate`,
            `scale_samples`, `coverage`, `conformal_score`, `per_class`, `target_risk`,
            `unfamiliar_rate` and `folds`. These are scored, and leave `ensemble` as it is.

    Keyword Args:
        ood: Unfamiliar inputs: an array, a name, a path or a dict. Or a list of several such sets.
        ood_split: The rows of `ood` to use, such as `"test[:2000]"`, or a list with one for each.
        corruptions: Whether to score the test images under five corruptions too, each at five
            severities. The results then have `corruptions`.
        test_split: The rows of `data` to use, likewise.
        test_fraction: The share to test on, of data that has no splits; by default that of `fit`.
        target: The column of a table to predict; by default the one of training.
        text: The column of a table that holds the texts, if that is unclear.
        data_dir: Where data sets by name are.
        num_samples: As in `predict`.
        sampling_rate: As in `predict`.
        mirror: As in `predict`.
        views: As in `predict`.
        stratified: As in `sample`.
        sampler: As in `sample`.
        batch_size: How many examples go to the devices at once. It does not change the result.
        num_keys: Sample with this many keys in all, to report the spread over them.
        validation: As in `calibrate`. With it, or on the model's own data, the results have
            `baseline`, which says whether the method beats one pass with a fitted temperature.
        progress: Whether to show progress on stderr.
    """
    check_keywords(options, _READING, _OTHERS, _BATCHING, SAMPLING_OPTIONS, Goals, ["progress"])
    check_model(ensemble, "evaluate")
    with showing_progress(options.get("progress", True)):
        return evaluate_model(ensemble, data, options | {"key": key}).results


def evaluate_model(
    ensemble: Ensemble,
    data: Any,
    options: Mapping[str, Any],
    *,
    own: Dataset | None = None,
    samples_validation: bool = False,
) -> Evaluation:
    """Evaluates a model as `evaluate` does, and also returns the model and its predictions.

    Args:
        own: The model's own data, if it is in memory already.
        samples_validation: Whether the predictions must include the validation rows' samples.
    """
    make_room()
    options = {name: value for name, value in options.items() if value is not None}
    goals, num_keys = from_settings(Goals, options), options.get("num_keys", 1)
    check_range("num_keys", num_keys, 1, whole=True)
    if options.get("folds") and not goals:
        raise InputError("folds is for fitting decisions, so add one, such as --calibrate.")
    spec, trained = ensemble.spec, ensemble.spec.provenance.reading
    given = {name: getattr(trained, name) for name in ("data_dir", "test_fraction")}
    reading = spec.reading_of_new_data(given | {n: options[n] for n in _READING if n in options})
    is_own = data is None or _is_own(ensemble, data, reading)
    rows = ValidationRows(
        ensemble,
        options.get("validation"),
        options.get("folds"),
        data if is_own else None,
        reading.data_dir,
        own,
    )
    own_test = _own_test_split(rows, data, reading) if is_own else None
    source = own_test or open_for(ensemble.scaling, ensemble.task.form, data, reading)
    batching: dict[str, Any] = {name: options[name] for name in _BATCHING if name in options}
    name = spec.provenance.dataset.source if data is None else data
    raw = ensemble.uncalibrated().calibration.sampling
    raw = raw.changed(spec, **{name: options.get(name) for name in SAMPLING_OPTIONS})

    if isinstance(source, Stored) and is_corrupted(source, reading):
        if goals or "ood" in options or options.get("corruptions") or num_keys > 1:
            raise InputError(
                "ood, corruptions, num_keys and decisions need one split, like test_split=fog_3."
            )
        model, has_decisions = _model_to_score(ensemble, goals, rows, options, batching)
        sets, decisions = stored_sets(model, source, reading), model.calibration.decisions
        results = about(raw.scheme) | score_corruptions(model, raw, sets, **batching)
        results |= {"decisions": decisions.entries} if decisions else {}
        results["calibrated"] |= about(model.calibration.scheme)
        return Evaluation(model, None, labelled(_reportable(results, has_decisions), spec, name))

    test = labelled_split(ensemble, source, reading, "the test inputs")
    ood_sets = load_ood_sets(options.get("ood"), options.get("ood_split"), spec.scaling, reading)
    # Padding a small validation or OOD set costs less than compiling for its size.
    batching["pad_to"] = len(test.targets)
    model, has_decisions = _model_to_score(ensemble, goals, rows, options, batching)
    has_rows = is_own or rows.given is not None or rows.loaded is not None
    wants_rows = samples_validation or (has_rows and raw.scheme.varies)
    validation = rows.for_baseline() if wants_rows else None
    known = (with_recovered_rows(spec, rows.loaded) if rows.loaded else spec).provenance.rows
    groups = rows.own_data.ties["test"].groups if own_test and not reading.test_split else None
    hashes, overlap = row_hashes(test.inputs), {}
    is_copy = np.isin(hashes, known.get("training", hashes[:0]))
    # Where all are copies, the user has asked for the training rows.
    if are_files(test.inputs) and is_copy.any() and not is_copy.all():
        message = f"Leaving out {is_copy.sum():,} of the {len(hashes):,} test images"
        warnings.warn(f"{message}, which are copies of training files.", stacklevel=2)
        new, overlap = np.flatnonzero(~is_copy), {"test_left_out": int(is_copy.sum())}
        test, hashes, groups = test.take(new), hashes[new], take(groups, new)
    overlap |= count_overlap(known | rows.hashes | {"test": hashes})
    is_all = isinstance(source, Stored) and is_unsplit(source) and not reading.test_split
    if is_all and "training" not in known:
        warnings.warn(
            f"Scoring all of {source.name}. If the model was trained on it, test_split=test with "  # type: ignore[union-attr]
            "the test_fraction of training gives the held-out rows; test_split=all silences this.",
            stacklevel=2,
        )
    corrupted = made_sets(model, test) if options.get("corruptions") else None
    predictions, results = report(
        model,
        raw,
        test,
        ood_sets,
        validation,
        num_keys=num_keys,
        scale_samples=goals.scale_samples,
        samples_validation=samples_validation,
        groups=groups,
        **batching,
    )
    results = _reportable(results, has_decisions) | {"overlap": overlap}
    if corrupted:
        results["corruptions"] = score_corruptions(model, raw, corrupted, **batching)
    return Evaluation(model, predictions, labelled(results, spec, name))


def _is_own(ensemble: Ensemble, data: Any, reading: DataOptions) -> bool:
    """Whether `data` is the model's own, to be split as it was in training. A pair is never so."""
    provenance = ensemble.spec.provenance
    if provenance is UNKNOWN or isinstance(data, tuple):
        return False
    is_split_alike = reading.test_fraction == provenance.reading.test_fraction
    return is_split_alike and is_own_data(ensemble.spec, data)


def _own_test_split(rows: ValidationRows, data: Any, reading: DataOptions) -> Split | None:
    own, spec = rows.own_data, rows.model.spec
    if reading.test_split:
        picked = dataclasses.replace(own.reading, test_split=reading.test_split)
        source = data_source(spec) if data is None else data
        return load_dataset(source, spec.task.name, picked, spec.scaling).test
    return own.require_test() if data is None else own.test


def _model_to_score(
    ensemble: Ensemble,
    goals: Goals,
    rows: ValidationRows,
    options: Mapping[str, Any],
    batching: Mapping[str, Any],
) -> tuple[Ensemble, bool]:
    """Returns the model to score, and whether it has all its decisions."""
    try:
        return fit_goals(ensemble, goals, rows, options, **batching), True
    except CannotRefitError as error:
        if goals:
            raise
        # The raw figures need no decision, so they are still worth having.
        warnings.warn(f"There are only raw figures. {error}", stacklevel=2)
        bare = ensemble.with_decisions(Decisions(), ensemble.calibration.sampling)
        return fit_goals(bare, goals, rows, options), False


def _reportable(results: Results, has_decisions: bool) -> Results:
    """Leaves out `calibrated` if the decisions could not be refit, as `predict` would refuse."""
    return {name: value for name, value in results.items() if has_decisions or name != "calibrated"}

"""Evaluating a model on its own data, and what its run stores of that."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqjax.core.provenance import key_of
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.data.sources import GIVEN
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.decisions import Decisions
from uqjax.evaluation.evaluate import predict_and_score
from uqjax.evaluation.predictions import Predictions, read_predictions, write_predictions
from uqjax.evaluation.scoring import Results
from uqjax.machine import hosts
from uqjax.options import from_settings
from uqjax.runs.folds import can_train_again, train_folds
from uqjax.runs.rows import with_recovered_rows
from uqjax.runs.tuning import warn_if_init_saw_validation
from uqjax.storage.buckets import as_path
from uqjax.storage.files import write_json
from uqjax.training.run_data import dataset_of, is_own_data

RESULTS, PREDICTIONS, THRESHOLD = "results.json", "predictions.npz", "threshold.json"


def labelled(results: Results, spec: Spec, dataset: Any, workdir: Path | None) -> Results:
    """Puts the names of what was scored before the figures."""
    name = (
        GIVEN
        if isinstance(dataset, Mapping | tuple) or hasattr(dataset, "columns")
        else str(dataset)
    )
    names = {"method": spec.method.name, "model": spec.architecture.model, "dataset": name}
    return names | {"workdir": workdir and str(workdir)} | results


def files_of(spec: Spec) -> list[Any]:
    """Lists the files behind a run that an output could be mistaken for: its data, and its own."""
    provenance = spec.provenance
    own = [as_path(provenance.workdir) / PREDICTIONS] if provenance.workdir else []
    return [provenance.dataset.source, *own]


def store_results(workdir: Path, predictions: Predictions | None, results: Results) -> None:
    """Keeps the first evaluation, and never replaces it."""
    if predictions and hosts.is_leader() and not (workdir / RESULTS).exists():
        write_predictions(workdir / PREDICTIONS, predictions.averaged())
        write_json(workdir / RESULTS, results)


def stored_results(workdir: Path) -> tuple[Predictions, Results] | None:
    """Reads the averaged predictions and the results from the end of training, if it can."""
    try:
        return read_predictions(workdir / PREDICTIONS), json.loads((workdir / RESULTS).read_bytes())
    except (OSError, ValueError):
        return None


def validation_of(data: Dataset, spec: Spec, is_asked_for: bool = False) -> Split | None:
    """Returns the validation split, if it is asked for or the method has a baseline to beat."""
    if not (is_asked_for or spec.method.num_members > 1 or spec.method.sampling_noise().is_random):
        return None
    warn_if_init_saw_validation(data, spec, "a temperature that is fitted on it is too low")
    return data.validation


def evaluate_model(
    ensemble: Ensemble,
    dataset: Any = None,
    *,
    validate: bool = False,
    folds: int | None = None,
    **options: Any,
) -> tuple[Predictions | None, Results]:
    """Scores a model on `dataset`, or on its own test split.

    Decisions use its validation split, or the `folds` of a cross-validation.
    """
    spec, own = ensemble.spec, None
    provenance, wanted = spec.provenance, from_settings(Decisions, options)
    if folds and not wanted:
        raise InputError("folds is for fitting decisions, so add one, such as --calibrate.")
    folds = spec.training.folds if folds is None and wanted and can_train_again(spec) else folds
    validate = validate or bool(wanted)
    options = {
        n: getattr(provenance.reading, n) for n in ("data_dir", "target", "test_fraction")
    } | options
    options.setdefault("key", key_of(provenance.seed))
    source = provenance.dataset.source if dataset is None else dataset
    is_own = dataset is None or (not isinstance(dataset, tuple) and is_own_data(spec, dataset))
    if is_own or validate:
        own = dataset_of(spec, dataset if is_own else None, options["data_dir"])
        ensemble = ensemble.replace(spec=with_recovered_rows(spec, own))
    if own and is_own and "test_split" in options:
        reading = dataclasses.replace(own.reading, test_split=options.pop("test_split"))
        own = dataclasses.replace(
            own, test=load_dataset(source, spec.task.name, reading, spec.scaling).test
        )
    test = own.require_test() if own and is_own else source
    validation: Any = validation_of(own, spec, validate) if own else None
    if folds:
        wanted.check(spec.task, has_validation=True)  # Before the work, and not after it.
        validation = train_folds(spec, folds, dataset if is_own else None, options["data_dir"])
    predictions, results = predict_and_score(ensemble, test, validation=validation, **options)
    return predictions, labelled(results, spec, source, None)

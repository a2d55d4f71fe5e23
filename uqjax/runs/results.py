"""Evaluating a model on its own data, and what its run stores of that."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqjax.core.ensemble import Ensemble
from uqjax.core.provenance import key_of
from uqjax.core.spec import Spec
from uqjax.data.dataset import load_dataset
from uqjax.data.sources import GIVEN
from uqjax.errors import InputError
from uqjax.evaluation.decisions import Decisions
from uqjax.evaluation.evaluate import predict_and_score
from uqjax.evaluation.predictions import Predictions, read_predictions, write_predictions
from uqjax.evaluation.scoring import Results
from uqjax.machine import hosts
from uqjax.options import from_settings
from uqjax.storage.files import write_json
from uqjax.training.run_data import dataset_of, is_own_data

RESULTS, PREDICTIONS, DECISIONS = "results.json", "predictions.npz", "decisions.json"
THRESHOLD = "threshold.json"
# What is fitted holds only for predictions that are sampled in the same way.
SAMPLING = ("num_samples", "sampling_rate", "seed")


def labelled(results: Results, spec: Spec, dataset: Any, workdir: Path | None) -> Results:
    """Puts the names of what was scored before the figures."""
    name = GIVEN if isinstance(dataset, Mapping | tuple) else str(dataset)
    names = {"method": spec.method.name, "model": spec.architecture.model, "dataset": name}
    return names | {"workdir": workdir and str(workdir)} | results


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


def stored_fit(path: Path, asked: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads stored decisions or a threshold, and their sampling, unless another is `asked` for."""
    if not path.exists():
        return {}, {}
    try:
        fitted = json.loads(path.read_bytes())
        sampling = {name: fitted.pop(name) for name in SAMPLING}
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged. Remove it, and fit it again.") from error
    if other := [name for name, value in sampling.items() if asked.get(name, value) != value]:
        message = f"{path} holds for {other[0]}={sampling[other[0]]}, so it is left out."
        warnings.warn(message, stacklevel=2)
        return {}, {}
    return fitted, sampling


def evaluate_model(
    ensemble: Ensemble, dataset: Any = None, *, validate: bool = False, **options: Any
) -> tuple[Predictions | None, Results]:
    """Scores a model on `dataset`, or on its own test split. Decisions use its validation split."""
    spec, own = ensemble.spec, None
    provenance, validate = spec.provenance, validate or bool(from_settings(Decisions, options))
    options = {
        n: getattr(provenance.reading, n) for n in ("data_dir", "target", "test_fraction")
    } | options
    options.setdefault("key", key_of(provenance.seed))
    source = dataset or provenance.dataset.source
    is_own = not dataset or (not isinstance(dataset, tuple) and is_own_data(spec, dataset))
    if is_own or validate:
        own = dataset_of(spec, dataset if is_own else None, options["data_dir"])
    if own and is_own and "test_split" in options:
        reading = dataclasses.replace(own.reading, test_split=options.pop("test_split"))
        own = dataclasses.replace(
            own, test=load_dataset(source, spec.task.name, reading, spec.scaling).test
        )
    test = own.require_test() if own and is_own else source
    validation = own.validation if own and validate else None
    predictions, results = predict_and_score(ensemble, test, validation=validation, **options)
    return predictions, labelled(results, spec, source, None)

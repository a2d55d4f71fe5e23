"""Evaluating a run, and what it stores of that."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from uqjax.data.dataset import load_dataset
from uqjax.errors import InputError
from uqjax.evaluation.decisions import Decisions
from uqjax.evaluation.evaluate import predict_and_score
from uqjax.evaluation.predictions import Predictions, read_predictions, write_predictions
from uqjax.evaluation.scoring import Results
from uqjax.machine import hosts
from uqjax.runs.config import Config, read_config
from uqjax.runs.run import dataset_of, is_own_data, load
from uqjax.storage.files import write_json

RESULTS, PREDICTIONS, DECISIONS = "results.json", "predictions.npz", "decisions.json"
THRESHOLD = "threshold.json"
# What is fitted holds only for predictions that are sampled in the same way.
SAMPLING = ("num_samples", "sampling_rate", "seed")


def labelled(results: Results, config: Config, dataset: str, workdir: Path) -> Results:
    plan = config.plan
    names = {"method": plan.method.name, "model": plan.architecture.model, "dataset": dataset}
    return names | {"workdir": str(workdir)} | results


def store_results(workdir: Path, predictions: Predictions, results: Results) -> None:
    """Keeps the first evaluation, and never replaces it."""
    if hosts.is_leader() and not (workdir / RESULTS).exists():
        write_predictions(workdir / PREDICTIONS, predictions.averaged())
        write_json(workdir / RESULTS, results)


def stored_results(workdir: Path) -> tuple[Predictions, Results] | None:
    """The averaged predictions and the results from the end of training, if they can be read."""
    try:
        return read_predictions(workdir / PREDICTIONS), json.loads((workdir / RESULTS).read_bytes())
    except (OSError, ValueError):
        return None


def stored_fit(path: Path, asked: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Stored decisions or a threshold, with their sampling; nothing if another is `asked` for."""
    if not path.exists():
        return {}, {}
    try:
        fitted = json.loads(path.read_bytes())
        sampling = {name: fitted.pop(name) for name in SAMPLING}
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged. Remove it, and fit it again.") from error
    if other := [name for name, value in sampling.items() if asked.get(name, value) != value]:
        warnings.warn(
            f"{path} holds for {other[0]}={sampling[other[0]]}, so it is left out.", stacklevel=2
        )
        return {}, {}
    return fitted, sampling


def evaluate_run(
    workdir: Path,
    *,
    dataset: str | None = None,
    seed: int | None = None,
    validate: bool = False,
    **options: Any,
) -> tuple[Predictions | None, Results]:
    """Any decisions among `options` are fitted on the run's own validation split, and stored."""
    config, ensemble = read_config(workdir), load(workdir)
    seed = config.seed if seed is None else seed
    validate = validate or bool(Decisions.among(options))
    options = {
        n: getattr(config.reading, n) for n in ("data_dir", "target", "test_fraction")
    } | options
    source = dataset or config.dataset.source
    is_own, own = not dataset or is_own_data(config, dataset), None
    if is_own or validate:
        own = dataset_of(config, dataset if is_own else None, options["data_dir"])
    if own and is_own and "test_split" in options:
        reading = dataclasses.replace(own.reading, test_split=options.pop("test_split"))
        test = load_dataset(source, ensemble.task.name, reading, ensemble.scaling).test
        own = dataclasses.replace(own, test=test)
    predictions, results = predict_and_score(
        ensemble,
        own.require_test() if own and is_own else source,
        key=jax.random.key(seed),
        validation=own.validation if own and validate else None,
        **options,
    )
    results = labelled(results, config, source, workdir)
    if "decisions" in results and hosts.is_leader():
        sampling = {name: results.get(name) for name in SAMPLING} | {"seed": seed}
        write_json(workdir / DECISIONS, sampling | results["decisions"])
    return predictions, results

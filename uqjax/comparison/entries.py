"""What is compared: runs, ensembles and files of predictions, each with its scores."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uqjax.core.spec import Spec
from uqjax.data.dataset import fingerprint
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.csv_predictions import ScoreFormat
from uqjax.evaluation.predictions import Predictions, read_predictions
from uqjax.evaluation.scoring import Results, score_samples, views_of
from uqjax.inference.evaluate import evaluate_model
from uqjax.runs.config import is_run, read_config
from uqjax.runs.directory import load
from uqjax.runs.results import stored_results
from uqjax.storage.buckets import as_path, is_remote


@dataclasses.dataclass(frozen=True)
class Entry:
    """One scored model.

    Attributes:
        source: Its path, or a description if it has none.
        spec: None for predictions from elsewhere.
        predictions: Averaged over the samples, both raw and calibrated.
    """

    source: str
    spec: Spec | None
    predictions: Predictions
    results: Results


def open_entries(
    models: Sequence[Any], options: Mapping[str, Any], form: ScoreFormat
) -> list[Entry]:
    """Scores each model once. With any `options`, runs are evaluated again."""
    entries: dict[Any, Entry] = {}
    for number, model in enumerate(models, start=1):
        if isinstance(model, Ensemble):
            source = model.spec.provenance.workdir or f"ensemble {number}"
            entries[id(model)] = _evaluated(source, model, options)
        elif not (isinstance(model, str | os.PathLike) or is_remote(model)):
            entries[id(model)] = _scored(f"predictions {number}", model, ScoreFormat())
        elif (path := as_path(model)).is_file():
            is_table = path.suffix.lower() != ".npz"
            entries[path.resolve()] = _scored(str(path), path, form if is_table else ScoreFormat())
        else:
            runs = [path] if is_run(path) else sorted(filter(is_run, path.glob("seed-*"))) or [path]
            entries |= {
                r.resolve(): _of_run(r, options) for r in runs if r.resolve() not in entries
            }
    distinct: dict[Any, Entry] = {}
    for entry in entries.values():  # A copy of a run must not pass for another seed.
        content = fingerprint(jax.tree.leaves(entry.predictions.samples))
        settings = repr(entry.spec.settings) if entry.spec else entry.source
        if (first := distinct.setdefault((content, settings), entry)) is not entry:
            message = f"{entry.source} is a copy of {first.source}, and counts once."
            warnings.warn(message, stacklevel=2)
    return list(distinct.values())


def _of_run(workdir: Path, options: Mapping[str, Any]) -> Entry:
    spec = read_config(workdir)
    if not options and (stored := stored_results(workdir)):
        return Entry(str(workdir), spec, stored[0].averaged(), stored[1])
    return _evaluated(str(workdir), load(workdir), options)


def _evaluated(source: str, ensemble: Ensemble, options: Mapping[str, Any]) -> Entry:
    _, predictions, results = evaluate_model(ensemble, options.get("dataset"), options)
    if predictions is None:
        raise InputError("Runs are compared on one split. Pick one, like --test_split=fog_3.")
    return Entry(source, ensemble.spec, predictions.averaged(), results)


def _scored(source: str, given: Any, form: ScoreFormat) -> Entry:
    predictions = dataclasses.replace(read_predictions(given, form), calibrated=None)
    return Entry(source, None, predictions.averaged(), score_samples(predictions))


def ood_sets(entry: Entry) -> list[Results]:
    if named := entry.results.get("ood_sets"):
        return list(named.values())
    return [entry.results["ood"]] if "ood" in entry.results else []


def check_same_examples(entries: Sequence[Entry]) -> None:
    """Refuses to set figures side by side that come from different examples."""
    if len({views_of(entry.results) for entry in entries if entry.spec}) > 1:
        warnings.warn(
            "The runs predict from different numbers of views of each image. To compare the "
            "methods alone, set views here.",
            stacklevel=2,
        )
    # A file has no fingerprint of its inputs, so every pair of entries is checked.
    for first, second in itertools.combinations(entries, 2):
        different = None
        if _differ(first.results, second.results, "test_sha256") or not _same_targets(
            first, second
        ):
            different = "test data", "--dataset"
        elif any(
            _differ(a, b, "sha256") for a, b in zip(ood_sets(first), ood_sets(second), strict=False)
        ):
            different = "OOD data", "--ood"
        if different:
            raise InputError(
                f"{first.source} and {second.source} were scored on different {different[0]}. "
                f"Compare them apart, or give {different[1]} with data that none was trained on. A "
                "file needs the same examples in the same order, and the same order of classes."
            )


def _differ(first: Results, second: Results, hash_name: str) -> bool:
    shared = first.keys() & second.keys() & {"num_examples", hash_name}
    return any(first[name] != second[name] for name in shared)


def _same_targets(first: Entry, second: Entry) -> bool:
    ours, theirs = first.predictions.targets, second.predictions.targets
    if ours.shape != theirs.shape or first.predictions.task.name != second.predictions.task.name:
        return False
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs)
    # A file's targets may be centred to stay exact in float32, so allow a constant shift.
    rounding = 1e-5 * max(abs(ours).max(), abs(theirs).max())
    return bool((np.ptp(ours - theirs, axis=0) <= rounding).all())

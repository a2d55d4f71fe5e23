"""What a run stores of the evaluation at the end of its training."""

import json
import os
from pathlib import Path
from typing import Any

from uqjax.core.spec import Spec
from uqjax.data.sources import GIVEN
from uqjax.evaluation.predictions import Predictions, read_predictions, write_predictions
from uqjax.evaluation.scoring import Results
from uqjax.machine import hosts
from uqjax.storage.buckets import as_path, is_remote
from uqjax.storage.files import write_json

RESULTS, PREDICTIONS, THRESHOLD = "results.json", "predictions.npz", "threshold.json"


def labelled(results: Results, spec: Spec, dataset: Any, workdir: Path | None = None) -> Results:
    """Returns the results, headed by the names of the method, model, data set and run."""
    name = str(dataset) if isinstance(dataset, str | os.PathLike) or is_remote(dataset) else GIVEN
    names = {"method": spec.method.name, "model": spec.architecture.model, "dataset": name}
    return names | {"workdir": workdir and str(workdir)} | results


def files_of(spec: Spec) -> list[Any]:
    """Lists the files that an output must not replace: the run's data and its predictions."""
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

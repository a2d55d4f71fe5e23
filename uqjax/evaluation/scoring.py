"""From predictions to the figures that commands print."""

import functools
import math
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax import metrics
from uqjax.core.tasks import Task
from uqjax.errors import InputError
from uqjax.evaluation.csv_predictions import ScoreFormat, TopLabels
from uqjax.evaluation.decisions import Decisions, decide
from uqjax.evaluation.figures import FIGURES, REPORT_SEED
from uqjax.evaluation.predictions import (
    Predictions,
    PredictionsLike,
    read_any_predictions,
    read_predictions,
    with_validation,
)
from uqjax.evaluation.top_labels import score_top_labels
from uqjax.machine.stacking import length, take
from uqjax.metrics._checks import checked
from uqjax.options import check_keywords, from_settings

Results = dict[str, Any]


def score(
    predictions: PredictionsLike,
    *,
    from_logits: bool = False,
    validation: PredictionsLike | None = None,
    **options: Any,
) -> Results:
    """Scores predictions from any framework, and returns the figures of `uqjax score --json`.

    Args:
        predictions: An .npz, CSV or Parquet path, or a dict with an .npz file's arrays.
        from_logits: Whether a CSV file holds logits.
        validation: Predictions to fit decisions on, in place of any `val_` arrays.
        **options: The other flags of `uqjax score`, such as `calibrate` and `encoding`.

    >>> score({"probs": [[0.9, 0.1], [0.6, 0.4]], "labels": [0, 1]})["error"]
    0.5
    """
    check_keywords(options, Decisions, ScoreFormat)
    wanted = from_settings(Decisions, options)
    form = from_settings(ScoreFormat, options | {"from_logits": from_logits})
    if wanted or validation is not None:
        test = read_predictions(predictions, form)
    elif isinstance(found := read_any_predictions(predictions, form), TopLabels):
        return score_top_labels(found)
    else:
        test = found
    if validation is not None:
        test = with_validation(test, read_predictions(validation, form))
    wanted.check(test.task, has_validation=test.validation is not None)
    return score_predictions(test, wanted, num_members=1)


def score_predictions(predictions: Predictions, wanted: Decisions, num_members: int) -> Results:
    try:
        return _score(predictions, wanted, num_members)
    except ValueError as error:  # From a metric, which knows nothing of InputError.
        raise InputError(str(error)) from error


def summarise(task: Task, samples: Any, targets: np.ndarray) -> Results:
    """Computes the task's scores, then the means of its per-example uncertainties."""
    return _floats(_summarise(samples, targets, task=task))


def score_ood(task: Task, samples: Any, ood: Any) -> Results:
    """Scores how well uncertainty tells the samples of unfamiliar inputs from the test's."""
    count, auroc = jax.tree.leaves(ood)[0].shape[1], float(_ood_auroc(samples, ood, task=task))
    return {"num_examples": count, "auroc": auroc} | _floats(_ood(samples, ood, task=task))


def ood_aurocs(familiar: Results, unfamiliar: Results) -> Results:
    """Computes the AUROC of each named score, which is higher for unfamiliar inputs."""
    return {
        f"auroc_{n}": float(metrics.auroc(*_pooled(s, unfamiliar[n]))) for n, s in familiar.items()
    }


def by_example(task: Task, samples: Any, targets: np.ndarray) -> dict[str, np.ndarray]:
    return jax.device_get(_by_example(samples, targets, task=task))


@checked
def mean_interval(values: Array | np.ndarray) -> tuple[Array, Array]:
    """The 95% bootstrap interval of the mean over the first axis."""
    mean = functools.partial(jnp.mean, axis=0)
    return metrics.bootstrap(mean, values, key=jax.random.key(REPORT_SEED))[1:]


def _score(predictions: Predictions, wanted: Decisions, num_members: int) -> Results:
    task, samples, targets = predictions.task, predictions.samples, predictions.targets
    curve = []
    for count in _curve_points(length(samples), num_members):
        first, first_ood = take((samples, predictions.ood), slice(count))
        curve.append({"num_samples": count} | summarise(task, first, targets))
        if first_ood is not None:
            curve[-1]["ood_auroc"] = float(_ood_auroc(first, first_ood, task=task))

    results = {"num_examples": len(targets)} | curve[-1]
    results.pop("ood_auroc", None)
    results |= _floats(_more(samples, targets, task=task))
    results["intervals"] = _intervals(by_example(task, samples, targets))
    if predictions.ood is not None:
        results["ood"] = score_ood(task, samples, predictions.ood)
    if wanted:
        results["decisions"] = decide(predictions, wanted)
    return results | {"curve": curve}


def _intervals(values: dict[str, np.ndarray]) -> dict[str, list[float]]:
    bounds = np.array(mean_interval(np.stack(list(values.values()), axis=1)))
    intervals = dict(zip(values, bounds.T.tolist(), strict=True))
    if "error" in values:  # With few mistakes, a bootstrap is far too sure.
        errors = values["error"]
        intervals["error"] = list(
            map(float, metrics.binomial_interval(errors.sum(), len(errors))[1:])
        )
    if "mse" in intervals:
        intervals["rmse"] = list(map(math.sqrt, intervals.pop("mse")))
    return intervals


def _curve_points(num_samples: int, num_members: int) -> list[int]:
    """Every count up to M, then 1, 2, 5, 10, ... passes of every member."""
    passes = [factor * 10**power for power in range(7) for factor in (1, 2, 5)]
    counts = {*range(1, num_members), *(num_members * p for p in passes), num_samples}
    return sorted(count for count in counts if count <= num_samples)


def _floats(figures: dict[str, Array]) -> Results:
    return {name: float(value) for name, value in figures.items()}


# Each function below is one program. Where order shows, it is an OrderedDict: jit sorts a dict.


@checked
def _summarise(samples: Any, targets: Any, *, task: Task) -> dict[str, Array]:
    means = {name: values.mean() for name, values in task.uncertainty(samples).items()}
    return OrderedDict(task.scores(samples, targets) | means)


@checked
def _more(samples: Any, targets: Any, *, task: Task) -> dict[str, Array]:
    return OrderedDict(FIGURES[task.name].more(task, samples, targets))


@functools.partial(jax.jit, static_argnames="task")
def _by_example(samples: Any, targets: Any, *, task: Task) -> dict[str, Array]:
    return FIGURES[task.name].by_example(task, samples, targets)


def _pooled(familiar: Array, unfamiliar: Array) -> tuple[Array, Array]:
    """Scores and labels, with the unfamiliar inputs as the positive class."""
    scores = jnp.concatenate([familiar, unfamiliar])
    return scores, jnp.arange(len(scores)) >= len(familiar)


@checked
def _ood_auroc(samples: Any, ood: Any, *, task: Task) -> Array:
    totals = (task.uncertainty(group)[task.total_uncertainty] for group in (samples, ood))
    return metrics.auroc(*_pooled(*totals))


@checked
def _ood(samples: Any, ood: Any, *, task: Task) -> dict[str, Array]:
    ours, theirs = (
        task.uncertainty(s) | FIGURES[task.name].ood_scores(task, s) for s in (samples, ood)
    )
    scores, is_ood = _pooled(ours.pop(task.total_uncertainty), theirs[task.total_uncertainty])
    return OrderedDict(
        average_precision=metrics.average_precision(scores, is_ood),
        fpr95_ood_positive=metrics.fpr_at_tpr(scores, is_ood),
        fpr95_in_distribution_positive=metrics.fpr_at_tpr(-scores, ~is_ood),
        **{f"auroc_{name}": metrics.auroc(*_pooled(ours[name], theirs[name])) for name in ours},
        **{name: values.mean() for name, values in task.uncertainty(ood).items()},
    )

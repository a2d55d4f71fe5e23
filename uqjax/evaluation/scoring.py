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
from uqjax.errors import InputError
from uqjax.evaluation.blocks import shape_of
from uqjax.evaluation.csv_predictions import ScoreFormat, TopLabels
from uqjax.evaluation.decisions import Decisions, decide
from uqjax.evaluation.figures import FIGURES, REPORT_SEED
from uqjax.evaluation.predictions import (
    Predictions,
    PredictionsLike,
    open_predictions,
    with_samples,
    with_validation,
)
from uqjax.evaluation.running import Arrays, Tally, tally
from uqjax.evaluation.top_labels import score_top_labels
from uqjax.metrics._checks import checked
from uqjax.options import check_keywords, from_settings
from uqjax.tasks import Task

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
    found = open_predictions(predictions, form)
    if isinstance(found, TopLabels) and not wanted and validation is None:
        return score_top_labels(found)
    test = with_samples(found, predictions)
    if validation is not None:
        test = with_validation(test, with_samples(open_predictions(validation, form), validation))
    wanted.check(test.task, has_validation=test.validation is not None)
    return score_predictions(test, wanted, num_members=1)


def score_predictions(predictions: Predictions, wanted: Decisions, num_members: int) -> Results:
    try:
        return _score(predictions, wanted, num_members)
    except ValueError as error:  # From a metric, which knows nothing of InputError.
        raise InputError(str(error)) from error


def summarise(task: Task, samples: Any, targets: np.ndarray) -> Results:
    """Computes the task's scores, then the means of its per-example uncertainties."""
    return _summary(task, tally(task, samples, targets).means[0])


def score_ood(task: Task, samples: Any, ood: Any) -> Results:
    """Scores how well uncertainty tells the samples of unfamiliar inputs from the test's."""
    return _ood(task, *(tally(task, each, further=True) for each in (samples, ood)))


def ood_aurocs(familiar: Results, unfamiliar: Results) -> Results:
    """Computes the AUROC of each named score, which is higher for unfamiliar inputs."""
    return {f"auroc_{name}": _auroc(ours, unfamiliar[name]) for name, ours in familiar.items()}


def by_example(task: Task, samples: Any, targets: np.ndarray) -> Arrays:
    """Returns the figures `[N]` whose means get error bars."""
    return _with_intervals(task, tally(task, samples, targets))


@checked
def mean_interval(values: Array | np.ndarray) -> tuple[Array, Array]:
    """The 95% bootstrap interval of the mean over the first axis."""
    mean = functools.partial(jnp.mean, axis=0)
    return metrics.bootstrap(mean, values, key=jax.random.key(REPORT_SEED))[1:]


def _score(predictions: Predictions, wanted: Decisions, num_members: int) -> Results:
    results, curve = _figures(predictions, num_members)
    if wanted:
        results["decisions"] = decide(predictions, wanted)
    return results | {"curve": curve}


def _figures(predictions: Predictions, num_members: int) -> tuple[Results, list[Results]]:
    """Returns the figures of all samples, and the curve of those of the first few."""
    task, samples, targets = predictions.task, predictions.samples, predictions.targets
    counts = _curve_points(shape_of(samples)[0], num_members)
    test = tally(task, samples, targets, counts, further=True)
    curve = [
        {"num_samples": count} | _summary(task, means)
        for count, means in zip(counts, test.means, strict=True)
    ]
    results = {"num_examples": len(targets)} | curve[-1]
    results |= _floats(FIGURES[task.name].more(task, samples, targets, test))
    results["intervals"] = _intervals(_with_intervals(task, test))
    if predictions.ood is not None:
        ood = tally(task, predictions.ood, counts=counts, further=True)
        results["ood"] = _ood(task, test, ood)
        for point, ours, theirs in zip(curve, test.uncertainty, ood.uncertainty, strict=True):
            point["ood_auroc"] = _auroc(ours, theirs)
    return results, curve


def _summary(task: Task, means: Arrays) -> Results:
    figures = FIGURES[task.name]
    return _floats(figures.scores(means) | {name: means[name] for name in figures.uncertainties})


def _with_intervals(task: Task, found: Tally) -> Arrays:
    return {name: found.by_example[name] for name in FIGURES[task.name].with_intervals}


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


def _floats(figures: dict[str, Any]) -> Results:
    return {name: float(value) for name, value in figures.items()}


def _ood(task: Task, test: Tally, ood: Tally) -> Results:
    names, total = FIGURES[task.name].uncertainties, task.total_uncertainty
    # The score that is named after the confidence is 1 minus it, so as to rise with the others.
    others = {"confidence" if n == "doubt" else n: n for n in ood.by_example if n != total}
    ours, theirs = ({new: t.by_example[old] for new, old in others.items()} for t in (test, ood))
    totals = test.by_example[total], ood.by_example[total]
    return (
        {"num_examples": len(totals[1]), "auroc": _auroc(*totals)}
        | _floats(_detection(*_pooled(*totals)))
        | ood_aurocs(ours, theirs)
        | _floats({name: ood.means[-1][name] for name in names})
    )


def _auroc(familiar: np.ndarray, unfamiliar: np.ndarray) -> float:
    return float(metrics.auroc(*_pooled(familiar, unfamiliar)))


def _pooled(familiar: np.ndarray, unfamiliar: np.ndarray) -> tuple[Any, Any]:
    """Scores and labels, with the unfamiliar inputs as the positive class."""
    scores = np.concatenate([familiar, unfamiliar])
    return scores, np.arange(len(scores)) >= len(familiar)


@checked
def _detection(scores: Array, is_ood: Array) -> dict[str, Array]:
    return OrderedDict(  # Jit would sort a dict.
        average_precision=metrics.average_precision(scores, is_ood),
        fpr95_ood_positive=metrics.fpr_at_tpr(scores, is_ood),
        fpr95_in_distribution_positive=metrics.fpr_at_tpr(-scores, ~is_ood),
    )

"""Scores samples: `uqjax.score`, and the figures that the commands print."""

import dataclasses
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
from uqjax.evaluation.csv_predictions import ScoreFormat, TopLabels
from uqjax.evaluation.decisions import NO_VALIDATION, Rows, fit_decisions
from uqjax.evaluation.predictions import (
    Predictions,
    PredictionsLike,
    open_predictions,
    with_samples,
    with_validation,
)
from uqjax.evaluation.top_labels import score_top_labels
from uqjax.machine.blocks import shape_of
from uqjax.metrics._checks import checked
from uqjax.options import check_keywords, from_settings
from uqjax.resources import for_this_memory
from uqjax.tasks import Task
from uqjax.tasks.base import REPORT_SEED, Arrays, Prediction, Samples, Tally
from uqjax.tasks.decisions import Decisions, Goals

Results = dict[str, Any]
# The scores that tables and plots show for each severity of a corruption.
UNDER_CORRUPTION = ("error", "rmse", "nll", "ece")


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
    check_keywords(options, Goals, ScoreFormat)
    goals = from_settings(Goals, options)
    form = from_settings(ScoreFormat, options | {"from_logits": from_logits})
    found = open_predictions(predictions, form)
    if isinstance(found, TopLabels) and not goals and validation is None:
        return score_top_labels(found)
    test = with_samples(found, predictions)
    if validation is not None:
        test = with_validation(test, with_samples(open_predictions(validation, form), validation))
    test.task.check_settings(goals)
    for samples in (test.samples, test.ood, test.validation and test.validation[0]):
        if samples is not None:
            _check_size(shape_of(samples), test.task, has_decisions=bool(goals))
    if not goals:
        return score_samples(test)
    if test.validation is None:
        raise InputError(f"{NO_VALIDATION} Give validation, or add val_ arrays to the file.")
    decisions = fit_decisions(test.task, Rows(*test.validation), goals)
    return score_samples(test) | score_calibrated(test, decisions)[1]


def _check_size(shape: tuple[int, ...], task: Task, *, has_decisions: bool) -> None:
    """Refuses what would not fit. Samples are read in blocks, but some figures are held whole."""
    samples, examples, width = *shape[:2], math.prod(shape[2:])
    sizes = [("examples", examples, 4_000_000), ("values for one example", samples * width, 10**7)]
    if has_decisions:
        sizes.append(("values in one sample", examples * width, (5 if task.classes else 1) * 10**7))
    for name, count, usual in sizes:
        if count > (limit := for_this_memory(usual)):
            raise InputError(
                f"The predictions have {count:,} {name}, and the limit for this job's memory is "
                f"{limit:,}. Score a part of them."
            )


def score_samples(predictions: Predictions, num_members: int = 1) -> Results:
    """Returns the figures of all raw samples, and the curve of those of the first few."""
    task, samples, targets = predictions.task, predictions.samples, predictions.targets
    counts = _curve_points(shape_of(samples)[0], num_members)
    test = task.tally(samples, targets, counts)
    points = zip(counts, _summaries(task, test), strict=True)
    curve = [{"num_samples": count} | summary for count, summary in points]
    results = {"num_examples": len(targets)} | curve[-1] | _further_scores(task, samples, test)
    if predictions.ood is not None:
        ood = task.tally(predictions.ood, counts=counts)
        results["ood"] = _ood_scores(task, test, ood)
        for point, ours, theirs in zip(curve, test.uncertainty.T, ood.uncertainty.T, strict=True):
            point["ood_auroc"] = _auroc(ours, theirs)
    return results | {"curve": curve}


def score_calibrated(
    predictions: Predictions, decisions: Decisions, distance: np.ndarray | None = None
) -> tuple[Predictions, Results]:
    """Applies the decisions, and scores what a user gets: the entries `calibrated` and `decisions`.

    It also returns the predictions, with their `calibrated` sample.
    """
    task, targets = predictions.task, predictions.targets
    prediction = task.predict_in_blocks(predictions.samples, decisions, distance)
    sample, scorer = task.as_samples(prediction), task.of_predictions
    tally = scorer.tally(sample, targets)
    scores = _at_all_samples(scorer.main_scores(tally)) | _further_scores(scorer, sample, tally)
    results: Results = {"calibrated": scores}
    if decisions:
        tested = task.score_decisions(prediction, targets, scores)
        if decisions.unfamiliar:
            tested["unfamiliar"] = {"flagged": prediction.unfamiliar.mean()}
        if decisions.conformal and decisions.conformal["coverage"] == task.default_coverage:
            scores |= {f"{name}_95": x for name, x in tested["conformal"].items()}
        entries = decisions.entries.items()
        results["decisions"] = {n: entry | {"test": _floats(tested[n])} for n, entry in entries}
    return dataclasses.replace(predictions, calibrated=sample), results


def scores_of_tally(task: Task, tally: Tally) -> Results:
    """Returns all scores from a tally alone. Segmentation can, as it needs no samples for them."""
    return _at_all_samples(task.main_scores(tally)) | _further_scores(task, None, tally)


def is_scaled(results: Results) -> bool:
    """Whether these are the results of a calibrated model, as opposed to one with no scaling."""
    return "scaling" in results.get("decisions", {})


def views_of(results: Results) -> int:
    """Returns how many views of an input `predict` averages. Older results have only `mirror`."""
    how = results | results.get("calibrated", {})
    return how.get("views", 2 if how.get("mirror") else 1)


def summarise(task: Task, samples: Samples, targets: np.ndarray) -> Results:
    """Computes the task's main scores, then the means of its uncertainties."""
    return _summaries(task, task.tally(samples, targets))[0]


def summarise_prediction(task: Task, prediction: Prediction, targets: np.ndarray) -> Results:
    """Computes the main scores of what `Task.predict` gave."""
    scorer = task.of_predictions
    return _at_all_samples(scorer.main_scores(scorer.tally(task.as_samples(prediction), targets)))


def score_ood(task: Task, samples: Samples, ood: Samples) -> Results:
    """Scores how well uncertainty tells the samples of unfamiliar inputs from the test's."""
    return _ood_scores(task, task.tally(samples), task.tally(ood))


def ood_aurocs(familiar: Results, unfamiliar: Results) -> Results:
    """Computes the AUROC of each named score, which is higher for unfamiliar inputs."""
    return {f"auroc_{name}": _auroc(ours, unfamiliar[name]) for name, ours in familiar.items()}


def mean_intervals(values: Arrays) -> dict[str, list[float]]:
    """Returns the 95% bootstrap interval of the mean of each figure `[N]`."""
    bounds = np.array(_bootstrap(np.stack(list(values.values()), axis=1)))
    return dict(zip(values, bounds.T.tolist(), strict=True))


@checked
def _bootstrap(values: Array | np.ndarray) -> tuple[Array, Array]:
    mean = functools.partial(jnp.mean, axis=0)
    return metrics.bootstrap(mean, values, key=jax.random.key(REPORT_SEED))[1:]


def _summaries(task: Task, tally: Tally) -> list[Results]:
    columns = task.main_scores(tally) | {name: tally.means[name] for name in task.uncertainties}
    rows = zip(*columns.values(), strict=True)
    return [_floats(dict(zip(columns, row, strict=True))) for row in rows]


def _further_scores(task: Task, samples: Samples, tally: Tally) -> Results:
    of_means = mean_intervals({name: tally.by_example[name] for name in task.losses})
    scores = _floats(task.further_scores(samples, tally))
    return scores | {"intervals": task.intervals(tally, of_means)}


def _curve_points(num_samples: int, num_members: int) -> list[int]:
    """Returns the curve's sample counts: one member at a time, then 1, 2, 5, ... passes of all."""
    passes = [factor * 10**power for power in range(7) for factor in (1, 2, 5)]
    counts = {*range(1, num_members), *(num_members * p for p in passes), num_samples}
    return sorted(count for count in counts if count <= num_samples)


def _floats(figures: dict[str, Any]) -> Results:
    return {name: float(value) for name, value in figures.items()}


def _at_all_samples(by_count: Arrays) -> Results:
    return {name: float(values[-1]) for name, values in by_count.items()}


def _ood_scores(task: Task, test: Tally, ood: Tally) -> Results:
    others = {name: test.by_example[name] for name in task.ood_scores if name in test.by_example}
    totals = test.uncertainty[:, -1], ood.uncertainty[:, -1]
    return (
        {"num_examples": len(totals[1]), "auroc": _auroc(*totals)}
        | _floats(_detection(*_pooled(*totals)))
        | ood_aurocs(others, ood.by_example)
        | _at_all_samples({name: ood.means[name] for name in task.uncertainties})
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

"""The figures of a report, from the tally of its samples. Each kind of task has its own."""

import collections
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax import metrics
from uqjax.evaluation.blocks import blocks
from uqjax.evaluation.running import NUM_BINS, Arrays, Tally, mean_correlation
from uqjax.metrics import Gaussian
from uqjax.metrics._calibration import TopLabel, errors_if_calibrated
from uqjax.metrics._checks import checked
from uqjax.tasks import Classification, Regression

# Reports draw from one fixed key, so that they depend on the predictions alone.
REPORT_SEED = 0
_NUM_DRAWS = 200


class Figures(NamedTuple):
    """What is reported for one kind of task.

    Attributes:
        scores: Gives the task's own scores, from the means of a tally.
        more: Gives the further scores of a full report.
        uncertainties: The figures that need no labels.
        with_intervals: The figures whose means get error bars.
    """

    scores: Callable[[Arrays], dict[str, Any]]
    more: Callable[[Any, Any, np.ndarray, Tally], dict[str, Any]]
    uncertainties: tuple[str, ...]
    with_intervals: tuple[str, ...]


def _scores_of_classes(means: Arrays) -> dict[str, Any]:
    return {n: means[n] for n in ("error", "nll", "brier")} | {"ece": abs(means["gaps"]).sum()}


def _more_of_classes(task: Classification, samples: Any, _: Any, found: Tally) -> dict[str, Any]:
    means, rows = found.means[-1], found.by_example
    confidence, correct = rows["confidence"], 1 - rows["error"]
    # The doubt still ranks the examples whose probability has rounded to 1.
    ranked = _of_top_label(confidence, correct, -rows["doubt"] if task.from_logits else confidence)
    figures = {
        "ece_if_calibrated": ranked["ece_if_calibrated"],
        "ece_equal_mass": ranked["ece_equal_mass"],
        "classwise_ece": abs(means["class_gaps"]).sum(axis=1).mean(),
        "max_calibration_error": ranked["max_calibration_error"],
        "brier_top_label": np.square(confidence - correct).mean(dtype=float),
        "aurc": ranked["aurc"],
    }
    if len(samples) == 1:
        return figures
    figures |= {n: means[n] for n in ("expected_entropy", "probability_variance", "disagreement")}
    return figures | {"correlation": mean_correlation(task, samples, means["squares"])}


@checked
def _of_top_label(confidence: Any, correct: Any, ranks: Any) -> dict[str, Array]:
    rows = TopLabel(confidence, correct, jnp.ones(confidence.shape, bool))
    key = jax.random.key(REPORT_SEED)
    drawn = errors_if_calibrated(confidence, rows.weights, key, NUM_BINS, "width", _NUM_DRAWS)
    return {
        "ece_if_calibrated": drawn.mean(),
        "ece_equal_mass": rows.expected_error(NUM_BINS, "mass"),
        "max_calibration_error": rows.maximum_error(NUM_BINS, "width"),
        "aurc": metrics.aurc(correct, jnp.ones_like(correct), confidence=ranks),
    }


def _scores_of_values(means: Arrays) -> dict[str, Any]:
    return {"rmse": math.sqrt(means["mse"])} | {n: means[n] for n in ("nll", "gaussian_nll")}


def _more_of_values(task: Regression, samples: Any, targets: Any, _: Tally) -> dict[str, Any]:
    figures: dict[str, float] = collections.defaultdict(float)
    for rows, block in blocks(samples):
        share = (rows.stop - rows.start) / len(targets)
        for name, value in _of_mixtures(block, targets[rows]).items():
            figures[name] += share * float(value)
    return figures


@checked
def _of_mixtures(samples: Gaussian, targets: Array) -> dict[str, Array]:
    bounds = metrics.prediction_interval(metrics.mixture_moments(samples), level=0.95)
    return collections.OrderedDict(  # Jit would sort a dict.
        crps=metrics.mixture_crps(samples, targets),
        coverage_95=metrics.interval_coverage(bounds, targets),
        width_95=metrics.interval_width(bounds),
    )


FIGURES = {
    "classification": Figures(
        _scores_of_classes,
        _more_of_classes,
        ("entropy", "mutual_information"),
        ("brier", "error", "nll"),
    ),
    "regression": Figures(
        _scores_of_values,
        _more_of_values,
        ("variance", "aleatoric_variance", "epistemic_variance"),
        ("mse", "nll"),
    ),
}

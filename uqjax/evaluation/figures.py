"""The figures that a report adds to a task's own scores. Each kind of task has three functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from uqjax import metrics
from uqjax.core.tasks import Classification, Regression
from uqjax.metrics import Gaussian
from uqjax.metrics._regression import log_mixture_density

# Reports draw from one fixed key, so that they depend on the predictions alone.
REPORT_SEED = 0


class Figures(NamedTuple):
    """Further scores; the per-example values whose means get error bars; further OOD scores."""

    more: Callable[[Any, Any, Array], dict[str, Array]]
    by_example: Callable[[Any, Any, Array], dict[str, Array]]
    ood_scores: Callable[[Any, Any], dict[str, Array]]


def _more_of_classes(task: Classification, samples: Array, labels: Array) -> dict[str, Array]:
    mean, key = task.average(samples), jax.random.key(REPORT_SEED)
    form: dict[str, Any] = {"from_logits": task.from_logits}
    figures = {
        "ece_if_calibrated": metrics.ece_if_calibrated(mean, key=key, **form).value,
        "ece_equal_mass": metrics.expected_calibration_error(mean, labels, binning="mass", **form),
        "classwise_ece": metrics.classwise_calibration_error(mean, labels, **form),
        "max_calibration_error": metrics.maximum_calibration_error(mean, labels, **form),
        "brier_top_label": metrics.brier_score(mean, labels, top_label=True, **form),
        "aurc": metrics.aurc(mean, labels, **form),
    }
    if (count := len(samples)) == 1:
        return figures
    correlation = metrics.member_correlation(samples, **form)
    return figures | {
        "expected_entropy": metrics.expected_entropy(samples, **form).mean(),
        "probability_variance": metrics.probability_variance(samples, **form).mean(),
        "disagreement": metrics.disagreement(samples, **form).mean(),
        "correlation": (correlation.sum() - count) / (count * (count - 1)),
    }


def _classes_by_example(task: Classification, samples: Array, labels: Array) -> dict[str, Array]:
    def of_one(mean: Array, label: Array) -> dict[str, Array]:
        scores = {"error": metrics.error_rate, "nll": metrics.nll, "brier": metrics.brier_score}
        return {name: f(mean, label, from_logits=task.from_logits) for name, f in scores.items()}

    return jax.vmap(of_one)(task.average(samples), labels)


def _ood_scores_of_classes(task: Classification, samples: Array) -> dict[str, Array]:
    names = ("confidence", "energy", "max_logit") if task.from_logits else ("confidence",)
    return {n: metrics.ood_score(samples, score=n, from_logits=task.from_logits) for n in names}  # type: ignore[arg-type]


def _more_of_values(task: Regression, samples: Gaussian, targets: Array) -> dict[str, Array]:
    bounds = metrics.prediction_interval(task.average(samples), level=0.95)
    return {
        "crps": metrics.mixture_crps(samples, targets),
        "coverage_95": metrics.interval_coverage(bounds, targets),
        "width_95": metrics.interval_width(bounds),
    }


def _values_by_example(task: Regression, samples: Gaussian, targets: Array) -> dict[str, Array]:
    squares = jnp.square(samples.mean.mean(axis=0) - targets).mean(axis=1)
    return {"mse": squares, "nll": -log_mixture_density(samples, targets)}


FIGURES = {
    "classification": Figures(_more_of_classes, _classes_by_example, _ood_scores_of_classes),
    "regression": Figures(_more_of_values, _values_by_example, lambda task, samples: {}),
}

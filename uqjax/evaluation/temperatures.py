"""Calibrates samples on validation data, for decisions, the baseline and searches alike."""

import warnings
from typing import Any

import numpy as np

from uqjax import calibration, metrics
from uqjax.evaluation.blocks import average
from uqjax.tasks import Task

# At 1 the samples' probabilities are averaged. The last is close to averaging their logits.
_SAMPLE_TEMPERATURES = (1.0, 2.0, 4.0, 8.0, 16.0)


def fit_scales(
    task: Task, samples: Any, targets: np.ndarray, scale_samples: bool
) -> dict[str, Any]:
    """Fits a `temperature` and perhaps a `sample_temperature`, or a `variance_scale`."""
    if task.classes is None:
        scale = calibration.fit_variance_scale(metrics.mixture_moments(samples), targets)
        return {"variance_scale": np.asarray(scale).tolist()}
    if not scale_samples:
        return {"temperature": _temperature(task.average(samples), targets)}
    fits = [
        {"sample_temperature": t, "temperature": _temperature(average(task, samples, t), targets)}
        for t in _SAMPLE_TEMPERATURES[: None if len(samples) > 1 else 1]
    ]
    return min(fits, key=lambda fitted: scaled_nll(task, samples, targets, fitted))


def scaled(task: Task, samples: Any, fitted: dict[str, Any]) -> Any:
    """Returns the calibrated prediction: log-probabilities `[N, C]`, or a `Gaussian`."""
    if task.classes is None:
        mixture = metrics.mixture_moments(samples)
        return mixture._replace(variance=mixture.variance * np.float32(fitted["variance_scale"]))
    mean = average(task, samples, fitted.get("sample_temperature", 1))
    return calibration.apply_temperature(mean, fitted["temperature"], from_logits=True)


def scaled_nll(task: Task, samples: Any, targets: np.ndarray, fitted: dict[str, Any]) -> float:
    prediction = scaled(task, samples, fitted)
    if task.classes is None:
        return float(metrics.gaussian_nll(prediction, targets))
    return float(metrics.nll(prediction, targets, from_logits=True))


def usable_temperature(predictions: Any, labels: np.ndarray, *, from_logits: bool) -> float:
    """Fits a temperature. With no mistake the best would be 0, so then it stays 1."""
    if (np.asarray(predictions).argmax(axis=1) == labels).all():
        warnings.warn(
            f"All {len(labels):,} validation examples are right, which leaves no temperature to "
            "fit. It stays 1. Use more examples.",
            stacklevel=2,
        )
        return 1.0
    return float(calibration.fit_temperature(predictions, labels, from_logits=from_logits))


def _temperature(logits: Any, labels: np.ndarray) -> float:
    # Searches try many models. For one that is no better than chance, the bound is right.
    with warnings.catch_warnings(action="ignore"):
        return usable_temperature(logits, labels, from_logits=True)

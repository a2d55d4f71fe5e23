"""Each example's losses, before and after a scaling, by which candidates are compared."""

import warnings

import numpy as np

from uqjax.tasks.base import Arrays, Samples, Task
from uqjax.tasks.decisions import Decision, Decisions, Goals, Source


def fit_scaling(
    task: Task, samples: Samples, targets: np.ndarray, scale_samples: bool | None = None
) -> Decisions:
    """Fits the scaling alone, for a comparison. It gives no warning, as nothing will keep it."""
    with warnings.catch_warnings(action="ignore"):
        fitted = task.fit_scaling(samples, targets, Goals(scale_samples=scale_samples))
    return Decisions(Decision.of(fitted, Source(len(targets))))


def by_example(task: Task, samples: Samples, targets: np.ndarray) -> Arrays:
    """Returns the figures `[N]` whose means get error bars."""
    found = task.tally(samples, targets).by_example
    return {name: found[name] for name in task.losses}


def scaled_losses(task: Task, samples: Samples, targets: np.ndarray, scaling: Decisions) -> Arrays:
    """Does what `by_example` does, for the prediction that a scaling makes of the samples."""
    prediction = task.predict_in_blocks(samples, Decisions(scaling.scaling))
    return by_example(task.of_predictions, task.as_samples(prediction), targets)

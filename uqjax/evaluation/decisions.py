"""Fits decisions on the samples of validation rows."""

import warnings

import jax
import numpy as np

from uqjax import metrics
from uqjax.data.dataset import FEW_ROWS
from uqjax.errors import InputError
from uqjax.tasks import Task
from uqjax.tasks.base import Samples
from uqjax.tasks.decisions import Decision, Decisions, Goals, Source

NO_VALIDATION = "Decisions are fitted on validation data, never on test data, and there is none."


def fit_decisions(
    task: Task,
    samples: Samples,
    targets: np.ndarray,
    goals: Goals,
    source: Source = Source(0),
    kept: Decisions = Decisions(),
    *,
    may_halve: bool = True,
) -> Decisions:
    """Fits what `goals` asks for, and keeps the other decisions of `kept`. Scaling comes first."""
    for_scaling = for_thresholds = samples, targets
    if may_halve and goals.fits_scaling and goals.coverage is not None:
        # Rows that fitted the scale are not exchangeable with test rows, so each gets half.
        halves = np.array_split(np.random.RandomState(0).permutation(len(targets)), 2)
        for_scaling, for_thresholds = (_rows(samples, targets, np.sort(half)) for half in halves)
    _warn_if_few(goals, len(for_scaling[1]), count := len(for_thresholds[1]))
    try:
        if goals.fits_scaling:
            fitted = task.fit_scaling(*for_scaling, goals)
            scaled_on = source._replace(num_examples=len(for_scaling[1]))
            kept = kept._replace(scaling=Decision.of(fitted, scaled_on))
        if goals.coverage is None and goals.target_risk is None:
            return kept
        prediction = task.predict_in_blocks(for_thresholds[0], Decisions(kept.scaling))
        found = task.fit_thresholds(prediction, for_thresholds[1], goals)
    except ValueError as error:  # From a metric, which knows nothing of InputError.
        raise InputError(str(error)) from error
    source = source._replace(num_examples=count)
    return kept._replace(**{name: Decision.of(each, source) for name, each in found.items()})


def fit_scaling(
    task: Task, samples: Samples, targets: np.ndarray, scale_samples: bool | None = None
) -> Decisions:
    """Fits the scaling alone, for a comparison. It gives no warning, as nothing will keep it."""
    with warnings.catch_warnings(action="ignore"):
        fitted = task.fit_scaling(samples, targets, Goals(scale_samples=scale_samples))
    return Decisions(Decision.of(fitted, Source(len(targets))))


def _rows(samples: Samples, targets: np.ndarray, rows: np.ndarray) -> tuple[Samples, np.ndarray]:
    if not len(rows):
        raise InputError("calibrate and coverage each need validation rows, and there is only one.")
    return jax.tree.map(lambda leaf: leaf[:, rows], samples), targets[rows]


def _warn_if_few(goals: Goals, for_scaling: int, count: int) -> None:
    """Says what decisions that are fitted on few rows can hold, with 95% intervals."""
    if min(for_scaling, count) >= FEW_ROWS:
        return
    from scipy import stats  # It takes over a second.

    def warn(rows: int, name: str, interval: str) -> None:
        if rows < FEW_ROWS:
            message = f"The {name} is fitted on only {rows} rows, so {interval}. Use more rows."
            warnings.warn(message, stacklevel=3)

    if goals.fits_scaling:  # This is exact for a variance, and a guide for a temperature.
        low, high = for_scaling / np.array(stats.chi2.interval(0.95, for_scaling))[::-1]
        warn(for_scaling, "scale", f"the right one may be {low:.2f} to {high:.2f} times as large")
    if goals.coverage is not None:  # The coverage of a conformal threshold is a Beta (Vovk, 2012).
        misses = int((count + 1) * (1 - goals.coverage) + 1e-9)
        low, high = stats.beta.interval(0.95, count + 1 - misses, misses) if misses else (1, 1)
        warn(count, "coverage", f"it may come out anywhere from {low:.0%} to {high:.0%}")
    if goals.target_risk is not None:
        _, low, high = metrics.binomial_interval(goals.target_risk * count, count)
        warn(count, "risk", f"it may come out anywhere from {low:.0%} to {high:.0%}")

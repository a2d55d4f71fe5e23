"""Fits decisions on the samples of validation rows."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from uqjax import calibration
from uqjax.data.dataset import FEW_ROWS
from uqjax.data.holding_out import as_strata
from uqjax.data.stored import fixed_shuffle
from uqjax.errors import InputError
from uqjax.tasks import Task
from uqjax.tasks.base import Samples
from uqjax.tasks.decisions import UNCERTAINTY, Decision, Decisions, Goals, Source

NO_VALIDATION = "Decisions are fitted on validation data, never on test data, and there is none."


class Rows(NamedTuple):
    """Validation rows as a model sees them.

    Attributes:
        score: The name of the OOD score that suits the model.
        distance: That score of each row, unless it comes from the samples.
        groups: The rows' groups, if they have any.
        of_training: The distance of some training rows, each from the others, if that is known.
    """

    samples: Samples
    targets: np.ndarray
    score: str = UNCERTAINTY
    distance: np.ndarray | None = None
    groups: np.ndarray | None = None
    of_training: np.ndarray | None = None

    def halves(self) -> list["Rows"]:
        """Splits the rows in two at random, stratified by target."""
        if len(self.targets) < 2:
            raise InputError(
                "calibrate and coverage each need validation rows, and there is only one."
            )

        def take(rows: np.ndarray) -> Rows:
            distance = None if self.distance is None else self.distance[rows]
            groups = None if self.groups is None else self.groups[rows]
            samples = jax.tree.map(lambda leaf: leaf[:, rows], self.samples)
            return Rows(samples, self.targets[rows], self.score, distance, groups, self.of_training)

        order = fixed_shuffle(len(self.targets))
        # Each half gets its share of a rare class.
        order = order[np.argsort(as_strata(self.targets)[order], kind="stable")]
        return [take(np.sort(order[start::2])) for start in (0, 1)]

    @property
    def independent(self) -> np.ndarray:
        """Marks one row of each group, drawn at random."""
        if self.groups is None:
            return np.ones(len(self.targets), bool)
        order = fixed_shuffle(len(self.groups))
        chosen = order[np.unique(self.groups[order], return_index=True)[1]]
        return np.isin(np.arange(len(order)), chosen)


def fit_decisions(
    task: Task,
    rows: Rows,
    goals: Goals,
    source: Source = Source(0),
    kept: Decisions = Decisions(),
    *,
    may_halve: bool = True,
) -> Decisions:
    """Fits what `goals` asks for, and keeps the other decisions of `kept`. Scaling comes first."""
    for_scaling = rows
    if may_halve and task.scaling_moves_sets and goals.fits_scaling and goals.coverage is not None:
        # Rows that fitted the scale are not exchangeable with test rows, so each gets half.
        for_scaling, rows = rows.halves()
    if not task.map_size:  # Each image has many pixels.
        _warn_if_few(goals, len(for_scaling.targets), len(rows.targets))

    def decision(fitted: dict[str, Any], rows: Rows) -> Decision:
        return Decision.of(fitted, source._replace(num_examples=len(rows.targets)))

    try:
        if goals.fits_scaling:
            fitted = task.fit_scaling(for_scaling.samples, for_scaling.targets, goals)
            kept = kept._replace(scaling=decision(fitted, for_scaling))
        if not goals.fits_thresholds:
            return kept
        prediction = task.predict_in_blocks(rows.samples, Decisions(kept.scaling))
        uncertainty = np.asarray(task.uncertainty(prediction))
        rate = goals.unfamiliar_rate
        if rate:
            scores = uncertainty if rows.distance is None else rows.distance
            fitted = {"score": rows.score, "rate": rate}
            fitted["threshold"] = _unfamiliar_threshold(scores, rows.of_training, rate)
            kept = kept._replace(unfamiliar=decision(fitted, rows))
        elif rate == 0:
            kept = kept._replace(unfamiliar=None)
        if goals.target_risk is not None:
            prediction = prediction._replace(unfamiliar=kept.flags(rows.distance, uncertainty))
        found = task.fit_thresholds(prediction, rows.targets, goals, rows.independent)
    except ValueError as error:  # From a metric, which knows nothing of InputError.
        raise InputError(str(error)) from error
    return kept._replace(**{name: decision(fitted, rows) for name, fitted in found.items()})


def _unfamiliar_threshold(scores: np.ndarray, of_training: np.ndarray | None, rate: float) -> Any:
    """Returns the OOD score above which an input is flagged.

    It comes from the validation `scores`, unless that flags over twice `rate` of the training rows.
    Validation rows from one corner of the data, such as one drive, would flag all the rest.
    """
    threshold = calibration.unfamiliar_threshold(scores, rate=rate)
    if of_training is None or np.mean(of_training > np.asarray(threshold)) <= 2 * rate:
        return threshold
    return np.float32(np.quantile(of_training, 1 - rate))


def default_goals(task: Task, unfamiliar_rate: float, count: int) -> Goals:
    """Returns what a new model is calibrated for, as far as `count` rows can give it."""
    coverage = task.default_coverage
    return Goals(
        calibrate=True,
        coverage=coverage if coverage and (count + 1) * (1 - coverage) >= 1 else None,
        unfamiliar_rate=unfamiliar_rate if (count + 1) * unfamiliar_rate >= 1 else None,
    )


def _warn_if_few(goals: Goals, for_scaling: int, count: int) -> None:
    """Warns if a decision has few rows, and gives a 95% interval for how far off it may be."""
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

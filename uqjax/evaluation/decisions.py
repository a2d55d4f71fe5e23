"""Fits decisions on validation predictions, and scores them on the test ones."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from uqjax import calibration, metrics
from uqjax.data.dataset import FEW_ROWS
from uqjax.errors import InputError
from uqjax.evaluation.blocks import average
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.temperatures import fit_scales, usable_temperature
from uqjax.machine.stacking import take
from uqjax.options import check_options, option
from uqjax.tasks import Task

# An averaged prediction, and its targets.
_Scored = tuple[Any, np.ndarray]

DECISIONS = "decisions.json"
# What is fitted holds only for predictions that are sampled in the same way.
SAMPLING = ("num_samples", "sampling_rate", "seed")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Decisions:
    """Which decisions to fit."""

    calibrate: bool = option(False, "scale the temperature, or in regression the variance")
    scale_samples: bool = option(
        False, "with calibrate, also fit a temperature for the samples before they are averaged"
    )
    coverage: float | None = option(
        None, "fit conformal sets or intervals that hold the truth this often", low=0.01, below=1
    )
    conformal_score: Literal["lac", "aps", "raps"] = option(
        "lac", "for conformal sets; by default lac"
    )
    target_risk: float | None = option(
        None, "fit the confidence below which to abstain, for this error rate", low=0, below=1
    )

    def __post_init__(self) -> None:
        check_options(self)
        if self.scale_samples and not self.calibrate:
            raise InputError("scale_samples needs calibrate.")
        if self.conformal_score != "lac" and self.coverage is None:
            raise InputError("conformal_score needs a coverage, such as 0.9.")

    def __bool__(self) -> bool:
        return self.calibrate or self.coverage is not None or self.target_risk is not None

    def check(self, task: Task, *, has_validation: bool) -> None:
        if self and not has_validation:
            raise InputError(
                "Decisions are fitted on validation data, never on test data, and there is none. "
                "Give validation, or train with a validation_fraction above 0 or with folds."
            )
        if task.classes is None and (self.target_risk is not None or self.conformal_score != "lac"):
            raise InputError("target_risk and conformal_score are for classification.")
        if self.scale_samples and not getattr(task, "from_logits", False):
            raise InputError("scale_samples is for the logits of a classifier, so leave it out.")


def stored_fit(path: Path, asked: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads stored decisions or a threshold, and their sampling, unless another is `asked` for."""
    if not path.exists():
        return {}, {}
    try:
        fitted = json.loads(path.read_bytes())
        sampling = {name: fitted.pop(name) for name in SAMPLING}
        if path.name == DECISIONS:  # The entry is there only if it is true.
            sampling["mirror"] = fitted.pop("mirror", False)
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged. Remove it, and fit it again.") from error
    if other := [name for name, value in sampling.items() if asked.get(name, value) != value]:
        message = f"{path} holds for {other[0]}={sampling[other[0]]}, so it is left out."
        warnings.warn(message, stacklevel=2)
        return {}, {}
    return fitted, sampling


def decide(predictions: Predictions, wanted: Decisions) -> dict[str, Any]:
    """Returns each decision's `fitted` parameters and `test` figures. Scaling comes first."""
    task = predictions.task
    assert predictions.validation is not None, "Decisions.check comes first"
    (samples, targets), softening = predictions.validation, {}
    scaling_rows = other_rows = np.arange(len(targets))
    if wanted.calibrate and wanted.coverage is not None:
        # Rows that fitted the scale are not exchangeable with test rows, so each gets half.
        order = np.random.RandomState(0).permutation(len(targets))
        scaling_rows, other_rows = map(np.sort, np.array_split(order, 2))
    _warn_if_few(wanted, len(scaling_rows), len(other_rows))
    temperature = 1
    if wanted.scale_samples:
        fitted = fit_scales(task, samples[:, scaling_rows], targets[scaling_rows], True)
        softening = {"sample_temperature": (temperature := fitted["sample_temperature"])}
    test = average(task, predictions.samples, temperature), predictions.targets
    for_scaling = for_rest = average(task, samples, temperature), targets
    if scaling_rows is not other_rows:
        for_scaling, for_rest = take(for_scaling, scaling_rows), take(for_rest, other_rows)
    if task.classes is None:
        return _for_values(wanted, for_scaling, for_rest, test)
    decisions = _for_classes(wanted, task.from_logits, for_scaling, for_rest, test)
    if softening:
        decisions["scaling"]["fitted"] |= softening
    return decisions


def _warn_if_few(wanted: Decisions, for_scaling: int, count: int) -> None:
    """Says what decisions that are fitted on few rows can hold, with 95% intervals."""
    if min(for_scaling, count) >= FEW_ROWS:
        return
    from scipy import stats  # It takes over a second.

    def warn(rows: int, name: str, interval: str) -> None:
        if 0 < rows < FEW_ROWS:
            message = f"The {name} is fitted on only {rows} rows, so {interval}. Use more rows."
            warnings.warn(message, stacklevel=3)

    if wanted.calibrate:  # This is exact for a variance, and a guide for a temperature.
        low, high = for_scaling / np.array(stats.chi2.interval(0.95, max(for_scaling, 1)))[::-1]
        warn(for_scaling, "scale", f"the right one may be {low:.2f} to {high:.2f} times as large")
    if wanted.coverage is not None:  # The coverage of a conformal threshold is a Beta (Vovk, 2012).
        misses = int((count + 1) * (1 - wanted.coverage) + 1e-9)
        low, high = stats.beta.interval(0.95, count + 1 - misses, misses) if misses else (1, 1)
        warn(count, "coverage", f"it may come out anywhere from {low:.0%} to {high:.0%}")
    if wanted.target_risk is not None:
        _, low, high = metrics.binomial_interval(wanted.target_risk * count, max(count, 1))
        warn(count, "risk", f"it may come out anywhere from {low:.0%} to {high:.0%}")


def _for_classes(
    wanted: Decisions, from_logits: bool, for_scaling: _Scored, rest: _Scored, test: _Scored
) -> dict[str, Any]:
    decisions = {}
    form: dict[str, Any] = {"from_logits": from_logits}
    if wanted.calibrate:
        scores_of_truth = np.asarray(for_scaling[0])[np.arange(len(for_scaling[1])), for_scaling[1]]
        possible = scores_of_truth > (-np.inf if from_logits else 0)
        if not possible.all():
            warnings.warn(
                f"{(~possible).sum()} validation labels have probability 0, which no temperature "
                f"mends. It is fitted on the other {possible.sum()} rows.",
                stacklevel=2,
            )
            for_scaling = take(for_scaling, np.flatnonzero(possible))
        temperature = usable_temperature(*for_scaling, **form)
        rest, test = (
            (calibration.apply_temperature(x, temperature, **form), y) for x, y in (rest, test)
        )
        form = {"from_logits": True}
        ece = metrics.expected_calibration_error
        scores = {"nll": metrics.nll, "brier": metrics.brier_score, "ece": ece}
        figures = {name: score(*test, **form) for name, score in scores.items()}
        decisions["scaling"] = _entry(for_scaling, {"temperature": temperature}, figures)
    if wanted.coverage is not None:
        options: dict[str, Any] = {"score": wanted.conformal_score, **form}
        threshold = calibration.conformal_threshold(*rest, alpha=1 - wanted.coverage, **options)
        sets = np.asarray(calibration.conformal_sets(test[0], threshold, **options))
        decisions["conformal"] = _entry(
            rest,
            {"coverage": wanted.coverage, "score": wanted.conformal_score, "threshold": threshold},
            {
                "coverage": sets[np.arange(len(sets)), test[1]].mean(),
                "set_size": sets.sum(1).mean(),
            },
        )
    if wanted.target_risk is not None:
        threshold = calibration.abstention_threshold(*rest, risk=wanted.target_risk, **form)
        point = metrics.risk_coverage_curve(*test, thresholds=threshold, **form)
        decisions["abstention"] = _entry(
            rest,
            {"risk": wanted.target_risk, "threshold": threshold},
            {"answered": point.coverage, "risk": point.risk},
        )
    return decisions


def _for_values(
    wanted: Decisions, for_scaling: _Scored, rest: _Scored, test: _Scored
) -> dict[str, Any]:
    decisions = {}
    if wanted.calibrate:
        scale = calibration.fit_variance_scale(*for_scaling)
        rest, test = ((x._replace(variance=x.variance * scale[None]), y) for x, y in (rest, test))
        figures = {"gaussian_nll": metrics.gaussian_nll(*test)}
        decisions["scaling"] = _entry(for_scaling, {"variance_scale": scale}, figures)
    if wanted.coverage is not None:
        radius = calibration.conformal_radius(*rest, alpha=1 - wanted.coverage)
        bounds = calibration.conformal_intervals(test[0], radius)
        covered, width = metrics.interval_coverage(bounds, test[1]), metrics.interval_width(bounds)
        fitted = {"coverage": wanted.coverage, "radius": radius}
        decisions["conformal"] = _entry(rest, fitted, {"coverage": covered, "width": width})
    return decisions


def _entry(fitted_on: _Scored, fitted: dict[str, Any], test: dict[str, Any]) -> dict[str, Any]:
    def plain(figures: dict[str, Any]) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in figures.items()}

    return {"num_examples": len(fitted_on[1]), "fitted": plain(fitted), "test": plain(test)}

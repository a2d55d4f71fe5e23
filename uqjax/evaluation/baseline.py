"""Says whether a method beats its own network in one pass, when both are calibrated.

A fitted temperature costs nothing at prediction, so a method that does not beat it is not worth
its samples. Both sides are scaled on the same validation rows, and see the same views.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from uqjax.core.sampling import Scheme
from uqjax.data.dataset import FEW_ROWS
from uqjax.evaluation import intervals
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import Results
from uqjax.machine.stacking import take
from uqjax.tasks.base import Arrays
from uqjax.tasks.losses import fit_scaling, scaled_losses

# The jackknife cuts the validation rows and the passes into this many parts.
_PARTS = 5
_COMPARED = ("nll", "error", "mse")


class _Scaled(NamedTuple):
    """One side's fitted scale, and its losses on each test example."""

    fitted: Results
    losses: Arrays


def against_baseline(
    method: Predictions,
    noise_free: Predictions,
    scheme: Scheme,
    *,
    scale_samples: bool | None = None,
    plain_passes: float | None = None,
    groups: np.ndarray | None = None,
    doubt: str | None = None,
) -> Results:
    """Returns the entry `baseline`, given the samples of `scheme` and each member's plain pass.

    `groups` are those of the test rows. With a `doubt` about the rows, there is no verdict.
    """
    assert noise_free.validation is not None
    members, views = scheme.num_members, scheme.views
    first = slice(0, views * members, members)
    validation = take(noise_free.validation[0], first), noise_free.validation[1]
    plain = Predictions(
        method.task, take(noise_free.samples, first), method.targets, None, validation
    )

    ours, theirs = _fit_and_score(method, scale_samples), _fit_and_score(plain, scale_samples)
    gaps = {name: values - theirs.losses[name] for name, values in ours.losses.items()}
    sources = {name: [intervals.of_mean(values, groups)] for name, values in gaps.items()}
    draws = _independent_draws(scheme)
    doubt = doubt or _doubt(method, draws, groups) or _doubt(plain, None, groups)
    if not doubt:
        for name, variance in _variances_of_fit(method, plain, draws, scale_samples).items():
            sources[name].append(variance)
    name = "the first member" if members > 1 else "one plain pass"
    entry: Results = {
        "name": name + {1: "", 2: " with its mirror image"}.get(views, f" with {views} views"),
        "num_validation_examples": len(validation[1]),
        "method": _means(ours.losses) | ours.fitted,
        "plain": _means(theirs.losses) | theirs.fitted,
        "difference": _means(gaps),
        "intervals": {n: intervals.interval(gaps[n].mean(), each) for n, each in sources.items()},
    }
    if plain_passes:
        entry["flops_ratio"] = plain_passes / views
    low, high = entry["intervals"]["nll"]
    verdict = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
    if abs(entry["difference"]["nll"]) <= method.task.tie(entry["plain"]["nll"]):
        verdict = "no clear difference"
    entry |= {"verdict": None if doubt else verdict, "doubt": doubt}
    return entry | {"summary": _summary(entry)}


def _fit_and_score(predictions: Predictions, scale_samples: bool | None) -> _Scaled:
    assert predictions.validation is not None
    decisions = fit_scaling(predictions.task, *predictions.validation, scale_samples)
    losses = scaled_losses(predictions.task, predictions.samples, predictions.targets, decisions)
    losses = {name: losses[name] for name in _COMPARED if name in losses}
    return _Scaled(decisions.named["scaling"].fitted, losses)


def _independent_draws(scheme: Scheme) -> np.ndarray | None:
    """Says which independent draw of noise each sample is of. None if the key has no effect."""
    if scheme.noise.distinct_passes is not None:
        return None
    together = scheme.noise.num_networks if getattr(scheme.noise, "antithetic", False) else 1  # type: ignore[attr-defined]
    return np.arange(scheme.num_samples) // (scheme.num_members * scheme.views * together)


def _doubt(side: Predictions, draws: np.ndarray | None, groups: np.ndarray | None) -> str | None:
    """Returns why these rows can give no verdict, or None."""
    assert side.validation is not None
    task, (samples, targets) = side.task, side.validation
    if len(targets) < FEW_ROWS:
        return f"there are only {len(targets):,} validation examples"
    if len(side.targets) < FEW_ROWS:
        return f"there are only {len(side.targets):,} test examples"
    if groups is not None and (count := len(np.unique(groups))) < _PARTS:
        return f"the test examples are of only {count} groups"
    if draws is not None and not draws.any():
        return "one draw of the noise does not show how far another would differ"
    return task.doubt_about_scaling(samples, targets)


def _variances_of_fit(
    method: Predictions, plain: Predictions, draws: np.ndarray | None, scale_samples: bool | None
) -> dict[str, intervals.Variance]:
    """Estimates by jackknife how each difference varies with the validation rows and the key."""
    parts = _PARTS if draws is None else min(_PARTS, draws.max() + 1)

    def all_but(units: np.ndarray, part: int) -> np.ndarray:
        # What is left over stays in, so that every replicate has the same shapes.
        is_whole = units < (units.max() + 1) // parts * parts
        return np.flatnonzero((units % parts != part) | ~is_whole)

    def losses(side: Predictions, draws: np.ndarray | None, part: int) -> Arrays:
        assert side.validation is not None
        samples, targets = side.validation
        rows = all_but(np.arange(len(targets)), part)
        passes = slice(None) if draws is None else all_but(draws, part)
        validation = take(take(samples, passes), np.s_[:, rows]), targets[rows]
        fewer = dataclasses.replace(side, samples=take(side.samples, passes), validation=validation)
        return _fit_and_score(fewer, scale_samples).losses

    pairs = [(losses(method, draws, part), losses(plain, None, part)) for part in range(parts)]
    return {
        name: intervals.of_jackknife(np.array([(a[name] - b[name]).mean() for a, b in pairs]))
        for name in pairs[0][0]
    }


def _means(values: Arrays) -> Results:
    return {name: float(each.mean()) for name, each in values.items()}


def _summary(entry: Results) -> str:
    if entry["doubt"]:
        return f"There is no verdict against {entry['name']}, because {entry['doubt']}."
    relation = {"better": "better than", "worse": "worse than"}.get(
        entry["verdict"], "not clearly different from"
    )
    text = f"By NLL after scaling, this method is {relation} {entry['name']}"
    if "flops_ratio" in entry:
        text += f", at {entry['flops_ratio']:.3g} times its FLOPs"
    return f"{text}."

"""Says whether a method beats its own network in one pass, when both are calibrated.

A fitted temperature costs nothing at prediction, so a method that does not beat it is not worth
its samples. Both sides are scaled on the same validation rows, and see the same views.
"""

from typing import NamedTuple

import numpy as np

from uqjax.data.dataset import FEW_ROWS
from uqjax.evaluation.decisions import fit_scaling
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import Results, by_example, mean_intervals
from uqjax.machine.stacking import take


class _Scaled(NamedTuple):
    """One side's fitted scale, its losses on each test example, and any doubt about that scale."""

    fitted: Results
    losses: dict[str, np.ndarray]
    doubt: str | None


def against_baseline(
    method: Predictions,
    noise_free: Predictions,
    calibrated: Results,
    scale_samples: bool | None = None,
) -> Results:
    """Returns the entry `baseline`, given the entry `calibrated` and each member's plain pass."""
    assert noise_free.validation is not None
    members, views = calibrated["num_members"], calibrated["views"]
    first = slice(0, views * members, members)
    validation = take(noise_free.validation[0], first), noise_free.validation[1]
    plain = Predictions(
        method.task, take(noise_free.samples, first), method.targets, None, validation
    )

    ours, theirs = _scaled(method, scale_samples), _scaled(plain, scale_samples)
    gaps = {name: values - theirs.losses[name] for name, values in ours.losses.items()}
    name = "the first member" if members > 1 else "one plain pass"
    entry: Results = {
        "name": name + {1: "", 2: " with its mirror image"}.get(views, f" with {views} views"),
        "num_validation_examples": len(validation[1]),
        "method": _means(ours.losses) | ours.fitted,
        "plain": _means(theirs.losses) | theirs.fitted,
        "difference": _means(gaps),
        "intervals": mean_intervals(gaps),
    }
    if cost := calibrated.get("cost"):
        entry["flops_ratio"] = cost["plain_passes"] / views
    low, high = entry["intervals"]["nll"]
    entry["verdict"] = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
    if abs(entry["difference"]["nll"]) <= method.task.tie(entry["plain"]["nll"]):
        entry["verdict"] = "no clear difference"
    doubt = ours.doubt or theirs.doubt
    return entry | {"doubt": doubt, "summary": _summary(entry, doubt)}


def _scaled(predictions: Predictions, scale_samples: bool | None) -> _Scaled:
    assert predictions.validation is not None
    task, (samples, targets) = predictions.task, predictions.validation
    decisions = fit_scaling(task, samples, targets, scale_samples)
    doubt = task.doubt_about_scaling(task.predict_in_blocks(samples, decisions), targets)
    if not doubt and len(targets) < FEW_ROWS:
        doubt = f"the scales rest on only {len(targets):,} validation examples"
    test = task.as_samples(task.predict_in_blocks(predictions.samples, decisions))
    losses = by_example(task.of_predictions, test, predictions.targets)
    losses = {name: losses[name] for name in ("nll", "error", "mse") if name in losses}
    return _Scaled(decisions.named["scaling"].fitted, losses, doubt)


def _means(values: dict[str, np.ndarray]) -> Results:
    return {name: float(each.mean()) for name, each in values.items()}


def _summary(entry: Results, doubt: str | None) -> str:
    relation = {"better": "better than", "worse": "worse than"}.get(
        entry["verdict"], "not clearly different from"
    )
    text = f"By NLL after scaling, this method is {relation} {entry['name']}"
    if "flops_ratio" in entry:
        text += f", at {entry['flops_ratio']:.3g} times its FLOPs"
    return f"{text}. Take this as rough, because {doubt}." if doubt else f"{text}."

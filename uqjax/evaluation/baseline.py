"""Says whether a method beats its own network in one pass, when both are calibrated.

A fitted temperature costs nothing at prediction, so a method that does not beat it is not worth
its samples. Both sides are scaled on the same validation rows, and see the same views.
"""

from typing import NamedTuple

import jax
import numpy as np

from uqjax.data.dataset import FEW_ROWS
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import Results, by_example, mean_interval
from uqjax.evaluation.temperatures import fit_scales, scaled, scaled_nll
from uqjax.machine.stacking import take

# With fewer validation mistakes than these, a fitted temperature is mostly noise.
_FEW_MISTAKES = 10
# `scale_samples` is recommended if it lowers the validation NLL by this share.
_WORTH_MENTION = 0.01


class _Scaled(NamedTuple):
    """One side's fitted scale, its losses on each test example, and any doubt about that scale."""

    fitted: Results
    losses: dict[str, np.ndarray]
    doubt: str | None


def against_baseline(
    method: Predictions, noise_free: Predictions, results: Results, scale_samples: bool = False
) -> Results:
    """Returns the entry `baseline`, given the other `results` and every member's plain samples."""
    assert noise_free.validation is not None
    members, views = results["num_members"], 2 if results["mirror"] else 1
    first = slice(0, views * members, members)
    validation = take(noise_free.validation[0], first), noise_free.validation[1]
    plain = Predictions(
        method.task, take(noise_free.samples, first), method.targets, None, validation
    )

    ours, theirs = _scaled(method, scale_samples), _scaled(plain, scale_samples)
    gaps = {name: values - theirs.losses[name] for name, values in ours.losses.items()}
    bounds = np.array(mean_interval(np.stack(list(gaps.values()), axis=1))).T.tolist()
    name = "the first member" if members > 1 else "one plain pass"
    entry = {
        "name": name + " with its mirror image" * results["mirror"],
        "num_validation_examples": len(validation[1]),
        "method": _means(ours.losses) | ours.fitted,
        "plain": _means(theirs.losses) | theirs.fitted,
        "difference": _means(gaps),
        "intervals": dict(zip(gaps, bounds, strict=True)),
    }
    if cost := results.get("cost"):
        one_pass = cost["trunk_flops"] + cost["head_flops"]
        entry["flops_ratio"] = cost["prediction_flops"] / (views * one_pass)
    low, high = entry["intervals"]["nll"]
    entry["verdict"] = "better" if high < 0 else "worse" if low > 0 else "no clear difference"
    doubt = ours.doubt or theirs.doubt
    advice = "" if doubt or scale_samples else _advice(method, ours.fitted)
    return entry | {"summary": _summary(entry, doubt) + advice}


def _scaled(predictions: Predictions, scale_samples: bool) -> _Scaled:
    assert predictions.validation is not None
    task, (samples, targets) = predictions.task, predictions.validation
    rows = f"{len(targets):,} validation examples"
    doubt = f"the scales rest on only {rows}" if len(targets) < FEW_ROWS else None
    if task.classes is not None:
        mistakes = (np.asarray(task.average(samples)).argmax(axis=1) != targets).sum()
        if not mistakes:
            doubt = f"all {rows} are right, which leaves no temperature to fit"
        elif mistakes < _FEW_MISTAKES:
            doubt = f"a temperature rests on only {mistakes} wrong of the {rows}"
    fitted = fit_scales(task, samples, targets, scale_samples)
    test = jax.tree.map(
        lambda leaf: np.asarray(leaf)[None], scaled(task, predictions.samples, fitted)
    )
    losses = by_example(task, test, predictions.targets)
    return _Scaled(fitted, {n: losses[n] for n in ("nll", "error", "mse") if n in losses}, doubt)


def _advice(predictions: Predictions, fitted: Results) -> str:
    """Says so if the validation data prefers to scale each sample before they are averaged."""
    task, validation = predictions.task, predictions.validation
    if task.classes is None or validation is None:
        return ""
    with_it = scaled_nll(task, *validation, fit_scales(task, *validation, scale_samples=True))
    gain = 1 - with_it / scaled_nll(task, *validation, fitted)
    if gain < _WORTH_MENTION:
        return ""
    return f" With --calibrate --scale_samples, its validation NLL is {gain:.0%} lower."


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

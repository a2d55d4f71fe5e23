"""Says whether a method beats its own network in one pass, when both are calibrated.

A fitted temperature costs nothing at prediction, so a method that does not beat it is not worth
its samples. Both sides are scaled on the same validation rows, and see the same views.
"""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from uqjax import calibration
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import Results, by_example, mean_interval
from uqjax.machine.stacking import take

# With fewer validation rows or mistakes than these, a fitted scale is mostly noise.
_FEW_ROWS, _FEW_MISTAKES = 100, 10


class _Scaled(NamedTuple):
    """One side's fitted scale, its losses on each test example, and any doubt about that scale."""

    fitted: Results
    losses: dict[str, np.ndarray]
    doubt: str | None


def against_baseline(method: Predictions, noise_free: Predictions, results: Results) -> Results:
    """Returns the entry `baseline`, given the other `results` and every member's plain samples."""
    assert noise_free.validation is not None
    members, views = results["num_members"], 2 if results["mirror"] else 1
    first = slice(0, views * members, members)
    validation = take(noise_free.validation[0], first), noise_free.validation[1]
    plain = Predictions(
        method.task, take(noise_free.samples, first), method.targets, None, validation
    )

    ours, theirs = _scaled(method), _scaled(plain)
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
    return entry | {"summary": _summary(entry, ours.doubt or theirs.doubt)}


def _scaled(predictions: Predictions) -> _Scaled:
    task: Any = predictions.task
    test = task.average(predictions.samples)
    assert predictions.validation is not None
    held_out, targets = task.average(predictions.validation[0]), predictions.validation[1]
    rows = f"{len(targets):,} validation examples"
    doubt = f"the scales rest on only {rows}" if len(targets) < _FEW_ROWS else None
    if task.classes is None:
        scale = np.asarray(calibration.fit_variance_scale(held_out, targets))
        fitted = {"variance_scale": scale.tolist()}
        test = test._replace(variance=test.variance * scale[None])
    else:
        temperature, mistakes = _temperature(held_out, targets)
        fitted = {"temperature": temperature}
        test = calibration.apply_temperature(test, temperature, from_logits=True)
        if not mistakes:
            doubt = f"no temperature can be fitted without a mistake among the {rows}"
        elif mistakes < _FEW_MISTAKES:
            doubt = f"a temperature rests on only {mistakes} wrong of the {rows}"
    losses = by_example(task, jax.tree.map(lambda leaf: leaf[None], test), predictions.targets)
    return _Scaled(fitted, {n: losses[n] for n in ("nll", "error", "mse") if n in losses}, doubt)


def _temperature(logits: Any, labels: np.ndarray) -> tuple[float, int]:
    """Fits a temperature and counts the mistakes. With none, the best would be 0, so it is 1."""
    if not (mistakes := int((np.argmax(logits, axis=1) != labels).sum())):
        return 1.0, 0
    # For a model that is no better than chance, the bound is the right answer.
    with warnings.catch_warnings(action="ignore"):
        return float(calibration.fit_temperature(logits, labels, from_logits=True)), mistakes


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

"""Compares an exported model with `predict`, on made-up inputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.predict import Columns, or_infinite, predict
from uqjax.inputs.scaling import Scaling
from uqjax.tasks import Regression

TOLERANCE = 1e-4
_NUM_INPUTS = 5


def check_agreement(
    model: Callable[[np.ndarray], Columns], ensemble: Ensemble, options: Mapping[str, Any]
) -> float:
    """Returns the largest difference from `predict` with these `options`, or refuses the model."""
    inputs = typical_inputs(ensemble.scaling, _NUM_INPUTS)

    def expected(decisions: Mapping[str, Any]) -> Columns:
        given = {**options, "decisions": decisions, "feature_scores": False, "progress": False}
        return predict(ensemble, inputs, **given)

    found, decisions = model(inputs), options["decisions"]
    if isinstance(task := ensemble.task, Regression):
        gaps = _gaps_of_values(found, expected(decisions), task)
    else:
        # Rounding may put an input on either side of a threshold, so both sides are right.
        has_thresholds = found.keys() & {"set", "abstain"}
        low = expected(_with_thresholds_moved(decisions, -10 * TOLERANCE))
        high = (
            expected(_with_thresholds_moved(decisions, 10 * TOLERANCE)) if has_thresholds else low
        )
        gaps = _gaps_of_classes(found, low, high, task.classes)
    for name, gap in gaps.items():
        if not gap.max() <= TOLERANCE:
            raise InputError(
                f"The exported model's output {name!r} differs from that of predict by "
                f"{gap.max():.2g}, and the limit is {TOLERANCE:g}, so nothing was written. Either "
                "the model magnifies rounding, or its output for an input depends on the batch."
            )
    return max(float(gap.max()) for gap in gaps.values())


def typical_inputs(scaling: Scaling, count: int) -> np.ndarray:
    """Draws inputs with the mean and spread of the training data, and within its range."""
    random, channels = np.random.default_rng(0), scaling.shape[-1]
    # Each image has a colour of its own, or a network would take them all for the same noise.
    own = random.normal(size=(count, *[1] * (len(scaling.shape) - 1), channels))
    scores = 0.9 * own + 0.4 * random.normal(size=(count, *scaling.shape))
    inputs = (scores * scaling.std + scaling.mean) * scaling.divisor
    span = (0, 255) if scaling.divisor == 255 else scaling.span or (-np.inf, np.inf)
    return inputs.clip(*span).astype(np.float32)


def _with_thresholds_moved(decisions: Mapping[str, Any], by: float) -> dict[str, Any]:
    def moved(fitted: dict[str, Any]) -> dict[str, Any]:
        if "threshold" not in fitted:
            return fitted
        return fitted | {"threshold": or_infinite(fitted["threshold"]) + by}

    return {name: {"fitted": moved(entry["fitted"])} for name, entry in decisions.items()}


def _gaps_of_classes(
    found: Columns, low: Columns, high: Columns, classes: tuple[str, ...]
) -> Columns:
    probs = found["probabilities"]
    of_class = probs[np.arange(len(probs)), [classes.index(name) for name in low["class"]]]
    gaps = {"probabilities": abs(np.stack([of_class, probs.max(axis=1)]) - low["confidence"])}
    gaps |= {name: abs(found[name] - low[name]) for name in ("total", "aleatoric", "epistemic")}
    for name, column in (("set", "set_size"), ("abstain", "abstain")):
        if name in found:
            count = found[name].reshape(len(probs), -1).sum(axis=1)
            gaps[name] = abs(count - count.clip(low[column], high[column]))
    return gaps


def _gaps_of_values(found: Columns, expected: Columns, task: Regression) -> Columns:
    """Measures in standard deviations: the training targets', plus the predicted one."""

    def stacked(name: str) -> np.ndarray:
        width = len(task.target_std)
        return np.stack([expected[name if width == 1 else f"{name}_{i}"] for i in range(width)], 1)

    # The last term allows for what float32 itself loses, where the targets are far from 0.
    unit = task.target_std + stacked("std") + 4 * np.spacing(abs(stacked("mean"))) / TOLERANCE
    gaps = {}
    for name, values in found.items():
        differs = values != stacked(name)  # Infinite bounds are equal, but have no difference.
        gap = abs(np.subtract(values, stacked(name), out=np.zeros_like(values), where=differs))
        gaps[name] = gap / unit
    return gaps

"""Compares an exported model with `predict`, on made-up inputs."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.features import ood_score
from uqjax.inputs.numbers import centred
from uqjax.inputs.scaling import Scaling
from uqjax.machine.progress import showing_progress
from uqjax.tasks.base import Arrays, Prediction
from uqjax.tasks.decisions import Decision, Decisions

TOLERANCE = 1e-4
_NUM_INPUTS = 5


def check_agreement(model: Callable[[np.ndarray], Arrays], ensemble: Ensemble) -> float:
    """Returns the largest difference from `predict`, or refuses the model."""
    task, calibration = ensemble.task, ensemble.calibration
    scaling, decisions = ensemble.scaling, calibration.decisions
    inputs = (typical_inputs(scaling, _NUM_INPUTS) + (scaling.offset or 0)).astype(np.float32)
    own = np.asarray(centred(jnp.asarray(inputs), scaling.offset))
    with showing_progress(False):
        samples = sample_in_batches(ensemble, own, "checking", calibration.sampling)
        distance = ood_score(ensemble, own, decisions.distance, calibration.scheme.views)

    def predicted(by: float) -> Prediction:
        moved = Decisions(*(_moved(decision, by) for decision in decisions))
        return task.moved(task.predict_in_blocks(samples, moved, distance), scaling.target_offset)

    # Rounding may put an input on either side of a threshold, so both sides are right.
    low, high = predicted(-10 * TOLERANCE), predicted(10 * TOLERANCE)
    unit, gaps = task.precision_of(low, TOLERANCE), {}
    lows, highs = task.outputs(low), task.outputs(high)
    for name, values in model(inputs).items():
        values, *bounds = (np.asarray(x, float) for x in (values, lows[name], highs[name]))
        if lows[name].dtype == bool:  # An abstention rests on thresholds in both directions.
            gaps[name] = np.float64((bounds[0] == bounds[1]) & (values != bounds[0]))
            continue
        nearest = values.clip(*bounds)
        differs = values != nearest  # Infinite bounds are equal, but have no difference.
        gap = np.subtract(values, nearest, out=np.zeros_like(values), where=differs)
        gaps[name] = abs(gap) / unit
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


def _moved(decision: Decision | None, by: float) -> Decision | None:
    if decision is None or "threshold" not in decision.values:
        return decision
    return decision.replace(values=decision.values | {"threshold": decision["threshold"] + by})

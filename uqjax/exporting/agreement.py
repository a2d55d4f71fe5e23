"""Compares an exported model with `predict`, on made-up inputs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.features import ood_score
from uqjax.inputs.numbers import centred
from uqjax.machine.progress import showing_progress
from uqjax.sampling.sample import sample_checked
from uqjax.tasks.base import Arrays, Prediction
from uqjax.tasks.decisions import Decision, Decisions

TOLERANCE = 1e-4
_NUM_INPUTS = 5


def check_agreement(model: Callable[[np.ndarray], Arrays], ensemble: Ensemble) -> float:
    """Returns the largest difference from `predict`, or refuses the model."""
    task, calibration = ensemble.task, ensemble.calibration
    scaling, decisions = ensemble.scaling, calibration.decisions
    inputs = scaling.made_up(_NUM_INPUTS)
    own = np.asarray(centred(jnp.asarray(inputs), scaling.offset))
    with showing_progress(False):
        samples = jax.device_get(
            sample_checked(ensemble, scaling.trimmed(own), calibration.sampling)
        )
        distance = ood_score(ensemble, own, decisions.distance, calibration.scheme.views)

    def predicted(by: float) -> Prediction:
        shifted = Decisions(*(_with_shifted_threshold(decision, by) for decision in decisions))
        return task.moved(task.predict_in_blocks(samples, shifted, distance), scaling.target_offset)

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


def _with_shifted_threshold(decision: Decision | None, by: float) -> Decision | None:
    if decision is None or "threshold" not in decision.values:
        return decision
    return decision.replace(values=decision.values | {"threshold": decision["threshold"] + by})

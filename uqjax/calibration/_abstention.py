"""The confidence below which a classifier abstains, for a target error rate."""

import functools

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics import risk_coverage_curve
from uqjax.metrics._checks import checked, require
from uqjax.metrics._inputs import read_share


@checked
def abstention_threshold(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    risk: ArrayLike,
    confidence: ArrayLike | None = None,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The lowest confidence at or above which the error rate on these examples is at most `risk`.

    Shapes and `confidence` are those of `metrics.risk_coverage_curve`. On new data the risk
    scatters around the target; `risk_control_threshold` bounds it. If no threshold reaches it, the
    result is infinite, with a warning. Where probabilities round to 1, scale the temperature first.

    >>> probs = [[1.0, 0.0], [0.75, 0.25], [0.625, 0.375]]
    >>> float(abstention_threshold(probs, [0, 0, 1], risk=0.1))
    0.75
    """
    curve_at = functools.partial(
        risk_coverage_curve,
        probs,
        labels,
        confidence=confidence,
        from_logits=from_logits,
        where=where,
        weights=weights,
    )
    # At the thresholds as they will be applied, where confidences that round alike are tied.
    curve = curve_at(thresholds=curve_at().thresholds)
    safe = curve.risk <= read_share(risk, "risk")
    require(safe.any(), "No threshold reaches this risk, so nothing is answered.", fatal=False)
    return jnp.where(safe, curve.thresholds, jnp.inf).min()

"""How well a score separates two groups, such as unfamiliar inputs from familiar ones.

Scores are only ranked, so any scale will do, and the order of the rows never matters.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked, require
from uqjax.metrics._inputs import read_labels, read_share, read_weights, rows_of, weighted_mean
from uqjax.metrics._ranking import Group, ceil_of_share, only, read_scores


class ROCCurve(NamedTuple):
    """The rates of flagging every score at or above each threshold."""

    fpr: Array
    tpr: Array
    thresholds: Array


@checked
def auroc(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The exact area under the ROC curve: `P(positive > negative) + P(tie) / 2`.

    All arguments are `[N]`. Label 1 is the positive class and should score higher.

    >>> float(auroc([70.0, 71.0, 71.0], [0, 0, 1]))
    0.75
    """
    positives, negatives = _groups(scores, labels, where, weights)
    # Shares, not counts of pairs, which overflow int32.
    tied_or_lost = negatives.at_least(positives.scores) / negatives.total
    lost = negatives.above(positives.scores) / negatives.total
    return 1 - weighted_mean((tied_or_lost + lost) / 2, positives.weights)


@checked
def average_precision(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean over positives of the precision at their score, without interpolation.

    All arguments are `[N]`. Label 1 is the positive class and should score higher.

    >>> float(average_precision([1.0, 2.0, 3.0], [0, 1, 0]))
    0.5
    """
    positives, negatives = _groups(scores, labels, where, weights)
    hits, false_alarms = (group.at_least(positives.scores) for group in (positives, negatives))
    flagged = hits + false_alarms
    return weighted_mean(hits / jnp.where(flagged > 0, flagged, 1), positives.weights)


@checked
def fpr_at_tpr(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    tpr: ArrayLike = 0.95,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The lowest share of negatives flagged by a threshold that flags `tpr` of the positives.

    All arrays are `[N]`. Label 1 is the positive class and should score higher. Papers differ on
    whether OOD inputs are the positives; for the other way, pass `-scores` and `1 - labels`.

    >>> float(fpr_at_tpr([1.0, 2.0, 3.0, 4.0], [0, 1, 0, 1]))
    0.5
    """
    positives, negatives = _groups(scores, labels, where, weights)
    tpr = read_share(tpr, "tpr")
    # The slack keeps a sum of weights that should meet the rate from rounding below it.
    by_weight = tpr * positives.total * (1 - 1e-6)
    needed = ceil_of_share(tpr, positives.size) if weights is None else by_weight
    is_enough = positives.at_least(positives.scores) >= needed
    flagged = negatives.at_least(jnp.where(is_enough, positives.scores, -jnp.inf).max())
    return jnp.where(needed > 0, flagged, 0) / negatives.total


@checked
def roc_curve(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> ROCCurve:
    """The `N + 1` points from (0, 0) to (1, 1). Tied and masked rows repeat a point.

    All arguments are `[N]`. Label 1 is the positive class and should score higher.

    >>> roc_curve([1.0, 2.0, 3.0], [0, 1, 0]).fpr.tolist()
    [0.0, 0.5, 0.5, 1.0]
    """
    positives, negatives = _groups(scores, labels, where, weights)
    everyone = Group.of(
        jnp.concatenate([positives.scores, negatives.scores]),
        jnp.concatenate([positives.weights, negatives.weights]),
    )
    thresholds = everyone.descending()[: len(positives.scores)]
    fpr, tpr = (jnp.pad(g.at_least(thresholds) / g.total, (1, 0)) for g in (negatives, positives))
    return ROCCurve(fpr, tpr, jnp.pad(thresholds, (1, 0), constant_values=jnp.inf))


def _groups(
    scores: ArrayLike, labels: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None
) -> tuple[Group, Group]:
    weights = read_weights(where, weights, rows_of(scores))
    mask = weights.astype(bool)
    scores, labels = read_scores(scores, mask, "scores"), read_labels(labels, 2, mask)
    positive, negative = only(weights, labels == 1), only(weights, labels == 0)
    require(positive.any() & negative.any(), "Detection needs examples of both labels, 0 and 1.")
    return Group.of(scores, positive), Group.of(scores, negative)

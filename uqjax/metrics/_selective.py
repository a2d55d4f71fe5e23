"""Selective prediction: answering only the examples whose confidence reaches a threshold."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked
from uqjax.metrics._inputs import as_float, count_rows, weighted_mean
from uqjax.metrics._labelled import Predictions, read_predictions
from uqjax.metrics._ranking import Group, only, read_scores


class RiskCoverage(NamedTuple):
    """At each threshold, the share of examples answered and the error rate among those."""

    thresholds: Array
    coverage: Array
    risk: Array

    @property
    def accuracy(self) -> Array:
        """`1 - risk`."""
        return 1 - self.risk


@checked
def risk_coverage_curve(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    thresholds: ArrayLike | None = None,
    confidence: ArrayLike | None = None,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> RiskCoverage:
    """Coverage, risk and accuracy when every example with `confidence >= threshold` is answered.

    `probs` is `[N, C]`; `labels`, `confidence` and `where` are `[N]`. `confidence` is by default
    the top probability; a negated uncertainty also works. `thresholds` are by default the N
    confidences from the highest down, where tied and masked rows repeat a point. Risk is NaN
    where nothing is answered.

    >>> probs, labels = [[0.9, 0.1], [0.6, 0.4]], [0, 1]
    >>> risk_coverage_curve(probs, labels).risk.tolist()
    [0.0, 0.5]
    >>> risk_coverage_curve(probs, labels, thresholds=[0.5, 0.8]).accuracy.tolist()
    [0.5, 1.0]
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    everyone, wrong = _groups(rows, confidence, from_logits and thresholds is None)
    if thresholds is None:
        cuts, thresholds = everyone.descending(), _groups(rows, confidence, False)[0].descending()
    else:
        cuts = thresholds = as_float(thresholds)
    count_rows(rows.weights)
    answered = everyone.at_least(cuts)
    return RiskCoverage(thresholds, answered / everyone.total, wrong.at_least(cuts) / answered)


@checked
def aurc(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    confidence: ArrayLike | None = None,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The area under `risk_coverage_curve`: `mean_i risk(threshold = confidence_i)`.

    Shapes are those of `risk_coverage_curve`. Tied examples are answered together.

    >>> float(aurc([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
    0.25
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    everyone, wrong = _groups(rows, confidence, from_logits)
    answered = everyone.at_least(everyone.scores)
    risk = wrong.at_least(everyone.scores) / jnp.where(answered > 0, answered, 1)
    return weighted_mean(risk, everyone.weights)


@checked
def augrc(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    confidence: ArrayLike | None = None,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The area under the generalised risk-coverage curve (Traub et al., 2024), in [0, 0.5].

    The generalised risk is the share of all examples that are answered and wrong. So unlike in
    `aurc`, a mistake among the few most confident examples does not dominate. The curve's points
    are joined by lines. Shapes are those of `risk_coverage_curve`.

    >>> float(augrc([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
    0.125
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    everyone, wrong = _groups(rows, confidence, from_logits)
    mistakes = (wrong.at_least(everyone.scores) + wrong.above(everyone.scores)) / 2
    return weighted_mean(mistakes / everyone.total, everyone.weights)


def _groups(rows: Predictions, confidence: ArrayLike | None, by_doubt: bool) -> tuple[Group, Group]:
    """Ranks all examples, and the wrong ones."""
    # The doubt still ranks the examples whose probability has rounded to 1.
    ranks = -rows.ranked.distribution.doubt if by_doubt else rows.confidence
    if confidence is not None:
        ranks = read_scores(confidence, rows.mask, "confidence")
    return Group.of(ranks, rows.weights), Group.of(ranks, only(rows.weights, rows.correct == 0))

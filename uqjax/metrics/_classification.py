"""Scores of class predictions against labels."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked
from uqjax.metrics._inputs import weighted_mean
from uqjax.metrics._labelled import read_predictions


@checked
def error_rate(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The share of examples whose most probable class is not the label.

    `probs` is `[N, C]`; `labels`, `where` and `weights` are `[N]`. A tie goes to the lowest class.

    >>> float(error_rate([[0.9, 0.1], [0.6, 0.4]], [0, 1]))
    0.5
    """
    rows = read_predictions(probs, labels, from_logits, where, weights, multilabel)
    return weighted_mean(1 - rows.correct, rows.weights)


@checked
def nll(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The negative log-likelihood in nats: `-mean_i log p_i[label_i]`.

    `probs` is `[N, C]`; `labels`, `where` and `weights` are `[N]`. Soft labels `[N, C]` give the
    cross-entropy. Nothing is clipped, so a label with probability 0 gives infinity.

    >>> float(nll([[0.0, -150.0]], [1], from_logits=True))
    150.0
    """
    rows = read_predictions(
        probs, labels, from_logits, where, weights, multilabel, may_be_soft=True
    )
    return weighted_mean(rows.log_loss, rows.weights)


@checked
def brier_score(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    top_label: bool = False,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
) -> Array:
    """The Brier score summed over classes, `mean_i sum_c (p_ic - [label_i = c])^2`, in [0, 2].

    With `top_label` it is `mean_i (confidence_i - correct_i)^2`, in [0, 1].
    `probs` is `[N, C]`; `labels`, `where` and `weights` are `[N]`. Without `top_label`, soft
    labels `[N, C]` take the place of `[label_i = c]`.

    >>> float(brier_score([[0.75, 0.25]], [0]))
    0.125
    >>> float(brier_score([[0.75, 0.25]], [0], top_label=True))
    0.0625
    """
    soft = not top_label
    rows = read_predictions(
        probs, labels, from_logits, where, weights, multilabel, may_be_soft=soft
    )
    if top_label:
        return weighted_mean(jnp.square(rows.confidence - rows.correct), rows.weights)
    return weighted_mean(rows.squared_error, rows.weights)

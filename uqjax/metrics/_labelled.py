"""Reads and checks class predictions with their labels. They keep their leading axes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._distribution import (
    Ranked,
    one_hot,
    read_ranked,
    require_sum_of_1,
    sum_of_shares,
)
from uqjax.metrics._inputs import as_float, read_labels, read_weights


class Predictions(NamedTuple):
    """Labelled predictions. `labels` are class numbers `[...]`, or if soft, shares `[..., C]`."""

    ranked: Ranked
    labels: Array
    weights: Array

    @property
    def probs(self) -> Array:
        return self.ranked.distribution.probs

    @property
    def log_probs(self) -> Array:
        return self.ranked.distribution.log_probs

    @property
    def confidence(self) -> Array:
        return self.ranked.confidence

    @property
    def mask(self) -> Array:
        return self.weights.astype(bool)

    @property
    def correct(self) -> Array:
        return self.ranked.is_top(self.labels).astype(self.probs.dtype)

    @property
    def log_loss(self) -> Array:
        if self._is_soft:
            return -(self.labels * jnp.where(self.labels > 0, self.log_probs, 0)).sum(axis=-1)
        return -self.ranked.log_prob_of(self.labels)

    @property
    def squared_error(self) -> Array:
        truth = self.labels if self._is_soft else one_hot(self.labels, self.probs)
        return jnp.square(self.probs - truth).sum(axis=-1)

    @property
    def _is_soft(self) -> bool:
        return self.labels.ndim > self.weights.ndim


def read_predictions(
    probs: ArrayLike,
    labels: ArrayLike,
    from_logits: bool,
    where: ArrayLike | None,
    weights: ArrayLike | None = None,
    multilabel: bool = False,
    *,
    may_be_soft: bool = False,
) -> Predictions:
    probs, labels = jnp.asarray(probs), jnp.asarray(labels)
    if multilabel:
        if probs.ndim < 2 or labels.shape != probs.shape:
            raise ValueError(
                "With multilabel, probs and labels must both be [examples, labels], not "
                f"{probs.shape} and {labels.shape}."
            )
        where, weights = (for_each_label(each, probs.shape) for each in (where, weights))
    if multilabel or probs.ndim == 0 or (probs.ndim == 1 and labels.ndim > 0):
        probs = probs[..., None]
    if probs.ndim == 3 and labels.shape == probs.shape[1:2]:
        raise ValueError(
            f"Got samples of shape {probs.shape}. Average them first with log_mean_probs, "
            "and score its result with from_logits=True."
        )
    weights = read_weights(where, weights, probs.shape[:-1])
    mask = weights.astype(bool)
    ranked = read_ranked(probs, from_logits, mask)
    shape, num_classes = ranked.values.shape, ranked.values.shape[-1]
    if not (may_be_soft and labels.shape == shape):
        return Predictions(ranked, read_labels(labels, num_classes, mask), weights)
    shares = jnp.where(jnp.broadcast_to(mask[..., None], shape), as_float(labels), 1 / num_classes)
    advice = " For independent labels, pass multilabel=True."
    require_sum_of_1(sum_of_shares(shares), "soft labels", advice)
    return Predictions(ranked, shares, weights)


def for_each_label(by_example: ArrayLike | None, shape: tuple[int, ...]) -> ArrayLike | None:
    if by_example is None or jnp.shape(by_example) != shape[:-1]:
        return by_example
    return jnp.broadcast_to(jnp.asarray(by_example)[..., None], shape)

"""Reads and checks class predictions. Masked rows are replaced by harmless ones.

The classes may be many, and sharded. So each figure is a plain sum, maximum or minimum over them,
which XLA computes without storing the probabilities, and joins across devices without a gather.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.metrics._checks import require
from uqjax.metrics._inputs import as_float, read_mask

# How far a row of probabilities may miss 1. A bfloat16 softmax misses by up to 0.006.
SUM_TOLERANCE = 0.01


class Distribution(NamedTuple):
    """Class probabilities `[..., C]` and their logs, each from the input by the shortest way."""

    probs: Array
    log_probs: Array

    @property
    def doubt(self) -> Array:
        """1 - confidence as the other classes' sum, which does not round to 0."""
        others = 1 - one_hot(self.probs.argmax(axis=-1), self.probs)
        return (self.probs * others).sum(axis=-1)

    @property
    def entropy(self) -> Array:
        return (self.probs * jnp.where(self.probs > 0, -self.log_probs, 0)).sum(axis=-1)


class Ranked(NamedTuple):
    """A distribution with its largest probability, `confidence`.

    `predicted` is the argmax if the check of the input found it anyway, and otherwise None.
    The log-probabilities are `values - top - log_total` from logits, and otherwise `log(values)`.
    """

    distribution: Distribution
    confidence: Array
    predicted: Array | None
    values: Array
    top: Array | None = None
    log_total: Array | None = None

    def is_top(self, classes: Array) -> Array:
        """Whether each of `classes` is the top class. An argmax would gather sharded classes.

        No value is compared with itself, because XLA may compute it twice and round differently.
        """
        if self.predicted is not None:
            return self.predicted == classes
        values, numbers = self.values, _class_indices(self.values)
        own, number = pick(values, classes)[..., None], classes[..., None].astype(values.dtype)
        beats = ((values >= own) & (numbers < number)) | ((values > own) & (numbers > number))
        return ~beats.any(axis=-1)

    def log_prob_of(self, classes: Array) -> Array:
        """Picks before it takes logs, so that no array of log-probabilities is stored."""
        picked = pick(self.values, classes)
        if self.top is None or self.log_total is None:
            return safe_log(picked)
        return picked - self.top - self.log_total

    @property
    def entropy(self) -> Array:
        if self.top is None or self.log_total is None:
            return self.distribution.entropy
        # The logs are taken anew, so that only one array over the classes is stored.
        odds = jnp.exp(self.values - self.top[..., None])
        logs = jnp.log(jnp.maximum(odds, jnp.finfo(odds.dtype).tiny))
        return self.log_total - (odds * logs).sum(axis=-1) / odds.sum(axis=-1)


def one_hot(classes: Array, like: Array) -> Array:
    """`jax.nn.one_hot` by arithmetic. A CPU fuses that into a sum, but stores a comparison."""
    return jnp.maximum(1 - jnp.abs(_class_indices(like) - classes[..., None].astype(like.dtype)), 0)


def _class_indices(like: Array) -> Array:
    return jnp.arange(like.shape[-1], dtype=like.dtype).reshape(*[1] * (like.ndim - 1), -1)


def pick(by_class: Array, classes: Array) -> Array:
    return jnp.take_along_axis(by_class, classes[..., None], axis=-1)[..., 0]


@jax.custom_jvp
def _scan_classes(probs: Array) -> tuple[Array, ...]:
    """The max, argmax and sum in one pass over memory. A negative entry makes the sum infinite."""

    def merge(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        total = jnp.where(a[2] < 0, jnp.inf, a[2]) + jnp.where(b[2] < 0, jnp.inf, b[2])
        return jnp.where(first, a[0], b[0]), jnp.where(first, a[1], b[1]), total

    axis = probs.ndim - 1
    classes = lax.broadcasted_iota(jnp.int32, probs.shape, axis)
    lowest, zero = np.array([-np.inf, 0], probs.dtype)
    return lax.reduce((probs, classes, probs), (lowest, np.int32(0), zero), merge, [axis])


@_scan_classes.defjvp
def _scan_classes_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    _, slopes = jax.jvp(lambda p: (p.max(-1), p.argmax(-1), p.sum(-1)), primals, tangents)
    return _scan_classes(*primals), slopes


def _reduce_classes(probs: Array) -> tuple[Array, None, Array]:
    """The max and sum, for several devices. There, `_scan_classes` would gather the classes."""
    return probs.max(axis=-1), None, sum_of_shares(probs)


def sum_of_shares(shares: Array) -> Array:
    """Sums over the last axis. A negative entry makes the sum infinite."""
    return jnp.where(shares.min(axis=-1) < 0, jnp.inf, shares.sum(axis=-1))


def safe_log(probs: Array) -> Array:
    """log, with a finite gradient at 0."""
    return jnp.where(probs > 0, jnp.log(jnp.where(probs > 0, probs, 1)), -jnp.inf)


def require_sum_of_1(total: Array, name: str, advice: str = "") -> None:
    require(~jnp.isnan(total), f"The {name} hold NaN.")
    require(
        jnp.abs(total - 1) <= SUM_TOLERANCE,
        f"{name.capitalize()} must be non-negative and sum to 1 within {SUM_TOLERANCE} along the "
        f"last axis.{advice}",
    )


def read_ranked(x: ArrayLike, from_logits: bool, mask: Array) -> Ranked:
    x = as_float(x)
    if x.shape[-1] == 1:  # A binary problem, given as the probability or logit of class 1.
        x = jnp.concatenate([jnp.zeros_like(x) if from_logits else 1 - x, x], axis=-1)
    x = jnp.where(jnp.broadcast_to(mask[..., None], x.shape), x, 1 / x.shape[-1])
    if from_logits:
        return _from_logits(x)
    reduce = _scan_classes if jax.device_count() == 1 else _reduce_classes
    confidence, predicted, total = reduce(x)
    advice = " For logits or log-probabilities, pass from_logits=True."
    require_sum_of_1(total, "probabilities", advice)
    return Ranked(Distribution(x, safe_log(x)), confidence, predicted, x)


def _from_logits(logits: Array) -> Ranked:
    greatest = logits.max(axis=-1, keepdims=True)
    top = lax.stop_gradient(greatest)
    shifted = logits - top
    odds = jnp.exp(shifted)
    total = odds.sum(axis=-1, keepdims=True)
    require(~jnp.isnan(total), "The logits hold NaN, +infinity or a row of nothing but -infinity.")
    distribution = Distribution(odds / total, shifted - jnp.log(total))
    # The numerator is 1, and carries the gradient. Taking it from the odds would store them.
    confidence = (jnp.exp(greatest - top) / total)[..., 0]
    return Ranked(distribution, confidence, None, logits, top[..., 0], jnp.log(total[..., 0]))


def read_batch(
    probs: ArrayLike, from_logits: bool, where: ArrayLike | None
) -> tuple[Distribution, Array]:
    """Reads predictions `[N, C]` and their mask. A vector is refused: it may be `[C]` or `[N]`."""
    if jnp.ndim(probs) < 2:
        raise ValueError("probs must be [examples, classes], or [examples, 1] if binary.")
    mask = read_mask(where, jnp.shape(probs)[:-1])
    return read_ranked(probs, from_logits, mask).distribution, mask


def read_samples(
    samples: ArrayLike, from_logits: bool, where: ArrayLike | None
) -> tuple[Distribution, Array]:
    """Samples `[S, ..., C]`, and the mask `[...]` of their examples."""
    shape = jnp.shape(samples)
    if len(shape) < 3 or shape[0] == 0:
        raise ValueError(
            f"samples must have shape [samples, examples, classes], not {shape}. "
            "For one model, pass x[None]."
        )
    mask = read_mask(where, shape[1:-1])
    return read_ranked(samples, from_logits, mask).distribution, mask

"""Per-example figures from predictions or samples of them. Masked examples give 0."""

import math
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked
from uqjax.metrics._distribution import Distribution, read_ranked, read_samples
from uqjax.metrics._inputs import as_float, count_rows, read_mask, read_weights
from uqjax.metrics._ranking import Group

OODScore = Literal["entropy", "mutual_information", "confidence", "energy", "max_logit"]


@checked
def log_mean_probs(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """The log of the averaged prediction, `log mean_s p_s`: `[S, N, C]` to `[N, C]`.

    It is the step before any score; pass its result on with `from_logits=True`. It does not
    underflow. An example masked by `where` `[N]` gives the uniform distribution.

    >>> log_mean_probs([[[0.0, -150.0]], [[0.0, -150.0]]], from_logits=True).round(3).tolist()
    [[0.0, -150.0]]
    """
    distribution, _ = read_samples(samples, from_logits, where)
    return _average(distribution).log_probs


@checked
def entropy(
    probs: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """The entropy in nats, `-sum_c p_c log p_c` with 0 log 0 = 0: `[..., C]` to `[...]`.

    >>> round(float(entropy([0.5, 0.5, 0.0])), 4)
    0.6931
    """
    mask = read_mask(where, jnp.shape(probs)[:-1])
    return jnp.where(mask, read_ranked(probs, from_logits, mask).entropy, 0)


@checked
def predictive_entropy(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """The total uncertainty in nats, `H[mean_s p_s]`: `[S, N, C]` to `[N]`.

    >>> round(predictive_entropy([[[1.0, 0.0]], [[0.0, 1.0]]]).item(), 4)
    0.6931
    """
    distribution, mask = read_samples(samples, from_logits, where)
    return jnp.where(mask, _average(distribution).entropy, 0)


@checked
def expected_entropy(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """The aleatoric uncertainty in nats, `mean_s H[p_s]`: `[S, N, C]` to `[N]`.

    >>> round(expected_entropy([[[1.0, 0.0]], [[0.5, 0.5]]]).item(), 4)
    0.3466
    """
    distribution, mask = read_samples(samples, from_logits, where)
    return jnp.where(mask, distribution.entropy.mean(axis=0), 0)


@checked
def mutual_information(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """The epistemic uncertainty in nats, `H[mean_s p_s] - mean_s H[p_s]`: `[S, N, C]` to `[N]`.

    >>> round(float(mutual_information([[[1.0, 0.0]], [[0.0, 1.0]]])[0]), 4)
    0.6931
    """
    distribution, mask = read_samples(samples, from_logits, where)
    information = _average(distribution).entropy - distribution.entropy.mean(axis=0)
    # Rounding noise must not rank the examples on which all samples agree.
    differ = (distribution.probs != distribution.probs[:1]).any(axis=(0, -1))
    return jnp.where(mask & differ, jnp.maximum(information, 0), 0)


@checked
def probability_variance(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """`sum_c var_s p_sc`, with divisor S: `[S, N, C]` to `[N]`.

    >>> probability_variance([[[1.0, 0.0]], [[0.0, 1.0]]]).item()
    0.5
    """
    probs = read_samples(samples, from_logits, where)[0].probs
    return (probs - probs[:1]).var(axis=0).sum(axis=-1)  # Exactly 0 for equal samples.


@checked
def disagreement(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """The share of pairs of different samples whose top classes differ: `[S, N, C]` to `[N]`.

    It is 0 for one sample.

    >>> round(disagreement([[[0.9, 0.1]], [[0.8, 0.2]], [[0.3, 0.7]]]).item(), 4)
    0.6667
    """
    probs = read_samples(samples, from_logits, where)[0].probs
    count = len(probs)
    votes = jax.nn.one_hot(probs.argmax(axis=-1), probs.shape[-1], dtype=probs.dtype).sum(axis=0)
    return (votes * (count - votes)).sum(axis=-1) / max(count * (count - 1), 1)


@checked
def member_correlation(
    samples: ArrayLike, *, from_logits: bool = False, where: ArrayLike | None = None
) -> Array:
    """Pearson's correlation of samples' probabilities over examples and classes.

    `[S, N, C]` to `[S, S]`. It is NaN for a sample that is uniform on every example.

    >>> member_correlation([[[0.9, 0.1]], [[0.2, 0.8]]]).round(3).tolist()
    [[1.0, -1.0], [-1.0, 1.0]]
    """
    distribution, mask = read_samples(samples, from_logits, where)
    probs = distribution.probs.reshape(len(distribution.probs), -1, distribution.probs.shape[-1])
    kept = mask.reshape(1, -1, 1)
    mean = jnp.where(kept, probs, 0).mean(axis=2).sum(axis=1) / count_rows(mask)
    centred = jnp.where(kept, probs - mean[:, None, None], 0)
    covariance = jnp.einsum("snc,tnc->st", centred, centred, precision="highest")
    std = jnp.sqrt(jnp.diag(covariance))
    return covariance / jnp.outer(std, std)


@checked
def ood_score(
    samples: ArrayLike,
    *,
    score: OODScore = "entropy",
    from_logits: bool = False,
    where: ArrayLike | None = None,
    sample_axis: int | None = 0,
) -> Array:
    """A score that is higher for unfamiliar inputs: `[S, N, C]` to `[N]`.

    `score` is `"entropy"` (the predictive one), `"mutual_information"`, `"confidence"`, which is
    `1 - max_c mean_s p_sc`, `"energy"`, which is `-mean_s logsumexp_c logit_sc`, or `"max_logit"`,
    which is `-mean_s max_c logit_sc`. The last two need raw logits, and not log-probabilities.

    The samples are on `sample_axis`, whatever the shape. With None there is one sample, so
    `[batch, position, C]` gives `[batch, position]`.

    >>> ood_score([[[0.75, 0.25]]], score="confidence").item()
    0.25
    """
    if score not in get_args(OODScore):
        raise ValueError(f"score must be one of {', '.join(get_args(OODScore))}, not {score!r}.")
    samples = jnp.asarray(samples)
    samples = samples[None] if sample_axis is None else jnp.moveaxis(samples, sample_axis, 0)
    if score in ("entropy", "mutual_information"):
        function = predictive_entropy if score == "entropy" else mutual_information
        return function(samples, from_logits=from_logits, where=where)
    distribution, mask = read_samples(samples, from_logits, where)
    if score == "confidence":
        return jnp.where(mask, _average(distribution).doubt, 0)
    if not from_logits:
        raise ValueError(f"The {score} score needs logits, with from_logits=True.")
    logits = as_float(samples)
    logits = jnp.where(jnp.broadcast_to(mask[..., None], logits.shape), logits, 0)
    if logits.shape[-1] == 1:
        logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
    strongest = jax.nn.logsumexp(logits, axis=-1) if score == "energy" else logits.max(axis=-1)
    return jnp.where(mask, -strongest.mean(axis=0), 0)


@checked
def entropy_cdf(
    probs: ArrayLike,
    thresholds: ArrayLike,
    *,
    from_logits: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of examples with entropy at most each threshold: `[N, C]` and `[K]` to `[K]`.

    >>> entropy_cdf([[1.0, 0.0], [0.5, 0.5]], [0.0, 0.5, 0.7]).tolist()
    [0.5, 0.5, 1.0]
    """
    counted = read_weights(where, weights, jnp.shape(probs)[:-1])
    group = Group.of(read_ranked(probs, from_logits, counted.astype(bool)).entropy, counted)
    return (group.total - group.above(as_float(thresholds))) / count_rows(counted)


def _average(samples: Distribution) -> Distribution:
    # A class that is impossible in every sample would make logsumexp's gradient NaN.
    possible = (samples.log_probs > -jnp.inf).any(axis=0)
    total = jax.nn.logsumexp(jnp.where(possible, samples.log_probs, 0), axis=0)
    log_probs = jnp.where(possible, total - math.log(len(samples.probs)), -jnp.inf)
    return Distribution(samples.probs.mean(axis=0), log_probs)

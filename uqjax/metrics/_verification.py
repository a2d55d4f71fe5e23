"""Metrics of face verification, which decides whether two images show one person.

A pair is genuine if they do, and an impostor pair if not. A score at or above the threshold is
accepted.
"""

import math

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked, require
from uqjax.metrics._detection import roc_curve
from uqjax.metrics._inputs import as_float, read_mask, read_share, read_weights, weighted_mean
from uqjax.metrics._ranking import Group, floor_of_share, next_above, read_scores


@checked
def cosine_scores(a: ArrayLike, b: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """`a[s] . b[t] / (|a[s]| |b[t]|)` for every sample s of one side and t of the other.

    Embeddings `[S, ..., D]` and `[T, ..., D]` give `[S, T, ...]`. Draw the two sides
    independently. `where` is `[...]`, and a masked pair scores 0.

    >>> cosine_scores([[2.0, 0.0], [0.0, 3.0]], [[1.0, 0.0], [0.0, -1.0]]).tolist()
    [[1.0, 0.0], [0.0, -1.0]]
    """
    a, b = as_float(a), as_float(b)
    if a.ndim < 2 or a.shape[1:] != b.shape[1:] or 0 in (len(a), len(b), a.shape[-1]):
        raise ValueError(
            "Embeddings must be [samples, ..., features], alike on both sides but for the "
            f"samples, not {a.shape} and {b.shape}. For one model, pass x[None]."
        )
    mask = read_mask(where, a.shape[1:-1])
    return jnp.einsum("s...d,t...d->st...", _unit(a, mask), _unit(b, mask), precision="highest")


@checked
def accepted_fraction(
    scores: ArrayLike, threshold: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """The share of each pair's `cosine_scores` at or above `threshold`: `[S, T, ...]` to `[...]`.

    `where` is `[...]`, and a masked pair gives 0.

    >>> float(accepted_fraction([[0.9, 0.5], [0.4, 0.7]], 0.5))
    0.75
    """
    shape = jnp.shape(scores)
    if len(shape) < 2 or 0 in shape[:2]:
        raise ValueError(
            f"scores must be [samples, samples, ...], as from cosine_scores, not {shape}."
        )
    mask = jnp.broadcast_to(read_mask(where, shape[2:]), shape)
    accepted = _accepts(scores, threshold, mask, "scores")
    # The mean multiplies by a rounded 1 / count, and so may miss 1.
    return jnp.where(accepted.all(axis=(0, 1)), 1, accepted.mean(axis=(0, 1)))


@checked
def binary_entropy(fraction: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """`-y log2(y) - (1 - y) log2(1 - y)` of each element, in bits.

    Of an `accepted_fraction` it is the uncertainty of the decision: 0 if all samples agree, and 1
    if they split evenly.

    >>> binary_entropy([0.0, 0.5, 1.0]).tolist()
    [0.0, 1.0, 0.0]
    """
    y = read_share(jnp.where(read_mask(where, jnp.shape(fraction)), fraction, 0), "fraction")
    split = (y > 0) & (y < 1)
    y = jnp.where(split, y, 0.5)  # For a finite gradient at 0 and 1.
    return jnp.where(split, -(y * jnp.log(y) + (1 - y) * jnp.log1p(-y)) / math.log(2), 0)


def threshold_at_far(
    impostor_scores: ArrayLike, *, far: float = 1e-3, where: ArrayLike | None = None
) -> Array:
    """The lowest threshold that accepts at most the share `far` of the impostor pairs `[N]`.

    It is the next float above the highest score that must be rejected, so scores tied with that
    one are rejected too. It takes at least `1 / far` pairs. Under `jit`, `far` must be static.

    >>> scores = [0.1, 0.2, 0.3, 0.4]
    >>> threshold = threshold_at_far(scores, far=0.25)
    >>> round(float(threshold), 6), float(false_accept_rate(scores, threshold))
    (0.3, 0.25)
    """
    if not 0 < far < 1:
        raise ValueError(f"far must be above 0 and below 1, not {far}. For 0.1%, pass 0.001.")
    needed = math.ceil(1 / float(far) * (1 - 1e-7))  # `far` may have been rounded to float32.
    return _threshold_at_far(impostor_scores, far=far, needed=needed, where=where)


@checked
def _threshold_at_far(
    scores: ArrayLike, *, far: float, needed: int, where: ArrayLike | None
) -> Array:
    mask = _pair_weights(scores, where, None)
    impostors = Group.of(read_scores(scores, mask, "impostor_scores"), mask)
    require(
        impostors.size >= float(needed),
        f"This false accept rate needs at least {needed:,} impostor pairs, and there are "
        f"{f'{mask.size:,}' if where is None else 'fewer'}. Give more pairs, or raise the rate.",
    )
    if not mask.size:
        return jnp.array(jnp.nan)
    return next_above(impostors.descending()[floor_of_share(as_float(far), impostors.size)])


@checked
def false_accept_rate(
    impostor_scores: ArrayLike,
    threshold: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of impostor pairs `[N]` that score at or above `threshold`.

    >>> float(false_accept_rate([0.1, 0.2, 0.3, 0.4], 0.4))
    0.25
    """
    counted = _pair_weights(impostor_scores, where, weights)
    return weighted_mean(_accepts(impostor_scores, threshold, counted, "impostor_scores"), counted)


@checked
def false_reject_rate(
    genuine_scores: ArrayLike,
    threshold: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of genuine pairs `[N]` that score below `threshold`.

    >>> float(false_reject_rate([0.3, 0.4, 0.5, 0.6], 0.4))
    0.25
    """
    counted = _pair_weights(genuine_scores, where, weights)
    return weighted_mean(~_accepts(genuine_scores, threshold, counted, "genuine_scores"), counted)


@checked
def equal_error_rate(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The rate at which false accepts equal false rejects, on the ROC curve joined by lines.

    All arguments are `[N]`. Label 1 is a genuine pair and should score higher.

    >>> float(equal_error_rate([0.1, 0.4, 0.3, 0.8], [0, 0, 1, 1]))
    0.5
    """
    far, tpr, _ = roc_curve(scores, labels, where=where, weights=weights)
    return jnp.interp(0, far - (1 - tpr), far)


@checked
def attack_success_rate(
    accomplice_scores: ArrayLike,
    impostor_scores: ArrayLike,
    threshold: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of morphs that match both their people: `min(accomplice, impostor) >= threshold`.

    The scores are `[N]`: each morph against an image of its accomplice, and of its impostor.

    >>> float(attack_success_rate([0.9, 0.9], [0.5, 0.4], 0.5))
    0.5
    """
    counted = _pair_weights(accomplice_scores, where, weights)
    accomplice = _accepts(accomplice_scores, threshold, counted, "accomplice_scores")
    impostor = _accepts(impostor_scores, threshold, counted, "impostor_scores")
    return weighted_mean(accomplice & impostor, counted)


def _unit(embeddings: Array, mask: Array) -> Array:
    mask = jnp.broadcast_to(mask[..., None], embeddings.shape)
    embeddings = jnp.where(mask, embeddings, 1)
    length = jnp.linalg.norm(embeddings, axis=-1, keepdims=True)
    require(jnp.isfinite(length), "The embeddings hold NaN or infinity, or their length overflows.")
    require(length > 0, "An embedding is all zeros, so it has no direction to compare.")
    return jnp.where(mask, embeddings / length, 0)


def _pair_weights(scores: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None) -> Array:
    return read_weights(where, weights, jnp.shape(scores)[:1] or (1,))


def _accepts(scores: ArrayLike, threshold: ArrayLike, mask: Array, name: str) -> Array:
    threshold = as_float(threshold)
    if threshold.ndim:
        raise ValueError(f"threshold must be one number, not {threshold.shape}. Use jax.vmap.")
    require(~jnp.isnan(threshold), "The threshold is NaN.")
    return mask.astype(bool) & (read_scores(scores, mask, name) >= threshold)

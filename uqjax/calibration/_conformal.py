"""Split conformal prediction.

If calibration and test examples are exchangeable, a set or interval holds the truth with
probability at least 1 - alpha, on average over both. That says nothing of any one example.
"""

from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked, require
from uqjax.metrics._chunks import in_chunks
from uqjax.metrics._coverage import Bounds, around
from uqjax.metrics._distribution import pick, read_batch
from uqjax.metrics._gaussian import Gaussian, read_z_scores
from uqjax.metrics._inputs import as_float, count_rows, read_mask, rows_of
from uqjax.metrics._labelled import read_predictions
from uqjax.metrics._ranking import ceil_of_share, read_scores

ConformalScore = Literal["lac", "aps", "raps"]
RAPS_PENALTY, RAPS_FREE_CLASSES = 0.01, 5
# Ranking takes several times the memory of its input, so it gets this many values at a time.
_VALUES_TO_RANK = 2**20


@checked
def conformal_threshold(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    alpha: ArrayLike = 0.1,
    score: ConformalScore = "lac",
    key: Array | None = None,
    penalty: ArrayLike = RAPS_PENALTY,
    free_classes: ArrayLike = RAPS_FREE_CLASSES,
    from_logits: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """The `ceil((n + 1)(1 - alpha))`-th smallest score of the true classes, for `conformal_sets`.

    `probs` is `[N, C]`. The `lac` score, `1 - p_c`, gives the smallest sets on average, and some
    may be empty. The `aps` score is the mass of the more probable classes, plus with a `key` a
    uniform share of `p_c`. It adapts better to hard examples. Without a key its sets are never
    empty, and with one the coverage is exact. The `raps` score (Angelopoulos et al., 2021) is that
    of `aps`, plus `penalty` for each place by which a class ranks below the first `free_classes`.
    It keeps the sets small where there are many classes.

    The threshold is the `raps` score itself, and for the others `-log(1 - score)`. With too few
    rows for `alpha` it is infinite, with a warning.

    >>> probs = [[1.0, 0.0], [0.75, 0.25], [0.5, 0.5]]
    >>> round(float(jnp.exp(-conformal_threshold(probs, [0, 0, 0], alpha=0.5))), 4)
    0.75
    """
    rows = read_predictions(probs, labels, from_logits, where)
    scores = pick(_checked_scores(rows.log_probs, score, key, penalty, free_classes), rows.labels)
    return _quantile(scores.ravel(), rows.mask.ravel(), alpha)


@checked
def conformal_class_thresholds(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    alpha: ArrayLike = 0.1,
    score: ConformalScore = "lac",
    key: Array | None = None,
    penalty: ArrayLike = RAPS_PENALTY,
    free_classes: ArrayLike = RAPS_FREE_CLASSES,
    from_logits: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """A `conformal_threshold` for each class, `[C]`, so that each is covered (Vovk, 2012).

    Classes with fewer than `1 / alpha - 1` rows share one threshold, and are covered as a group.
    If together they still have too few, theirs is infinite, with a warning.

    >>> probs = [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.6, 0.4]]
    >>> thresholds = conformal_class_thresholds(probs, [0, 0, 1, 1], alpha=0.5)
    >>> [round(p, 4) for p in jnp.exp(-thresholds).tolist()]
    [0.8, 0.3]
    """
    rows, alpha = read_predictions(probs, labels, from_logits, where), _read_alpha(alpha)
    scores = pick(
        _checked_scores(rows.log_probs, score, key, penalty, free_classes), rows.labels
    ).ravel()
    labels, mask, size = rows.labels.ravel(), rows.mask.ravel(), rows.log_probs.shape[-1]
    count_rows(mask)

    def counts_of(groups: Array) -> tuple[Array, Array]:
        counts = jnp.bincount(jnp.where(mask, groups, size + 1), length=size + 2)
        return counts, ceil_of_share(1 - alpha, counts + 1)

    # Group `size` pools the classes with too few rows, and group `size + 1` has the masked rows.
    counts, ranks = counts_of(labels)
    group_of_class = jnp.where(ranks <= counts, jnp.arange(size + 2), size)[:size]
    groups = group_of_class[labels]
    counts, ranks = counts_of(groups)
    _, ordered = jax.lax.sort((jnp.where(mask, groups, size + 1), scores), num_keys=2)
    found = jnp.where(ranks <= counts, ordered[counts.cumsum() - counts + ranks - 1], jnp.inf)
    require(
        (ranks <= counts)[group_of_class],
        "The rarest classes have too few calibration examples for this alpha, so they are in "
        "every set. Together they need at least 1 / alpha - 1.",
        fatal=False,
    )
    return found[group_of_class]


@checked
def conformal_sets(
    probs: ArrayLike,
    threshold: ArrayLike,
    *,
    allow_empty: bool = True,
    score: ConformalScore = "lac",
    key: Array | None = None,
    penalty: ArrayLike = RAPS_PENALTY,
    free_classes: ArrayLike = RAPS_FREE_CLASSES,
    from_logits: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """Which classes score at most `threshold`: booleans `[N, C]`.

    `threshold` is a scalar or `[C]`. Use the options that it was fitted with, and a fresh `key` if
    it had one. With `allow_empty=False`, the most probable class is always in the set. Booleans
    cannot be NaN, so under `jit` an invalid input gives every class. A masked row gives none.

    >>> conformal_sets([[0.5, 0.4, 0.1]], -jnp.log(0.25)).tolist()
    [[True, True, False]]
    """
    distribution, mask = read_batch(probs, from_logits, where)
    require(~jnp.isnan(as_float(threshold)), "The threshold is NaN.")
    scores = _checked_scores(distribution.log_probs, score, key, penalty, free_classes)
    sets = scores <= as_float(threshold)
    return (sets if allow_empty else with_top_class(sets, distribution.log_probs)) & mask[..., None]


def with_top_class(sets: Array, log_probs: Array) -> Array:
    return sets | (log_probs == log_probs.max(axis=-1, keepdims=True))


@checked
def conformal_shift(
    prediction: Gaussian,
    targets: ArrayLike,
    *,
    alpha: ArrayLike = 0.1,
    where: ArrayLike | None = None,
) -> Array:
    """The centre of the shortest interval that holds `1 - alpha` of `(target - mean) / std`.

    Intervals around it are narrower where the errors are skewed. Shapes are those of
    `conformal_radius`, which must get other rows, or its coverage is no longer exact.

    >>> targets = [-1.0, -0.5, 0.0, 5.0]
    >>> float(conformal_shift(Gaussian([0.0] * 4, [1.0] * 4), targets, alpha=0.25))
    -0.5
    """
    z_scores, mask = read_z_scores(prediction, targets, where)
    count = count_rows(mask.all(axis=range(1, mask.ndim)))
    lows = jnp.sort(jnp.where(mask, z_scores, jnp.inf), axis=0)
    ends = jnp.arange(len(lows)) + ceil_of_share(1 - _read_alpha(alpha), count) - 1
    highs, fits = lows[ends], jnp.expand_dims(ends < count, range(1, lows.ndim))
    best = jnp.where(fits, highs - lows, jnp.inf).argmin(axis=0, keepdims=True)
    return jnp.take_along_axis((lows + highs) / 2, best, axis=0)[0]


@checked
def conformal_radius(
    prediction: Gaussian,
    targets: ArrayLike,
    *,
    alpha: ArrayLike = 0.1,
    shift: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Array:
    """The `ceil((n + 1)(1 - alpha))`-th smallest `|(target - mean) / std - shift|`.

    `prediction` and `targets` are `[N]` or `[N, D]`. The result, for `conformal_intervals`, is a
    scalar or `[D]`: each target is covered on its own. With too few rows for `alpha` it is
    infinite, with a warning.

    >>> float(conformal_radius(Gaussian([0.0] * 3, [4.0] * 3), [1.0, -3.0, 8.0], alpha=0.5))
    1.5
    """
    z_scores, mask = read_z_scores(prediction, targets, where)
    return _quantile(jnp.abs(z_scores - as_float(shift)), mask, alpha)


@checked
def conformal_intervals(
    prediction: Gaussian,
    radius: ArrayLike,
    *,
    shift: ArrayLike = 0.0,
    where: ArrayLike | None = None,
) -> Bounds:
    """`mean + (shift ± radius) * std`, `[N]` or `[N, D]`.

    >>> conformal_intervals(Gaussian([1.0], [4.0]), 1.5).high.item()
    4.0
    """
    radius = as_float(radius)
    require(radius >= 0, "radius must be at least 0.")
    shift = as_float(shift)
    return Bounds(
        around(prediction, radius - shift, where).low,
        around(prediction, radius + shift, where).high,
    )


@checked
def unfamiliar_threshold(
    scores: ArrayLike, *, rate: ArrayLike = 0.05, where: ArrayLike | None = None
) -> Array:
    """The OOD score above which a familiar input lies with probability at most `rate`.

    `scores` `[N]` are those of familiar inputs that the model has not learned, and are higher for
    less familiar ones. With fewer than `1 / rate - 1` of them it is infinite, with a warning.

    >>> float(unfamiliar_threshold([3.0, 1.0, 2.0], rate=0.25))
    3.0
    """
    mask = read_mask(where, rows_of(scores))
    return _quantile(read_scores(scores, mask, "scores").ravel(), mask.ravel(), rate)


def conformal_scores(
    log_probs: Array,
    score: ConformalScore,
    key: Array | None = None,
    penalty: ArrayLike = RAPS_PENALTY,
    free_classes: ArrayLike = RAPS_FREE_CLASSES,
) -> Array:
    """Computes each class's nonconformity score `[..., C]`, without checking the options.

    `lac` and `aps` are given as `-log(1 - score)`, which ranks alike and does not round to 1 for
    a confident mistake.
    """
    if score == "lac":
        return -log_probs

    def by_rank(log_probs: Array, draws: Array | None) -> Array:
        axis = log_probs.ndim - 1
        places = jax.lax.broadcasted_iota(jnp.int32, log_probs.shape, axis)
        negated, order = jax.lax.sort((-log_probs, places), num_keys=1)
        tail = jax.lax.cumlogsumexp(ordered := -negated, axis=axis, reverse=True)
        scores = jax.lax.slice_in_dim(tail, 0, 1, axis=axis) - tail
        if draws is not None:
            own_share = jnp.exp(ordered - jnp.where(ordered > -jnp.inf, tail, 0))
            scores -= jnp.log1p(-draws * own_share)
        if score == "raps":  # This one can pass 1, so it stays as it is.
            beyond = jnp.maximum(1 + places.astype(scores.dtype) - free_classes, 0)
            scores = penalty * beyond - jnp.expm1(-scores)
        return jax.lax.sort((order, scores), num_keys=1)[1]

    draws = None if key is None else jax.random.uniform(key, (*log_probs.shape[:-1], 1))
    if log_probs.ndim == 1:
        return by_rank(log_probs, draws)
    return in_chunks(by_rank, log_probs, draws, axis=0, max_values=_VALUES_TO_RANK)


def _checked_scores(
    log_probs: Array,
    score: ConformalScore,
    key: Array | None,
    penalty: ArrayLike,
    free_classes: ArrayLike,
) -> Array:
    """Checks the options of `conformal_scores`, and computes them."""
    if score not in get_args(ConformalScore):
        raise ValueError(f"score must be lac, aps or raps, not {score!r}.")
    if score == "raps":
        penalty, free_classes = as_float(penalty), as_float(free_classes)
        require(
            (penalty >= 0) & (free_classes >= 0), "penalty and free_classes must be at least 0."
        )
    return conformal_scores(log_probs, score, key, penalty, free_classes)


def _read_alpha(alpha: ArrayLike) -> Array:
    alpha = as_float(alpha)
    require((alpha > 0) & (alpha < 1), "alpha must be between 0 and 1.")
    return alpha


def _quantile(scores: Array, mask: Array, alpha: ArrayLike) -> Array:
    """The conformal quantile: the `ceil((n + 1)(1 - alpha))`-th smallest along the first axis."""
    alpha = _read_alpha(alpha)
    count = count_rows(mask.all(axis=range(1, mask.ndim)))
    rank = ceil_of_share(1 - alpha, count + 1)
    require(
        rank <= count,
        "There are too few calibration examples for this alpha, so every class or value is "
        "included. It takes at least 1 / alpha - 1.",
        fatal=False,
    )
    ordered = jnp.sort(jnp.where(mask, scores, jnp.inf), axis=0)
    return jnp.where(rank <= count, ordered[rank - 1], jnp.inf)

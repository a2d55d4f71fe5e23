"""A confidence threshold whose error rate is bounded with a stated probability."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, ndtr
from jax.typing import ArrayLike

from uqjax.metrics._checks import checked, require
from uqjax.metrics._inputs import as_float, count_rows, read_share
from uqjax.metrics._labelled import read_predictions
from uqjax.metrics._ranking import Group, next_above, only, read_scores

# Beyond this many answers, the exact binomial tail loses too many digits in float32.
_MOST_EXACT = 10_000


@checked
def risk_control_threshold(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    risk: ArrayLike,
    delta: ArrayLike = 0.1,
    confidence: ArrayLike | None = None,
    from_logits: bool = False,
    where: ArrayLike | None = None,
) -> Array:
    """A confidence at or above which new examples have an error rate of at most `risk`.

    That holds with probability `1 - delta` over these examples, if all are drawn independently
    and a higher threshold never has a higher error rate. Shapes and `confidence` are those of
    `metrics.risk_coverage_curve`. If the examples cannot show so low a risk, the result is
    infinite, with a warning.

    It is the fixed-sequence test of Learn then Test (Angelopoulos et al., 2021). The threshold
    falls for as long as an exact binomial test shows the risk. So that one early mistake does not
    end the search, half of `delta` is kept for a second start further down.

    >>> probs, labels = [[0.9, 0.1]] * 30 + [[0.6, 0.4]] * 10, [0] * 30 + [1] * 10
    >>> 0.6 < float(risk_control_threshold(probs, labels, risk=0.1)) <= 0.9
    True
    """
    rows = read_predictions(probs, labels, from_logits, where)
    scores = rows.confidence
    if confidence is not None:
        scores = read_scores(confidence, rows.mask, "confidence")
    risk, delta, total = read_share(risk, "risk"), as_float(delta), count_rows(rows.mask)
    require((delta > 0) & (delta < 1), "delta must be between 0 and 1.")
    everyone = Group.of(scores, rows.mask)
    wrong = Group.of(scores, only(rows.mask, rows.correct == 0))

    # Candidate k answers what lies above the example of rank k + 1. Given that example, those
    # above it are independent draws, so their mistakes are binomial.
    ranks = jnp.arange(1, len(everyone.scores) + 1)
    cuts = jnp.where(ranks < total, jnp.roll(everyone.descending(), -1), -jnp.inf)
    answered = everyone.above(cuts)
    p_values = _chance_of_so_few(wrong.above(cuts), answered, risk)

    def passed(least: Array, level: Array) -> Array:
        is_tested = answered >= least
        return is_tested & (jnp.cumsum(is_tested & ~(p_values <= level)) == 0)

    first = _least_answers(risk, delta / 2)
    second = jnp.maximum(2 * first, total // 4)
    early = passed(first, delta / 2)
    # A first search that gets as far as the second start has not used up its half.
    arrives = early[jnp.argmax(answered >= second)]
    safe = early | passed(second, jnp.where(arrives, delta, delta / 2))
    safe = jnp.where(total < 2 * first, passed(_least_answers(risk, delta), delta), safe)
    require(safe.any(), "These examples cannot show so low a risk.", fatal=False)
    lowest = jnp.where(safe, cuts, jnp.inf).min()
    # A threshold is applied with >=, and the example at the cut must not be answered.
    return jnp.where(safe.any(), next_above(lowest), jnp.inf)


def _least_answers(risk: Array, level: Array) -> Array:
    """How many answers without a mistake it takes to pass a test at this level."""
    return jnp.maximum(jnp.ceil(jnp.log(level) / jnp.log1p(-risk) * (1 + 1e-4)), 1)


def _chance_of_so_few(mistakes: Array, count: Array, risk: Array) -> Array:
    """The binomial distribution function, or for many answers a close upper bound on it."""
    mistakes, count = as_float(mistakes), as_float(count)
    is_exact = (count <= _MOST_EXACT) & (mistakes < count)
    right, more = (jnp.where(is_exact, x, 1) for x in (count - mistakes, mistakes + 1))
    # The bound is that of Zubkov and Serov (2013).
    share = (mistakes + 1) / count
    gap = share - risk
    divergence = share * jnp.log1p(gap / risk) + (1 - share) * jnp.log1p(-gap / (1 - risk))
    bound = jnp.where(gap < 0, ndtr(-jnp.sqrt(2 * count * divergence.clip(0))), 1)
    return jnp.where(is_exact, betainc(right, more, 1 - risk), bound)

import functools

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import metrics as sk

from uqjax import metrics

close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-6)


def test_a_pair_by_hand():
    scores = metrics.cosine_scores([[3, 4], [2, 0]], [[0, 5], [-1, 0], [4, 3]])
    close(scores, [[0.8, -0.6, 0.96], [0, -1, 0.8]])
    assert metrics.accepted_fraction(scores, 0.0) == np.float32(4 / 6)  # The tie is accepted.
    close(metrics.binary_entropy([0, 0.25, 0.5, 1]), [0, 0.811278, 1, 0])


def test_batches_agree_with_scikit_learn_and_ignore_masked_pairs():
    a, b = np.random.default_rng(0).normal(size=(2, 7, 3, 5))
    expected = sk.pairwise.cosine_similarity(a[:, 1], b[:, 1])
    a[:, 2], where = np.nan, np.array([True, True, False])
    scores = metrics.cosine_scores(a, b, where=where)
    close(scores[..., 1], expected)
    fractions = metrics.accepted_fraction(scores, 0.0, where=where)
    close(fractions[1:], [share := (expected >= 0).mean(), 0])
    close(metrics.binary_entropy(fractions)[1], stats.entropy([share, 1 - share], base=2))


def test_a_unanimous_pair_has_no_entropy():
    assert metrics.binary_entropy(metrics.accepted_fraction(np.ones((41, 1)), 0.5)) == 0


@pytest.mark.parametrize(
    ("scores", "far", "rejected", "rate"),
    [
        ([0.1, 0.4, 0.2, 0.3], 0.25, 0.3, 0.25),
        ([0.1, 0.4, 0.2, 0.3], 0.49, 0.3, 0.25),
        ([0.1, 0.4, 0.4, 0.3], 0.25, 0.4, 0),  # Accepting one of the tied would accept both.
        ([0.1, 0.3, 0.4, 0.3], 0.5, 0.3, 0.25),
        ([0.0, 0.0, 0.0, 0.5], 0.25, 0, 0.25),
        ([-0.1, -0.4, -0.2, -0.3], 0.75, -0.4, 0.75),
        (np.arange(100.0), 0.53, 46, 0.53),
        (np.arange(1000.0), 1e-3, 998, 1e-3),
    ],
)
def test_threshold_is_just_above_the_highest_rejected_score(scores, far, rejected, rate):
    threshold = metrics.threshold_at_far(np.array(scores), far=far)
    assert threshold > np.float32(rejected)
    close(threshold, rejected, rtol=2e-7, atol=1e-30)
    close(metrics.false_accept_rate(np.array(scores), threshold), rate)


def test_rates_by_hand():
    close(metrics.false_reject_rate([0.4, 0.5, 0.5, 0.9], 0.5), 0.25)
    close(metrics.attack_success_rate([0.5, 0.9, 0.1, 0.1], [0.5, 0.4, 0.9, 0.1], 0.5), 0.25)
    for scores, rate in ([1, 2, 3, 4], 0), ([4, 3, 2, 1], 1), ([1] * 4, 0.5), ([1, 2, 2, 3], 0.25):
        close(metrics.equal_error_rate(scores, [0, 0, 1, 1]), rate)


@pytest.mark.parametrize("seed", range(3))
def test_masked_rates_under_jit_agree_with_scikit_learns_roc(seed):
    random = np.random.default_rng(seed)
    genuine = random.random(500) < 0.3
    scores = (random.normal(size=500) + 2 * genuine).round(1)
    far, tpr, _ = sk.roc_curve(genuine, scores, drop_intermediate=False)
    eer = optimize.brentq(lambda x: 1 - x - np.interp(x, far, tpr), 0, 1)
    expected = far[far <= 0.05][-1], 1 - tpr[far <= 0.05][-1], eer
    close(_rates(scores, genuine), expected)


@jax.jit
def _rates(scores, genuine):
    threshold = metrics.threshold_at_far(scores, far=0.05, where=~genuine)
    return (
        metrics.false_accept_rate(scores, threshold, where=~genuine),
        metrics.false_reject_rate(scores, threshold, where=genuine),
        metrics.equal_error_rate(scores, genuine),
    )


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.threshold_at_far, (np.zeros(999),), "at least 1,000 impostor pairs.* 999"),
        (metrics.threshold_at_far, (np.zeros(0),), "at least 1,000"),
        (metrics.cosine_scores, ([[0.0, 0.0]], [[1.0, 0.0]]), "all zeros"),
        (metrics.cosine_scores, ([[1.0, 0.0]], [[1.0, np.nan]]), "NaN"),
        (metrics.accepted_fraction, ([[0.5]], np.nan), "NaN"),
        (metrics.binary_entropy, (1.5,), "between 0 and 1"),
        (metrics.attack_success_rate, ([0.5], [np.nan], 0.5), "impostor_scores"),
    ],
)
def test_raises_and_is_nan_under_jit(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)
    assert np.isnan(jax.jit(metric)(*arguments)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.threshold_at_far([0.5], far=1), "below 1"),
        (lambda: metrics.cosine_scores(np.ones((2, 3, 4)), np.ones((2, 1, 4))), "alike"),
        (lambda: metrics.accepted_fraction([0.5], 0.5), "cosine_scores"),
        (lambda: metrics.false_accept_rate([0.1, 0.2], [0.1, 0.2]), "one number"),
        (lambda: metrics.false_reject_rate(np.ones((2, 2, 3)), 0.5), "shape"),
    ],
)
def test_wrong_shapes_and_options_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""Weights against repeated rows, leading axes against flat ones, and soft or several labels."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn import metrics as sk

from tests.metrics.test_properties import N, close, draw
from tests.tiny import KEY
from uqjax import calibration, metrics
from uqjax.metrics import Bounds, Gaussian

_, (PROBS, *_), LABELS = draw(0)
WEIGHTS = np.random.default_rng(0).integers(0, 4, N)


def over_all_axes(x, y, **kw):
    """Every score of probabilities `[..., 3]` and labels `[...]`, in one program."""
    gaussian, targets = Gaussian(x[..., :2], x[..., 1:] + 0.1), x[..., 1:]
    samples, bounds = (
        jax.tree.map(lambda a: jnp.stack([a, 2 * a]), gaussian),
        Bounds(x - 1, 2 * x - 1),
    )
    of_classes = (
        *(metrics.error_rate, metrics.nll, metrics.brier_score, metrics.smooth_ece, metrics.aurc),
        *(metrics.augrc, metrics.maximum_calibration_error, metrics.classwise_calibration_error),
        *(metrics.reliability_curve, calibration.fit_temperature),
        functools.partial(metrics.expected_calibration_error, binning="mass"),
        functools.partial(metrics.risk_coverage_curve, thresholds=[0.5, 0.9]),
        functools.partial(calibration.abstention_threshold, risk=0.6),
    )
    of_scores = (
        metrics.auroc,
        metrics.average_precision,
        metrics.fpr_at_tpr,
        metrics.equal_error_rate,
    )
    of_gaussians = metrics.gaussian_nll, metrics.gaussian_crps, calibration.fit_variance_scale
    return [
        [score(x, y, **kw) for score in of_classes],
        [score(x[..., 0], y == 0, **kw) for score in of_scores],
        [score(gaussian, targets, **kw) for score in of_gaussians],
        metrics.entropy_cdf(x, [0.5], **kw),
        metrics.interval_coverage(bounds, x[..., ::-1] - 0.5, **kw),
        metrics.interval_width(bounds, **kw),
        metrics.regression_calibration_curve(gaussian, targets, [0.5], **kw),
        metrics.rmse(gaussian.mean, targets, **kw),
        metrics.ClassificationTotals.empty().update(x, y, **kw).compute(),
        metrics.RegressionTotals.empty().update(samples, targets, **kw).compute(),
    ]


@pytest.mark.slow
def test_a_weight_counts_as_so_many_rows_over_any_leading_axes():
    repeated = jax.jit(over_all_axes)(*(np.repeat(a, WEIGHTS, axis=0) for a in (PROBS, LABELS)))
    # A row of weight 0 may hold anything, and so may the weight of a masked row.
    where = (WEIGHTS > 0) | (np.arange(N) % 2 == 0)
    probs, weights = np.where(WEIGHTS[:, None], PROBS, np.nan), np.where(where, WEIGHTS, np.nan)
    x, y, where, weights = (a.reshape(4, 50, *a.shape[1:]) for a in (probs, LABELS, where, weights))
    found = jax.jit(over_all_axes)(x, y, where=where, weights=weights)
    for ours, expected in zip(*map(jax.tree.leaves, (found, repeated)), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-6)
    assert np.isfinite(found[0][:8]).all()


def test_fractional_weights_agree_with_scikit_learn():
    weights, scores, positive = WEIGHTS / 7 + 0.01, PROBS[:, 0], LABELS == 0
    close(
        metrics.nll(PROBS, LABELS, weights=weights),
        sk.log_loss(LABELS, PROBS, sample_weight=weights),
    )
    for ours, theirs in (
        (metrics.auroc, sk.roc_auc_score),
        (metrics.average_precision, sk.average_precision_score),
    ):
        close(
            ours(scores, positive, weights=weights), theirs(positive, scores, sample_weight=weights)
        )
    close(
        metrics.false_accept_rate(scores, 0.5, weights=weights),
        np.average(scores >= 0.5, weights=weights),
    )
    close(
        metrics.false_reject_rate(scores, 0.5, weights=weights),
        np.average(scores < 0.5, weights=weights),
    )
    close(metrics.attack_success_rate([1, 1], [1, 0], 0.5, weights=[1, 3]), 0.25)


def test_a_bootstrap_resamples_whole_sequences_with_their_masks_and_weights():
    probs = np.array([[[0.5, 0.5], [0.9, 0.1], [np.nan, 0]]] * 5)
    options = {"where": [[True, True, False]] * 5, "weights": [[1, 3, 9]] * 5, "key": KEY}
    found = metrics.bootstrap(metrics.nll, probs, np.zeros((5, 3), int), **options)
    close(found, [-(np.log(0.5) + 3 * np.log(0.9)) / 4] * 3)


def test_a_bootstrap_takes_weight_0_as_a_mask_and_passes_other_weights_on():
    kept, options = np.arange(N) < 3, {"key": KEY, "num_resamples": 50}
    masked = metrics.bootstrap(metrics.nll, PROBS, LABELS, where=kept, **options)
    close(metrics.bootstrap(metrics.nll, PROBS, LABELS, weights=1.0 * kept, **options), masked)
    by_class = jnp.full(3, 2.0)
    close(
        metrics.bootstrap(
            lambda y, weights: weights[y].mean(), LABELS, weights=by_class, **options
        ),
        2,
    )


def test_soft_labels():
    logits, soft = np.log(PROBS), draw(1)[1][0]
    expected = optax.softmax_cross_entropy(logits, soft).mean()
    close([metrics.nll(PROBS, soft), metrics.nll(logits, soft, from_logits=True)], [expected] * 2)
    close(metrics.brier_score(PROBS, soft), ((PROBS - soft) ** 2).sum(axis=1).mean())
    close(metrics.nll(PROBS, np.eye(3, dtype=int)[LABELS]), sk.log_loss(LABELS, PROBS))
    assert metrics.nll([[1.0, 0.0]], [[1.0, 0.0]]) == 0


def test_several_labels_are_one_binary_problem_each():
    random = np.random.default_rng(0)
    probs, truth = random.uniform(size=(N, 4)), random.integers(0, 2, (N, 4))
    options, spread = {"multilabel": True, "weights": WEIGHTS}, np.repeat(WEIGHTS, 4)
    flat = {"y_true": truth.ravel(), "y_proba": probs.ravel(), "sample_weight": spread}
    close(metrics.brier_score(probs, truth, **options), 2 * sk.brier_score_loss(**flat))
    close(
        metrics.error_rate(probs, truth, **options),
        sk.hamming_loss(truth, probs > 0.5, sample_weight=WEIGHTS),
    )
    known, logits = random.uniform(size=(N, 4)) < 0.8, np.log(probs / (1 - probs))
    found = metrics.nll(logits, truth, multilabel=True, from_logits=True, where=known)
    close(found, sk.log_loss(truth[known], probs[known]))
    close(calibration.apply_temperature(probs, 2.0, multilabel=True), logits / 2)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1], {"weights": [1, -1]}, "weights must be finite and at least 0"),
        ([0, 1], {"weights": [0, 0]}, "no example to score"),
        ([0, 1], {"weights": [1, 1, 1]}, r"weights must have shape \(2,\)"),
        ([[1, 1], [0, 1]], {}, "pass multilabel=True"),
        ([[1.5, -0.5], [0, 1]], {}, "Soft labels must be non-negative"),
        ([0, 1], {"multilabel": True}, r"both be \[examples, labels\]"),
    ],
)
def test_invalid_weights_and_labels(labels, options, message):
    with pytest.raises(ValueError, match=message):
        metrics.nll([[0.5, 0.5]] * 2, labels, **options)


def test_logits_have_the_gradients_of_the_plain_formulas():
    def plain(logits):
        probs, log_probs = jax.nn.softmax(logits), jax.nn.log_softmax(logits)
        gap = (probs.argmax(axis=1) == LABELS) - probs.max(axis=1)
        truth = jax.nn.one_hot(LABELS, 3)
        return [abs(gap.mean()), -(probs * log_probs).sum(), ((probs - truth) ** 2).sum(1).mean()]

    def ours(logits):
        ece = metrics.expected_calibration_error(logits, LABELS, num_bins=1, from_logits=True)
        brier = metrics.brier_score(logits, LABELS, from_logits=True)
        return [ece, metrics.entropy(logits, from_logits=True).sum(), brier]

    found, expected = (jax.jit(jax.jacrev(f))(draw(0)[0][0]) for f in (ours, plain))
    chex.assert_trees_all_close(found, expected, atol=1e-6)

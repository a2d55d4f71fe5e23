"""Smooth ECE, AUGRC and RAPS against their papers' definitions."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from sklearn import metrics as sk

from tests.metrics.test_properties import close, draw
from tests.tiny import KEY
from uqjax import calibration, metrics


def miscalibrated(seed, power):
    random = np.random.default_rng(seed)
    confidence = random.uniform(0.5, 1, 2000)
    return confidence, random.uniform(size=2000) < confidence**power


# What `relplot.smECE`, of the authors' package, gives for these. Its search for the bandwidth
# stops at a precision of 2^-10.
@pytest.mark.parametrize(
    ("seed", "power", "theirs"), [(0, 1, 0.01692), (1, 2, 0.16496), (2, 0.5, 0.11822)]
)
def test_smooth_ece_agrees_with_its_authors(seed, power, theirs):
    assert metrics.smooth_ece(*miscalibrated(seed, power)) == pytest.approx(theirs, abs=2**-10)


def test_smooth_ece_is_its_definition_also_at_a_confidence_of_1():
    confidence, correct = (a[:100] for a in miscalibrated(0, 1))
    confidence[:30] = 1
    points = (np.arange(2000)[:, None] + 0.5) / 2000

    def error(bandwidth):
        images = (shift + sign * confidence for shift in (-2, 0, 2) for sign in (-1, 1))
        kernel = sum(stats.norm.pdf(points, image, bandwidth) for image in images)
        return abs(kernel @ (correct - confidence)).mean() / 100

    expected = optimize.brentq(lambda bandwidth: error(bandwidth) - bandwidth, 0.005, 0.5)
    assert metrics.smooth_ece(confidence, correct) == pytest.approx(expected, rel=1e-3)


def test_the_gradient_of_smooth_ece_is_its_slope():
    confidence, correct = miscalibrated(0, 1)

    def at(power):
        return metrics.smooth_ece(confidence**power, correct)

    assert float(jax.grad(at)(0.95)) == pytest.approx(
        float(at(0.952) - at(0.948)) / 0.004, rel=0.05
    )


def test_augrc_follows_from_the_auroc_of_mistakes():
    _, (probs, *_), labels = draw(0)  # With ties.
    correct = probs.argmax(axis=1) == labels
    accuracy, auroc = correct.mean(), sk.roc_auc_score(correct, probs.max(axis=1))
    expected = (1 - auroc) * accuracy * (1 - accuracy) + (1 - accuracy) ** 2 / 2
    close(metrics.augrc(probs, labels), expected)
    close(metrics.augrc(np.log(probs), labels, from_logits=True), expected)


def test_raps_by_hand():
    probs, options = [[0.1, 0.5, 0.15, 0.25]], {"score": "raps", "penalty": 0.2, "free_classes": 2}
    # The mass before each class, and 0.2 for each place after the second.
    for label, score in enumerate([0.9 + 0.4, 0, 0.75 + 0.2, 0.5]):
        close(calibration.conformal_threshold(probs, [label], alpha=0.5, **options), score)
    assert calibration.conformal_sets(probs, 1.0, **options).tolist() == [[False, True, True, True]]


@pytest.mark.slow
def test_raps_covers_exactly_and_with_smaller_sets_than_aps():
    def figures(key, **options):
        logit_key, label_key, first, second = jax.random.split(key, 4)
        logits = 5 * jax.random.normal(logit_key, (69, 30))
        # The predictions have long tails, which APS lets into its sets.
        probs, labels = jax.nn.softmax(logits / 4), jax.random.categorical(label_key, logits)
        threshold = calibration.conformal_threshold(probs[:19], labels[:19], key=first, **options)
        sets = calibration.conformal_sets(probs[19:], threshold, key=second, **options)
        return sets[np.arange(50), labels[19:]].mean(), sets.sum(axis=1).mean()

    def both(key):
        return figures(key, score="raps", penalty=0.2, free_classes=2), figures(key, score="aps")

    (covered, size), (_, aps_size) = np.mean(
        jax.jit(jax.vmap(both))(jax.random.split(KEY, 2000)), -1
    )
    assert 0.895 < covered < 0.905
    assert size < aps_size

import numpy as np
import pytest
from scipy import special

from uqjax.labelling import suspicion


def test_confident_learning_by_hand():
    # The thresholds are 0.6 and 0.75. Row 2 clearly shows class 1, and rows 3 and 5 show none.
    first = np.array([0.9, 0.8, 0.2, 0.5, 0.1, 0.4])
    log_probs, labels = np.log(np.c_[first, 1 - first]), np.array([0, 0, 0, 0, 1, 1])
    assert suspicion.count_wrong(log_probs, labels) == round(6 * 1 / 4)


def simulated(rate, sharpness, seed=0):
    """Labels that were swapped at `rate`, and the ideal model of those swapped labels."""
    random = np.random.default_rng(seed)
    logits = sharpness * random.normal(size=(5000, 5))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    labels = (truth + (random.random(5000) < rate) * random.integers(1, 5, 5000)) % 5
    return special.log_softmax(logits / 2, axis=1), labels, (labels != truth).sum()


@pytest.mark.parametrize("rate", [0, 0.05, 0.2])
def test_both_counts_find_the_rate_of_swaps_where_the_classes_are_clear(rate):
    log_probs, labels, count = simulated(rate, 30)
    assert suspicion.count_wrong(log_probs, labels) == pytest.approx(count, abs=40)
    assert suspicion.count_slips(log_probs, labels) == pytest.approx(count, abs=40)


def test_hard_cases_are_no_slips():
    log_probs, labels, _ = simulated(0, 2)
    assert suspicion.count_slips(log_probs, labels) < 50 < suspicion.count_wrong(log_probs, labels)


@pytest.mark.parametrize("count", [0, 1, 300, 5000])
def test_the_scores_follow_the_labels_probability_and_sum_to_the_count(count):
    log_probs, labels, _ = simulated(0.1, 3)
    scores = suspicion.scores(log_probs, labels, count)
    assert scores.sum() == pytest.approx(count, abs=0.11)
    assert (np.diff(scores[np.argsort(log_probs[np.arange(5000), labels])]) <= 1e-12).all()

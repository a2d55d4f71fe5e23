"""The pure rules, against hand-worked values and plain loops."""

import jax
import numpy as np
import pytest
from scipy import stats

from uqjax import calibration
from uqjax.calibration._risk import _chance_of_so_few
from uqjax.metrics import Gaussian


@pytest.mark.parametrize("count", [1, 50, 10_000, 10_001, 10**6])
@pytest.mark.parametrize("risk", [0.01, 0.3])
def test_the_binomial_tail_is_that_of_scipy(count, risk):
    mistakes = stats.binom.ppf(0.05, count, risk)
    exact = stats.binom.cdf(mistakes, count, risk)
    assert 0.98 * exact < _chance_of_so_few(mistakes, count, np.float32(risk)) < 1.1 * exact


def threshold_for(is_wrong, **options):
    """The rows go from the surest down, and row n has the confidence -n."""
    probs, ranks = np.tile([1.0, 0], (len(is_wrong), 1)), -np.arange(len(is_wrong), dtype=float)
    return calibration.risk_control_threshold(probs, is_wrong, confidence=ranks, **options)


def test_a_risk_takes_as_many_right_answers_as_the_binomial_says():
    # 0.9 ** 22 is the first power below 0.1.
    assert threshold_for(np.zeros(22, int), risk=0.1) <= -21
    with pytest.warns(UserWarning, match="cannot show so low a risk"):
        assert threshold_for(np.zeros(21, int), risk=0.1) == np.inf
    assert -25 < threshold_for(np.int32(np.arange(30) >= 25), risk=0.1) <= -24


def test_one_early_mistake_does_not_end_the_search():
    is_wrong = np.int32((np.arange(1000) == 3) | (np.arange(1000) >= 600))
    answers = np.arange(600, 1000)
    last = answers[stats.binom.cdf(answers - 599, answers, 0.05) <= 0.05].max()
    assert np.ceil(-threshold_for(is_wrong, risk=0.05)) == last
    masked = jax.jit(lambda where: threshold_for(np.r_[is_wrong, 0, 0], risk=0.05, where=where))
    assert np.ceil(-masked(np.arange(1002) < 1000)) == last


def test_each_class_has_the_threshold_of_its_own_rows_and_rare_ones_share():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 4], [60, 9, 5, 6])
    probs = random.dirichlet(np.ones(5), len(labels))
    found = calibration.conformal_class_thresholds(probs, labels, alpha=0.1)
    scores = -np.log(probs[np.arange(len(labels)), labels])
    shared = np.sort(scores[69:])[10]  # 90% of 12, rounded up, is 11.
    expected = [np.sort(scores[:60])[54], scores[60:69].max(), shared, shared, shared]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    with pytest.warns(UserWarning, match="rarest classes"):
        few = calibration.conformal_class_thresholds(probs, labels, where=labels != 4)
    np.testing.assert_allclose(few, [*expected[:2], np.inf, np.inf, np.inf], rtol=1e-5)


def test_a_set_may_be_made_to_hold_the_most_probable_class():
    sets = [calibration.conformal_sets([[0.6, 0.4]], 0.1, allow_empty=x) for x in (True, False)]
    assert np.concatenate(sets).tolist() == [[False, False], [True, False]]


def test_a_shifted_interval():
    prediction, targets = Gaussian(np.full(4, 10.0), np.full(4, 4.0)), np.array([8, 9, 10, 20.0])
    shift = calibration.conformal_shift(prediction, targets, alpha=0.25)
    radius = calibration.conformal_radius(prediction, targets, alpha=0.4, shift=shift)
    bounds = calibration.conformal_intervals(prediction, radius, shift=shift)
    assert (bounds.low[0], bounds.high[0]) == (8, 10)

"""Each promise holds at its stated probability, on data whose truth is known."""

import functools
import warnings

import numpy as np
import pytest
from scipy import special, stats

from tests.tiny import slow_except
from uqjax.core.sampling import Scheme
from uqjax.evaluation.baseline import against_baseline
from uqjax.evaluation.decisions import Rows, fit_decisions
from uqjax.evaluation.intervals import paired_difference
from uqjax.evaluation.predictions import Predictions
from uqjax.metrics import Gaussian
from uqjax.models.noise import BranchNoise, Noise
from uqjax.tasks import Classification, Regression
from uqjax.tasks.decisions import Goals

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRIALS, FRESH = 200, 10_000
SHARES = {"balanced": (1 / 3, 1 / 3, 1 / 3), "3% positives": (0.97, 0.03)}
CASES = [(rows, kind) for rows in (100, 1000, 10_000) for kind in SHARES]
each_case = pytest.mark.parametrize(("rows", "kind"), slow_except(CASES, CASES[1]))


def draw(random, count, kind, gap=2.0):
    """Overconfident logits, their labels, and a distance that is higher for hard rows."""
    shares = SHARES[kind]
    labels = random.choice(len(shares), count, p=shares)
    x = gap * np.eye(len(shares))[labels] + random.normal(size=(count, len(shares)))
    logits = np.float32(1.7 * (gap * x + np.log(shares)))
    distance = np.float32(random.exponential(size=count) - 0.1 * x.max(axis=1))
    return Rows(logits[None], labels, "knn", distance)


def at_most(events, probability):
    """Whether so many events are no evidence, at the level 1%, of a higher probability."""
    return stats.binomtest(int(np.sum(events)), len(events), probability, "greater").pvalue > 0.01


def standard_error(values):
    return np.std(values, axis=0) / np.sqrt(len(values))


@functools.cache
def trials(rows, kind):
    """What fresh rows get from decisions that are fitted as a user's are."""
    random, task = np.random.default_rng(0), Classification(tuple("abc")[: len(SHARES[kind])])
    risk, found = {"balanced": 0.05, "3% positives": 0.01}[kind], []
    for _ in range(TRIALS):
        validation, fresh = draw(random, rows, kind), draw(random, FRESH, kind)
        first = fit_decisions(task, validation, Goals(calibrate=True, unfamiliar_rate=0.05))
        goals = Goals(coverage=0.9, target_risk=risk)
        decisions = fit_decisions(task, validation, goals, kept=first)
        prediction = task.predict_in_blocks(fresh.samples, decisions, fresh.distance)
        answered = ~prediction.abstain
        # The model's true probabilities give its risk with far less noise than the labels would.
        truth = special.softmax(fresh.samples[0][answered] / 1.7, axis=1)
        covered = prediction.set[np.arange(FRESH), fresh.targets]
        found.append(
            {
                "too risky": answered.any() and 1 - truth.max(axis=1).mean() > risk,
                "answered": answered.mean(),
                "coverage": np.bincount(fresh.targets, covered) / np.bincount(fresh.targets),
                "smallest set": prediction.set.sum(axis=1).min(),
                "flagged": prediction.unfamiliar.mean(),
                "answered though flagged": (answered & prediction.unfamiliar).any(),
            }
        )
    return {name: np.array([each[name] for each in found]) for name in found[0]}


@each_case
def test_the_risk_holds_in_nine_draws_of_ten(rows, kind):
    found = trials(rows, kind)
    assert at_most(found["too risky"], 0.1)
    assert rows < 1000 or found["answered"].mean() > 0.4  # Answering nothing would pass too.


@each_case
def test_each_class_is_covered_and_no_set_is_empty(rows, kind):
    found = trials(rows, kind)
    coverage = found["coverage"]
    assert (coverage.mean(axis=0) > 0.9 - 2.5 * standard_error(coverage)).all()
    assert rows < 1000 or coverage.mean(axis=0).min() < 0.93
    assert found["smallest set"].min() >= 1


@each_case
def test_one_familiar_input_in_twenty_is_flagged_and_none_of_those_is_answered(rows, kind):
    found = trials(rows, kind)
    error = 2.5 * standard_error(found["flagged"])
    assert 0.05 - 1 / rows - error < found["flagged"].mean() < 0.05 + error
    assert not found["answered though flagged"].any()


def test_the_risk_holds_where_the_rows_of_a_group_are_wrong_together():
    random, task, events = np.random.default_rng(0), Classification(("a", "b")), []
    for _ in range(TRIALS):
        groups = np.arange(1000) // 10
        labels = (random.random(100) < 0.06)[groups]
        logits = np.float32(np.c_[3 + random.random(1000), np.zeros(1000)])
        rows = Rows(logits[None], np.int32(labels), groups=groups)
        threshold = fit_decisions(task, rows, Goals(target_risk=0.05)).abstention["threshold"]
        events.append(threshold < 1)
    assert at_most(events, 0.1)


@pytest.mark.parametrize("rows", slow_except([100, 1000, 10_000], 1000))
def test_intervals_cover_skewed_targets_and_are_narrower_than_symmetric_ones(rows):
    random, task, found = np.random.default_rng(0), Regression((0.0,), (1.0,)), []
    for _ in range(TRIALS):
        scale = np.float32(random.uniform(1, 5, (1, rows, 1)))
        validation = Rows(Gaussian(scale, scale**2), scale[0] * random.exponential(size=(rows, 1)))
        decisions = fit_decisions(task, validation, Goals(calibrate=True, coverage=0.9))
        unit = task.predict_in_blocks(Gaussian(*np.ones((2, 1, 1, 1), np.float32)), decisions)
        low, high = unit.low.item(), unit.high.item()
        found.append((stats.expon.cdf(high) - stats.expon.cdf(low), high - low))
    coverage, width = np.transpose(found)
    assert 0.9 - 2.5 * standard_error(coverage) < coverage.mean() < 0.91
    symmetric = 2 * (stats.expon.ppf(0.9) - 1)
    assert rows < 1000 or 2.3 < width.mean() < symmetric  # No such interval is shorter than 2.3.


def verdict(ours, theirs, labels, rows, scheme):
    task = Classification(tuple("abc")[: ours.shape[2]])
    sides = (
        Predictions(task, x[:, rows:], labels[rows:], None, (x[:, :rows], labels[:rows]))
        for x in (np.float32(ours), np.float32(theirs))
    )
    return against_baseline(*sides, scheme)["verdict"]


@pytest.mark.parametrize(("rows", "kind"), slow_except(CASES, CASES[1]))
def test_equal_models_get_a_verdict_in_one_trial_of_twenty(rows, kind):
    random, found = np.random.default_rng(0), []
    for _ in range(TRIALS if rows < 10_000 else 60):
        logits, labels = draw(random, rows + 2000, kind, gap=1.5)[:2]
        ours, theirs = logits + 1.5 * random.normal(size=(2, *logits.shape))
        found.append(verdict(ours, 0.3 * theirs, labels, rows, Scheme.of(1, Noise())))
    assert at_most([each in ("better", "worse") for each in found], 0.05)
    assert (rows, kind) == (100, "3% positives") or found.count(None) < len(found) / 10


@pytest.mark.slow
def test_another_key_does_not_turn_a_verdict_round():
    """Each pass shifts every row alike, as a drawn network does, so more rows do not help."""
    random = np.random.default_rng(0)
    logits, labels = draw(random, 6000, "balanced")[:2]
    plain = logits + np.float32([0.9, 0, -0.9])
    scheme, found, signs = Scheme.of(1, BranchNoise(0.1), num_samples=10), set(), set()
    for _ in range(24):
        ours = logits + 3 * random.normal(size=(10, 1, 3))
        found.add(verdict(ours, plain, labels, 1000, scheme))
        signs.add(verdict(ours, plain, labels, 1000, Scheme.of(1, Noise())))
    assert {"better", "worse"} <= signs  # So it is when the Monte Carlo error is left out.
    assert not {"better", "worse"} <= found


@pytest.mark.parametrize("seeds", [(3, 3), (3, 1), (5, 2)])
def test_the_interval_of_a_comparison_holds_the_spread_over_seeds(seeds):
    random, missed = np.random.default_rng(0), []
    for _ in range(1000):
        shared = random.exponential(size=500)
        ours, theirs = (
            shared + 0.05 * random.normal(size=(n, 1)) + 0.2 * random.normal(size=(n, 500))
            for n in seeds
        )
        _, low, high = paired_difference(ours, theirs)
        missed.append(not low < 0 < high)
    assert at_most(missed, 0.05)
    assert np.mean(missed) > 0.01


def test_too_few_rows_for_a_risk_say_how_many_would_do():
    random, task = np.random.default_rng(0), Classification(tuple("abc"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = fit_decisions(task, draw(random, 180, "balanced"), Goals(target_risk=0.01))
    (message,) = (str(each.message) for each in caught)
    assert found.abstention["threshold"] == np.inf
    assert "These 180 rows cannot show a risk of 1% with 90% probability" in message
    needed = int(message.split("about ")[1].split()[0].replace(",", ""))
    enough = (draw(random, 2 * needed, "balanced") for _ in range(20))
    shown = [fit_decisions(task, rows, Goals(target_risk=0.01)).abstention for rows in enough]
    assert needed > 299
    assert np.mean([each["threshold"] < 1 for each in shown]) > 0.5

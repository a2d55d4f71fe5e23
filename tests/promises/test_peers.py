"""Where MAPIE and crepes have the same rule, they agree. They are skipped unless installed."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from uqjax import calibration
from uqjax.metrics import Gaussian

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.choice(3, 3000, p=[0.7, 0.25, 0.05])
X = 1.5 * np.eye(3)[LABELS] + RANDOM.normal(size=(3000, 3))
MODEL = LogisticRegression().fit(X[:1000], LABELS[:1000])
HELD, NEW = slice(1000, 2000), slice(2000, None)
PROBS = MODEL.predict_proba(X)


def test_marginal_sets_are_those_of_mapie():
    mapie = pytest.importorskip("mapie.classification")
    theirs = mapie.SplitConformalClassifier(MODEL, confidence_level=0.9, prefit=True)
    _, sets = theirs.conformalize(X[HELD], LABELS[HELD]).predict_set(X[NEW])
    threshold = calibration.conformal_threshold(PROBS[HELD], LABELS[HELD], alpha=0.1)
    # MAPIE rounds its quantile's rank up once more, which moves the threshold by one row.
    assert (calibration.conformal_sets(PROBS[NEW], threshold) != sets[..., 0]).mean() < 0.002


def test_sets_for_each_class_are_those_of_crepes():
    crepes = pytest.importorskip("crepes")
    scores = 1 - PROBS[HELD][np.arange(1000), LABELS[HELD]]
    theirs = crepes.ConformalClassifier().fit(scores, bins=LABELS[HELD])
    by_class = [
        theirs.predict_p(1 - PROBS[NEW], bins=np.full(1000, c), smoothing=False)[:, c] > 0.1
        for c in range(3)
    ]
    thresholds = calibration.conformal_class_thresholds(PROBS[HELD], LABELS[HELD], alpha=0.1)
    np.testing.assert_array_equal(calibration.conformal_sets(PROBS[NEW], thresholds).T, by_class)


def test_intervals_and_the_threshold_for_unfamiliar_inputs_are_those_of_crepes():
    crepes = pytest.importorskip("crepes")
    std, errors = np.exp(X[HELD, 0]), X[HELD, 1]
    prediction, theirs = Gaussian(np.zeros(1000), std**2), crepes.ConformalRegressor()
    expected = theirs.fit(errors, sigmas=std).predict_int(np.zeros(1000), std, confidence=0.9)
    radius = calibration.conformal_radius(prediction, errors, alpha=0.1)
    found = calibration.conformal_intervals(prediction, radius)
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-5)

    p_values = crepes.ConformalClassifier().fit(std).predict_p(np.exp(X[NEW]), smoothing=False)
    flags = np.exp(X[NEW]) > calibration.unfamiliar_threshold(std, rate=0.05)
    np.testing.assert_array_equal(flags, p_values <= 0.05)

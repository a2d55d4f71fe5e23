import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tests.inference import noisy
from uqjax import InputError
from uqjax.sklearn import UQClassifier, UQRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"method": "deterministic", "epochs": 5}
_ROUNDING = "float32 rounds by a row's place in its batch, by up to the check's tolerance of 1e-7"
EXCUSED = {f"check_methods_{name}_invariance": _ROUNDING for name in ("subset", "sample_order")}


def test_a_frame_with_text_keeps_its_labels_and_is_covered():
    frame, fresh = noisy.table(4000), noisy.table(2000, seed=1)
    labels = {"cat": 10, "dog": -3, "owl": 7}
    model = UQClassifier(**QUICK).fit(frame.drop(columns="kind"), frame.kind.map(labels))
    model, x, y = (
        pickle.loads(pickle.dumps(model)),
        fresh[["home", "b", "a"]],
        fresh.kind.map(labels),
    )
    assert model.classes_.tolist() == [-3, 7, 10]
    assert model.predict(x).dtype == y.dtype
    assert model.score(x, y) > 0.7
    np.testing.assert_allclose(model.predict_proba(x), model.ensemble_.apply(x).probs, atol=1e-5)
    assert (
        0.86 < model.predict_set(x)[np.arange(2000), np.searchsorted([-3, 7, 10], y)].mean() < 0.95
    )


def test_intervals_have_the_shape_of_the_targets_and_hold_them():
    data = noisy.arrays(regression=True)
    x, y = np.r_[data["x_train"], data["x_val"]], np.r_[data["y_train"], data["y_val"]]
    model = UQRegressor(**QUICK, coverage=0.8, options={"validation_fraction": 0.4}).fit(x, y)
    low, high = np.moveaxis(model.predict_interval(data["x_test"]), -1, 0)
    assert 0.7 < ((low < data["y_test"]) & (data["y_test"] < high)).mean() < 0.9
    with pytest.raises(InputError, match="needs a coverage"):
        model.set_params(coverage=None).predict_interval(x)


@pytest.mark.slow
def test_in_a_pipeline_and_a_search():
    data = noisy.arrays(regression=True)
    x, y = data["x_train"], data["y_train"][:, 0]
    pipeline = make_pipeline(StandardScaler(), UQRegressor(**QUICK))
    search = GridSearchCV(pipeline, {"uqregressor__learning_rate": [1e-6, 0.01]}, cv=2).fit(x, y)
    assert search.best_params_ == {"uqregressor__learning_rate": 0.01}
    assert cross_val_score(search.best_estimator_, x, y, cv=2).min() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("kind", [UQClassifier, UQRegressor])
def test_the_checks_of_scikit_learn(kind):
    # The checks fit some fifty times, so they get the network that compiles soonest.
    estimator = kind("deterministic", network="mlp", epochs=10, learning_rate=0.01)
    outcomes = check_estimator(estimator, expected_failed_checks=EXCUSED, on_fail=None)
    failed = {x["check_name"]: x["exception"] for x in outcomes if x["status"] == "failed"}
    assert failed == {}
    assert sum(x["status"] == "passed" for x in outcomes) > 40

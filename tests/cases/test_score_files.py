"""Tables of predictions give the true error, or a message that names both readings."""

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax import InputError

pytestmark = pytest.mark.filterwarnings("ignore:Passing over")
RANDOM = np.random.default_rng(0)
P = 1 / (1 + np.exp(-2.5 * RANDOM.normal(size=400)))
TRUTH, GUESS, SURE = RANDOM.random(400) < P, P > 0.5, np.maximum(P, 1 - P)
ERROR = np.mean(TRUTH != GUESS)
ONES, GUESSED = 1 * TRUTH, 1 * GUESS


def named(values, names=("dog", "cat")):
    return np.array(names)[1 * values]


@pytest.fixture
def score(tmp_path):
    def score(table, **options):
        pd.DataFrame(table).to_csv(path := tmp_path / "out.csv", index=False)
        return uqjax.score(path, **options)

    return score


@pytest.mark.parametrize(
    ("columns", "has_nll"),
    [
        ({"label": TRUTH, "prediction_label": GUESS, "prediction_score": SURE}, False),
        ({"label": ONES, "prediction_label": GUESSED, "prediction_score": SURE}, False),
        ({"y_true": ONES, "y_pred": GUESSED, "y_prob": SURE}, False),
        ({"y_true": ONES, "y_pred": GUESSED, "y_prob": P}, True),
        ({"y_true": named(TRUTH), "y_pred": named(GUESS), "y_prob": P}, True),
        ({"label": ONES, "pred": GUESSED, "p0": 1 - P, "p1": P}, True),
        ({"label": ONES, "pred_0": 1 - P, "pred_1": P}, True),
        ({"label": ONES, "pred": P}, True),
        ({"label": ONES, "True": P, "False": 1 - P}, True),
        ({"label": ONES, "p_yes": P, "p_no": 1 - P}, True),
        ({"label": TRUTH, "p1": P, "p0": 1 - P}, True),
        ({"label": named(TRUTH, ("dog", "Cat")), "pred": named(GUESS), "confidence": SURE}, False),
        ({"label": ONES, "predicted": GUESS, "confidence": SURE}, False),
    ],
)
def test_the_true_error(columns, has_nll, score):
    results = score(columns)
    assert results["error"] == pytest.approx(ERROR)
    assert ("nll" in results) == has_nll
    assert not has_nll or results["nll"] == pytest.approx(-np.log(abs(1 - ONES - P)).mean(), 1e-4)


@pytest.mark.parametrize(
    ("columns", "message", "flag"),
    [
        ({"label": GUESSED, "score": SURE, "actual": ONES}, "--truth=actual", {"truth": "actual"}),
        (
            {"label": ONES, "p_spam": P, "p_ham": 1 - P},
            "--columns p_ham p_spam",
            {"columns": ["p_ham", "p_spam"]},
        ),
        (
            {"label": ONES, "pred": GUESSED, "score": SURE - 0.2},
            "--confidence=score.*--columns=score",
            {"confidence": "score"},
        ),
    ],
)
def test_two_readings_are_named_with_the_flag_that_settles_it(columns, message, flag, score):
    with pytest.raises(InputError, match=message):
        score(columns)
    assert score(columns, **flag)["error"] == pytest.approx(ERROR)


def test_predicted_labels_alone_are_not_the_truth(score):
    with pytest.raises(InputError, match="add the true labels"):
        score({"label": GUESSED, "score": SURE})

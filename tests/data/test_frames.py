"""DataFrames in pairs and dicts are tables, read by the names of their columns."""

import functools

import numpy as np
import pandas as pd
import pytest

import uqjax
from tests.tiny import KEY
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.examples import load_test_split, load_unlabelled
from uqjax.data.options import DataOptions
from uqjax.data.targets import TargetForm
from uqjax.inputs.scaling import Scaling

RANDOM = np.random.default_rng(0)
NUMBERS = pd.DataFrame({"width": RANDOM.normal(size=40), "id": np.arange(40), "depth": 0.5})
MIXED = pd.DataFrame({"width": NUMBERS["width"], "colour": ["red", "blue"] * 20})
ENCODED = np.float32([[width, 1 - i % 2] for i, width in enumerate(MIXED["width"])])
PRICE = pd.Series(RANDOM.normal(size=40), name="price")
TABLE = MIXED.assign(price=PRICE)


def load(data, **reading):
    return load_dataset(data, None, DataOptions(**reading))


def scaling_of(data, **reading):
    dataset = load(data, **reading)
    return Scaling.of(dataset.train.inputs, dataset.layout)


@pytest.mark.parametrize(
    ("data", "target"),
    [
        ((MIXED, PRICE), None),
        ({"X_train": MIXED, "y_train": PRICE.to_numpy()}, None),
        ({"train": TABLE}, "price"),
        ({"x_train": TABLE}, "price"),
    ],
)
def test_each_form_is_a_table(data, target):
    dataset = load(data, target=target)
    assert dataset.layout.features == (("width", None), ("colour", ("blue", "red")))
    np.testing.assert_array_equal(dataset.train.inputs, ENCODED)
    np.testing.assert_array_equal(dataset.train.targets[:, 0], np.float32(PRICE))


def test_every_split_has_the_features_and_the_task_of_training():
    whole = TABLE[["price", "colour", "width"]].assign(price=7.0)
    dataset = load({"test": whole[1::2], "Val": whole[:1], "train": TABLE}, target="price")
    np.testing.assert_array_equal(dataset.test.inputs, ENCODED[1::2])
    np.testing.assert_array_equal(dataset.validation.inputs, ENCODED[:1])
    assert (dataset.classes, set(dataset.test.targets.flat)) == (None, {7})


def test_numbers_give_the_same_examples_as_their_array():
    assert load((NUMBERS, PRICE)).sha256 == load((NUMBERS.to_numpy(), PRICE)).sha256


def test_booleans_and_gaps_among_numbers():
    frame = pd.DataFrame({"a": [0.5, np.nan], "flag": [True, False]})
    with pytest.warns(UserWarning, match="1 such cells"):
        inputs = load((frame, [0.5, 1.5])).train.inputs
    np.testing.assert_array_equal(inputs, [[0.5, 0, 1], [np.nan, 1, 0]])


def test_ignore_leaves_out_a_column_of_a_pair():
    assert load((NUMBERS, PRICE), ignore=["id", "depth"]).layout.features == (("width", None),)


@pytest.mark.parametrize(
    ("trained_on", "given"),
    [
        (NUMBERS, NUMBERS[["depth", "width", "id"]].assign(more=1)),
        (NUMBERS, pd.DataFrame(NUMBERS.to_numpy())),
        (NUMBERS.to_numpy(), NUMBERS),
        (pd.DataFrame(NUMBERS.to_numpy()), NUMBERS),
        (pd.DataFrame(NUMBERS.to_numpy()), pd.DataFrame(NUMBERS.to_numpy())[[2, 0, 1]]),
        (NUMBERS.set_axis(["a", "A", "b"], axis=1), NUMBERS),
    ],
)
def test_columns_go_by_name_where_both_sides_have_names(trained_on, given):
    scaling = scaling_of((trained_on, PRICE))
    part = load_unlabelled(given, scaling, DataOptions(), None, "all")
    np.testing.assert_array_equal(part.inputs, np.float32(NUMBERS))
    split = load_test_split((given, PRICE), scaling, TargetForm("regression", None), DataOptions())
    np.testing.assert_array_equal(split.inputs, np.float32(NUMBERS))


def test_an_array_beside_a_dataframe_is_checked():
    data = {"x_train": NUMBERS, "y_train": PRICE, "x_test": NUMBERS.to_numpy(), "y_test": PRICE}
    np.testing.assert_array_equal(load(data).test.inputs, np.float32(NUMBERS))
    with pytest.raises(InputError, match="NaN or infinity"):
        load(data | {"x_test": np.full((40, 3), np.inf)})


@pytest.mark.parametrize(
    ("data", "target", "message"),
    [
        ({"train": TABLE, "test": TABLE}, None, "Say which column"),
        ({"train": TABLE, "test": TABLE[["width", "price"]]}, "price", "test split .* 'colour'"),
        ((MIXED, PRICE), "width", "leave out target"),
        ((MIXED, PRICE[:5]), None, "has 5 rows, but x_train has 40"),
        ((MIXED[:0], PRICE[:0]), None, "has no rows"),
        (
            {"x_train": ENCODED, "y_train": PRICE, "x_test": MIXED},
            None,
            "'colour' holds no numbers",
        ),
    ],
)
def test_bad_input(data, target, message):
    with pytest.raises(InputError, match=message):
        load(data, target=target)


@pytest.mark.filterwarnings("ignore:.*have the same inputs")
def test_a_model_of_a_pair_takes_every_form():
    options = {"key": KEY, "progress": False}
    model = uqjax.fit("det", "mlp", (MIXED, PRICE), epochs=1, **options)
    predict = functools.partial(uqjax.predict, model, **options)
    expected, turned = predict(ENCODED)["mean"], MIXED[["colour", "width"]]
    np.testing.assert_array_equal(predict(turned)["mean"], expected)
    np.testing.assert_allclose(predict(turned.iloc[3])["mean"], expected[3:4], rtol=1e-5)
    for data in ((turned, PRICE), TABLE, {"test": TABLE}):
        results = uqjax.evaluate(model, data, validation=data, calibrate=True, **options)
        assert results["rmse"] == pytest.approx(np.sqrt(np.mean((expected - PRICE) ** 2)), 1e-4)

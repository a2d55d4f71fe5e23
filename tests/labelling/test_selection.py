import numpy as np
import pandas as pd
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax.labelling.selection import cluster_centres

pytestmark = pytest.mark.filterwarnings("ignore:.*(fitted on only|not calibrated)")
QUICK = {"key": KEY, "epochs": 20, "progress": False, "folds": 0}
CENTRES = 5 * np.eye(4)[:3]
BORDERS = (CENTRES + np.roll(CENTRES, 1, axis=0)) / 2


@pytest.fixture(scope="module")
def model():
    return uqjax.fit("deterministic", "mlp", tiny.blobs(), **QUICK)


def around(points, count, spread):
    noise = np.random.default_rng(1).normal(0, spread, (count * len(points), 4))
    return np.repeat(points, count, axis=0) + noise


def test_the_picks_are_uncertain_and_unlike_each_other(model):
    pool = np.r_[around(BORDERS, 5, 0.01), around(CENTRES, 100, 0.3)]
    found = uqjax.select(model, pool, 3)
    rows = found["name"].astype(int)
    assert sorted(rows // 5) == [0, 1, 2]
    probs = np.sort(model.apply(pool[rows]).probs, axis=1)
    np.testing.assert_allclose(found["score"], 1 - probs[:, -1] + probs[:, -2], atol=1e-5)
    assert (np.diff(found["score"]) <= 0).all()


def test_no_labelled_input_is_picked_and_no_input_twice(model):
    data, new = tiny.blobs(), around(CENTRES, 1, 0.1)
    pool = np.r_[data["x_train"], new, data["x_test"], new]
    with pytest.warns(UserWarning, match="Only 3 inputs are distinct and not labelled"):
        assert sorted(uqjax.select(model, pool, 10)["name"]) == ["160", "161", "162"]
    with pytest.raises(uqjax.InputError, match="All 40 inputs are in the model's own data"):
        uqjax.select(model, data["x_test"], 1)


@pytest.mark.parametrize("count", [0, -1, 2.5, 5001])
def test_a_bad_count_is_refused(model, count):
    with pytest.raises(uqjax.InputError, match="count"):
        uqjax.select(model, BORDERS, count)


def test_each_cluster_gives_its_most_central_row():
    features = np.array([[0.0], [1], [2], [10], [11], [12]])
    assert cluster_centres(features, np.ones(6), 2).tolist() == [1, 4]
    assert cluster_centres(features, np.array([9, 1, 1, 0, 0, 1]), 2).tolist() == [0, 5]
    assert cluster_centres(np.zeros((6, 1)), np.zeros(6), 3).tolist() == [0, 1, 2]


def test_regression_picks_where_the_members_disagree():
    model = uqjax.fit("deep_ensemble", "mlp", tiny.lines(), num_members=2, **QUICK)
    pool = np.r_[around(np.zeros((1, 4)), 50, 0.3), around(np.full((1, 4), 9.0), 10, 1)]
    assert (uqjax.select(model, pool, 2)["name"].astype(int) >= 50).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Leaving out")
def test_a_table_with_some_labels_is_its_own_pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = tiny.blobs()
    frame = pd.DataFrame(data["x_train"], columns=[*"abcd"]).assign(
        kind=data["y_train"].astype(str)
    )
    frame.loc[100:, "kind"] = ""
    frame.to_csv("rows.csv", index=False)
    flags = {"method": "deterministic", "model": "mlp", "epochs": 5, "target": "kind"}
    assert tiny.command("train", dataset="rows.csv", workdir="run", **flags).status == 0
    picked = set()
    for _ in range(2):  # The first picks get their labels, and the run is not trained again.
        printed = tiny.command("select", "--json", workdir="run", inputs="rows.csv", count=30).json
        picked |= {*(rows := pd.read_csv("selected.csv").name)}
        assert printed["name"] == list(map(str, rows))
        frame.loc[rows, "kind"] = "0"
        frame.to_csv("rows.csv", index=False)
    assert picked == set(range(100, 160))
    same = tiny.command("select", workdir="run", inputs="rows.csv", count=1, output="rows.csv")
    assert "is an input of this command" in same.message


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multilabel", "segmentation"])
def test_the_other_tasks(task):
    images = tiny.images()
    inputs, pool = images["x_train"], images["x_test"]
    targets = (inputs[..., 0] > 120).astype(int)
    targets, network = (targets, "unet") if task == "segmentation" else (targets[:, 0], "mlp")
    options = QUICK | {"epochs": 1, "task": task, "calibrate": False}
    model = uqjax.fit("deterministic", network, (inputs, targets), **options)
    found = uqjax.select(model, pool, 2)
    total = np.asarray(model.apply(pool).total).reshape(len(pool), -1).mean(axis=1)
    np.testing.assert_allclose(found["score"], total[found["name"].astype(int)], rtol=1e-4)
    assert found["score"].min() >= np.sort(total)[-10] - 1e-5

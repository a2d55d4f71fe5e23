"""Inputs unlike the training data are flagged, in every way of predicting, and are not answered."""

import warnings

import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.export import exported
from tests.inference import noisy
from tests.tiny import KEY, command


def every_way(model, x, folder):
    uqjax.export(model, path := folder / "model.onnx")
    found = [jax.jit(lambda m, x: m.apply(x))(model, x).unfamiliar, model.apply(x).unfamiliar]
    found += [exported.run(path, x)["unfamiliar"]]
    flags = uqjax.predict(model, x, feature_scores=False)["unfamiliar"]
    assert all(np.array_equal(each, flags) for each in found)
    return flags


@pytest.mark.parametrize("regression", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_images(regression, tmp_path):
    labels, random = np.arange(600) % 2, np.random.default_rng(0)
    pixels = random.integers(0, 100, (600, 8, 8, 3)) + 150 * labels[:, None, None, None]
    data = tiny.with_test_split(np.uint8(pixels), labels, 19)
    data |= {name: data[name] + 0.5 for name in ("y_train", "y_test") if regression}
    options = noisy.QUICK | {"num_members": 2, "views": 2, "validation_fraction": 0.3}
    options |= {"learning_rate": 3e-4}
    model = uqjax.fit("sub_ensemble", "mlp", data, key=KEY, **options)
    stripes = np.uint8(255 * random.integers(0, 2, (19, 1, 8, 3)).repeat(8, axis=1))
    flags = every_way(model, np.r_[data["x_test"], stripes], tmp_path)
    assert flags[:19].sum() <= 3
    assert flags[19:].mean() > 0.8
    assert uqjax.evaluate(model, ood=stripes)["ood"]["flagged"] == flags[19:].mean()
    if not regression:
        strict = uqjax.calibrate(model, target_risk=0.1)
        np.testing.assert_array_equal(uqjax.predict(strict, stripes)["abstain"], flags[19:])
        off = uqjax.predict(uqjax.calibrate(strict, unfamiliar_rate=0), stripes)
        assert ("unfamiliar" in off, off["abstain"].all()) == (False, False)


def test_a_table_flags_far_numbers_and_new_categories_and_stores_no_row(tmp_path):
    frame, fresh = noisy.table(3000), noisy.table(1000, seed=1)
    options = noisy.QUICK | {"task": "regression", "workdir": tmp_path / "run"}
    frame.to_csv(dataset := tmp_path / "data.csv", index=False)
    model = uqjax.fit("deterministic", None, dataset, target="b", key=KEY, **options)
    assert 0.02 < uqjax.predict(model, fresh)["unfamiliar"].mean() < 0.09
    assert uqjax.predict(model, fresh.assign(a=8.0))["unfamiliar"].all()
    with pytest.warns(UserWarning, match="never saw"):
        assert uqjax.predict(model, fresh.assign(home="moon"))["unfamiliar"].all()
    x = np.float32([[0, 0, 1], [9, 0, 1], [0, -1, 1], [0, 2, 99]])
    assert every_way(model, x, tmp_path).tolist() == [False, True, True, True]
    assert len(model.calibration.known.prototypes.centres) < len(frame) / 20

    fresh.to_csv(inputs := tmp_path / "new.csv")
    flags = {"workdir": tmp_path / "run", "inputs": inputs, "output": tmp_path / "out.csv"}
    assert command("evaluate", workdir=tmp_path / "run", unfamiliar_rate=0.5).status == 0
    assert [command("predict", **flags).status for _ in range(2)] == [0, 0]
    assert 400 < (tmp_path / "out.csv").read_text().count(",true") < 600


def test_a_model_without_distances_goes_by_its_entropy():
    options = noisy.QUICK | {"feature_scores": False, "validation_fraction": 0.3}
    model = uqjax.fit("deterministic", "mlp", data := tiny.images(count=600), key=KEY, **options)
    columns, rule = uqjax.predict(model, data["x_train"]), noisy.fitted(model)["unfamiliar"]
    np.testing.assert_array_equal(columns["unfamiliar"], columns["total"] > rule["threshold"])
    assert (rule["score"], 0.01 < columns["unfamiliar"].mean() < 0.1) == ("uncertainty", True)


def test_validation_rows_from_one_corner_do_not_flag_the_rest():
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (1500, 4, 4, 1), np.uint8)
    corner = np.uint8(pixels[:1000].mean(axis=0) + random.integers(0, 5, (300, 4, 4, 1)))
    inputs, labels = np.r_[pixels[:1000], corner[:200]], np.arange(1200) % 2
    data = {
        "x_train": inputs,
        "y_train": labels,
        "x_validation": corner[200:],
        "y_validation": labels[:100],
    }
    with warnings.catch_warnings(action="ignore"):
        model = uqjax.fit("deterministic", "mlp", data, key=KEY, epochs=1, progress=False)
    assert 0.02 < uqjax.predict(model, pixels[1000:])["unfamiliar"].mean() < 0.12

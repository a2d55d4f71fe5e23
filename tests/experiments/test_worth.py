"""The experiments that set the methods beside a calibrated plain network, at a tiny size."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import uqjax
from evaluate.experiments import against_one_pass, ood_scores, uci
from tests import tiny
from tests.tiny import KEY, command

pytestmark = pytest.mark.slow


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("worth"), tiny.images()
    data["y_test"] = np.where(np.arange(19) % 4, data["y_test"], (data["y_test"] + 1) % 3)
    flags = {"dataset": tiny.saved(folder / "images.npz", data), "validation_split": "test[:9]"}
    flags |= {"test_split": "[9:]", "flip": True}
    assert (
        command(
            "train", method="det", model="mlp", epochs=3, workdir=folder / "run", **flags
        ).status
        == 0
    )
    return folder / "run", [f"--{name}={value}" for name, value in flags.items()]


def test_the_ratio_is_that_of_the_calibrated_evaluations(trained, tmp_path):
    run, flags = trained
    only = "--only", "as published", "sub-ensemble"
    flags = [*flags, f"--init={run}", f"--workdir={tmp_path}", "--epochs=1", "--views=one"]
    against_one_pass.main([*flags, *only])
    row = results_in(tmp_path)["rows"][1]
    run = tmp_path / "sub-ensemble/run"
    entry = command("evaluate", "--json", workdir=run, scale_samples=False).json["baseline"]
    assert (row["model"], row["baseline"]) == ("sub-ensemble", "as published")
    expected = entry["method"]["nll"] / entry["plain"]["nll"]
    assert row["over_equal_views"][0] == pytest.approx(expected, rel=1e-4)


def test_ood_scores_are_those_of_predict(trained, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (10, 8, 8, 1), np.uint8)
    np.save(path := tmp_path / "noise.npy", noise)
    ood_scores.main([f"--workdir={trained[0]}", f"--ood={path}", f"--output={tmp_path}"])
    rows = {row["score"]: row for row in results_in(tmp_path)["rows"] if not row["mirror"]}
    inputs = np.concatenate([tiny.images()["x_test"][9:], noise])
    expected = roc_auc_score(
        np.arange(20) >= 10, uqjax.predict(uqjax.load(trained[0]), inputs, key=KEY)["knn"]
    )
    assert rows["knn"]["auroc"] == pytest.approx(expected)
    assert rows["knn"]["gain"][0] == pytest.approx(expected - rows["entropy"]["auroc"], abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test_rows": [[1, 4]]}, "index 4. Number them from 0 to 3"),
        ({"test_rows": [[-1, 2]]}, "index -1"),
        ({"y": np.ones(3)}, r"inputs \[4, 2\] and 3 targets"),
        ({"y": [1, 2, np.nan, 4]}, "index 2 is not finite"),
        ({"test_rows": [[]]}, "no test rows"),
    ],
)
def test_a_table_whose_parts_disagree_is_refused(change, message, tmp_path):
    with pytest.raises(uqjax.InputError, match="There is no file"):
        uci.read_table(path := tmp_path / "table.npz")
    np.savez(path, **{"x": np.ones((4, 2)), "y": np.ones(4), "test_rows": [[0]]} | change)
    with pytest.raises(uqjax.InputError, match=message):
        uci.read_table(path)


def test_a_later_split_scores_near_the_truth_in_the_tables_units(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 2))
    y, rows = 1000 + 50 * (x[:, 0] + 0.5 * random.normal(size=400)), np.arange(80).reshape(2, 40)
    (folder := (table := tmp_path / "lines") / "data").mkdir(parents=True)
    files = {"data": np.c_[y, x], "index_target": [0], "index_features": [1, 2], "n_splits": [2]}
    for name, values in (files | {"index_test_0": rows[0], "index_test_1": rows[1]}).items():
        np.savetxt(folder / f"{name}.txt", values)
    np.savez(tmp_path / "lines.npz", x=x, y=y, test_rows=rows)
    np.testing.assert_equal(uci.read_table(table), uci.read_table(tmp_path / "lines.npz"))
    (folder / "data.txt").write_text("#N/A 1 2\n" + (clean := (folder / "data.txt").read_text()))
    with pytest.raises(uqjax.InputError, match="#N/A"):
        uci.read_table(table)
    (folder / "data.txt").write_text(clean)
    uci.main([str(table), "--epochs=10", "--methods=deep_ensemble", f"--workdir={tmp_path}"])
    figures, test = results_in(tmp_path)["tables"]["lines"]["deep_ensemble"][1], rows[1]
    errors = y[test] - 1000 - 50 * x[test, 0]  # Those of the true line.
    assert figures["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.2)
    assert figures["nll"] == pytest.approx(-stats.norm.logpdf(errors, scale=25).mean(), abs=0.2)
    assert figures["scaled_nll"] == pytest.approx(figures["nll"], abs=0.2)
    assert (tmp_path / "table.md").read_text().endswith("| 5 |\n")

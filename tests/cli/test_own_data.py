"""From a user's folder or table, through a run, to a file of predictions."""

import csv
import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy.special import entr, softmax

import uqjax
from tests import tiny
from tests.data.published import formats
from tests.models.test_pretrained import state_dict
from tests.tiny import KEY, command
from uqjax.evaluation.text import results_as_text
from uqjax.models.weights import open_weights

CLASSES = ["=dark", "grey", "light"]
CONFIG = {
    "architecture": "resnet8",
    "pretrained_cfg": {
        "input_size": [3, 8, 8],
        "interpolation": "bilinear",
        "crop_pct": 1.0,
        "mean": [0.5, 0.4, 0.3],
        "std": [0.2, 0.2, 0.2],
    },
}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder of images, pretrained weights, and a sub-ensemble of both with its decisions."""
    home = tmp_path_factory.mktemp("own")
    data = tiny.images(count=169, channels=3)
    for i, (image, label) in enumerate(zip(data["x_train"], data["y_train"], strict=True)):
        (folder := home / "images" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{i}.png")
    (home / "hub").mkdir()
    save_file(state_dict(blocks=1), home / "hub/model.safetensors")
    (home / "hub/config.json").write_text(json.dumps(CONFIG))
    flags = {"dataset": home / "images", "init": home / "hub", "validation_fraction": 0.4}
    flags |= {"method": "sub_ensemble", "num_members": 2, "batch_size": 8, "epochs": 10}
    flags |= {"calibrate": False}
    trained = command("train", "--json", workdir=home / "run", **flags).json
    decided = command(
        "evaluate", "--json", workdir=home / "run", coverage=0.8, target_risk=0.01
    ).json
    assert trained["num_examples"] == decided["num_examples"] == 30
    assert trained["error"] == decided["error"] < 0.15
    return home


def test_heads_train_on_the_untouched_pretrained_trunk(home):
    ensemble, tensors = uqjax.load(home / "run"), state_dict(blocks=1)
    assert ensemble.classes == tuple(CLASSES)
    assert ensemble.scaling.mean == (0.5, 0.4, 0.3)
    assert set(ensemble.heads) == {"hidden", "output"}
    last = jax.tree.map(lambda leaf: leaf[0], ensemble.trunk["stage3_0"])
    kernel = last["params"]["branch"]["conv2"]["kernel"]
    np.testing.assert_array_equal(kernel.transpose(3, 2, 0, 1), tensors["layer3.0.conv2.weight"])
    variance = last["batch_stats"]["branch"]["bn2"]["var"]
    np.testing.assert_array_equal(variance, tensors["layer3.0.bn2.running_var"])


def test_predictions_are_those_of_the_samples(home, tmp_path):
    output = tmp_path / "out.csv"
    assert (
        command("predict", workdir=home / "run", inputs=home / "images", output=output).status == 0
    )
    rows = rows_of(output)
    assert [row["name"] for row in rows[:2]] == ["'=dark/2.png", "'=dark/5.png"]
    images = [np.asarray(Image.open(home / "images" / row["name"].lstrip("'"))) for row in rows]
    assert len(images) == 150

    probs = softmax(np.float64(uqjax.sample(uqjax.load(home / "run"), images, key=KEY)), axis=2)
    mean, aleatoric = probs.mean(axis=0), entr(probs).sum(axis=2).mean(axis=0)
    total = entr(mean).sum(axis=1)
    expected = {"confidence": mean.max(axis=1), "total": total, "aleatoric": aleatoric}
    for name, values in (expected | {"epistemic": total - aleatoric}).items():
        np.testing.assert_allclose(column(rows, name), values, atol=1e-4)
    assert [row["class"].lstrip("'") for row in rows] == [CLASSES[c] for c in mean.argmax(axis=1)]

    decisions = json.loads((home / "run/decisions.json").read_text())
    margins = np.array(decisions["conformal"]["fitted"]["threshold"], float) + np.log(mean)
    margins[np.isnan(margins)] = 1  # JSON has null for an infinite threshold.
    margins[np.arange(150), mean.argmax(axis=1)] = 1
    least = decisions["abstention"]["fitted"]["threshold"] or np.inf
    for row, margin, confidence in zip(rows, margins, mean.max(axis=1), strict=True):
        if abs(margin).min() > 1e-4 and abs(confidence - least) > 1e-4:
            chosen = set(row["set"].lstrip("'").split("|")) - {""}
            assert chosen == set(np.array(CLASSES)[margin > 0])
            assert row["abstain"] == (
                "true" if confidence < least else row.get("unfamiliar", "false")
            )


def test_a_failed_prediction_loses_nothing(home, tmp_path):
    (inputs := tmp_path / "new").mkdir()
    Image.new("L", (30, 20), 190).save(inputs / "a.png")
    flags = {"workdir": home / "run", "inputs": inputs, "output": tmp_path / "out.csv"}
    assert command("predict", "--json", **flags).json["num_examples"] == 1
    assert rows_of(flags["output"])[0]["class"] == "light"

    (inputs / "b.png").write_text("broken")
    (tmp_path / "mine.csv").write_text("name,age\n")
    before = tiny.contents(tmp_path)
    assert "b.png is damaged" in command("predict", **flags).message
    mine = flags | {"output": tmp_path / "mine.csv"}
    assert "no output of this command" in command("predict", **mine).message
    assert tiny.contents(tmp_path) == before


def test_decisions_hold_under_another_seed(home, tmp_path):
    flags = {"workdir": home / "run", "inputs": home / "images/grey/0.png"}
    outcome = command("predict", "--json", output=tmp_path / "out.csv", seed=5, **flags)
    assert outcome.json["decisions"] == ["conformal", "abstention"]
    assert {"set", "abstain"} < rows_of(tmp_path / "out.csv")[0].keys()


def test_moved_data_keeps_its_split_and_changed_data_is_refused(home, tmp_path, request):
    moved = shutil.copytree(home / "images", tmp_path / "moved")
    results = command("evaluate", "--json", workdir=home / "run", dataset=moved).json
    assert results["nll"] == json.loads((home / "run/results.json").read_text())["nll"]
    request.addfinalizer((new := home / "images/grey/new.png").unlink)
    shutil.copy(moved / "grey/0.png", new)
    assert "cannot be told from the others" in command("evaluate", workdir=home / "run").message


def test_weights_by_their_name_on_the_hub(home, monkeypatch):
    def download(name, file, revision):
        if name != "timm/tiny":
            raise ConnectionError
        return home / "hub" / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    weights = open_weights("timm/tiny")
    assert (weights.architecture.model, weights.scaling.interpolation) == ("resnet8", "bilinear")
    assert "Hub gave no config.json" in command("train", init="timm/other").message


def test_a_report_by_corruption_and_severity(tmp_path, capsys):
    random = np.random.default_rng(0)
    labels = np.tile([0, 1, 9, 9], 5).astype(np.uint8)
    noise = {n: random.integers(0, 256, (20, 32, 32, 3), np.uint8) for n in ("fog", "snow")}
    files = {
        f"{name}.npy": formats.npy(array) for name, array in (noise | {"labels": labels}).items()
    }
    formats.write(tmp_path, files)
    data = {"x_train": noise["fog"], "y_train": labels, "classes": range(10)}
    ensemble = tiny.random_ensemble(uqjax.methods.Deterministic(), "mlp", data)

    results = uqjax.evaluate(ensemble, tmp_path, key=KEY)
    nll = {}
    for name, images in noise.items():
        probs = softmax(np.float64(uqjax.sample(ensemble, images, key=KEY)[0]), axis=1)
        nll[name] = -np.log(probs[np.arange(20), labels]).reshape(5, 4).mean(axis=1)
        ours = [results["by_corruption"][name][severity]["nll"] for severity in "12345"]
        np.testing.assert_allclose(ours, nll[name], rtol=1e-4)
    assert results["by_severity"]["3"]["nll"] == pytest.approx(
        (nll["fog"] + nll["snow"])[2] / 2, 1e-4
    )
    assert results["nll"] == pytest.approx(np.mean(list(nll.values())), 1e-4)
    print(results_as_text(results | {"dataset": "cifar10_c"}))
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("fog")]
    np.testing.assert_allclose(np.float64(rows[1][1:]), [*nll["fog"], nll["fog"].mean()], atol=1e-3)


@pytest.mark.slow
def test_regression_from_a_table(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, 200)
    lines = (f"r{i},{value:.3f},{100 + 10 * value:.3f}" for i, value in enumerate(x))
    (table := tmp_path / "table.csv").write_text("\n".join(["id,x,height", *lines]))
    flags = {"method": "deep_ensemble", "num_members": 2, "model": "mlp", "target": "height"}
    assert (
        command("train", "--json", dataset=table, workdir=tmp_path / "run", **flags).json["rmse"]
        < 1
    )

    (new := tmp_path / "new.csv").write_text("x\n0,5\n-0,5\n")
    assert (
        command("predict", workdir=tmp_path / "run", inputs=new, output=tmp_path / "o.csv").status
        == 0
    )
    rows = rows_of(tmp_path / "o.csv")
    mean, std = column(rows, "mean"), column(rows, "std")
    np.testing.assert_allclose(mean, [105, 95], atol=1)
    parts = column(rows, "aleatoric_std"), column(rows, "epistemic_std")
    np.testing.assert_allclose(np.hypot(*parts), std, rtol=1e-4)
    rule = uqjax.load(tmp_path / "run").calibration.decisions.conformal
    assert (rule["coverage"], np.ravel(rule["shift"]).tolist()) == (0.95, [0])
    np.testing.assert_allclose(
        column(rows, "high"), mean + np.ravel(rule["radius"]) * std, rtol=1e-5
    )


def test_other_kinds_of_weights_are_refused(home, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((home / "hub/model.safetensors").read_bytes())
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"architecture": "resnetblur50"}))
    assert "is a resnetblur50, which uqjax lacks" in command("train", init=tmp_path).message

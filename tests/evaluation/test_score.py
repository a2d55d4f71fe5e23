"""`uqjax score`, and the decisions and saved samples of `uqjax evaluate`."""

import json

import numpy as np
import pytest
from scipy import special

import uqjax
from tests import tiny
from tests.tiny import command
from uqjax import InputError

CLEAN = "label,cat,dög,emu\n0,0.7,0.2,0.1\n1,0.5,0.25,0.25\n2,0.05,0.05,0.9\n1,0.1,0.6,0.3\n"
NLL = -np.log([0.7, 0.25, 0.9, 0.6]).mean()
HEADER, *ROWS = CLEAN.splitlines()


def scored(tmp_path, content, **options):
    path = tmp_path / "predictions.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return uqjax.score(path, **options)


def with_index(name):
    return "\n".join([name + HEADER, *(f"{i},{row}" for i, row in enumerate(ROWS))])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.upper().encode("utf-8-sig"),
        "Run 3: label, scores\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        "# " + CLEAN.replace(",", " "),
        with_index(","),
        with_index("Unnamed: 0,"),
        with_index(""),
        CLEAN.replace("\n0,", "\nCat,").replace("\n1,", "\ndög,").replace("\n2,", "\nemu ,"),
        CLEAN.replace("0.7,0.2,0.1", "70%,20 %,10%").replace("\n2,", "\n2.0,"),
        "p2,p0,Label,p1\n0.1,0.7,0,0.2\n0.25,0.5,1,0.25\n0.9,0.05,2,0.05\n0.3,0.1,1,0.6\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    results = scored(tmp_path, content)
    assert (results["num_examples"], results["error"]) == (4, 0.25)
    assert results["nll"] == pytest.approx(NLL)


def test_rounded_probabilities_one_column_and_logits(tmp_path):
    rounded = "label," + ",".join("abcdefgh") + "\n0" + ",0.13" * 8
    assert scored(tmp_path, rounded)["nll"] == pytest.approx(np.log(8))
    assert scored(tmp_path, "label,p\n0,0.25")["nll"] == pytest.approx(-np.log(0.75))
    assert scored(tmp_path, "label,a,b\n1,0,-150", from_logits=True)["nll"] == 150
    with pytest.warns(UserWarning, match="probability 0"):
        assert scored(tmp_path, "label,a,b\n1,1.00,0.00")["nll"] == np.inf
    assert command("score", str(tmp_path / "predictions.csv"), "--json").json["nll"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("label", "truth"), "no header with a column named 'label'"),
        (CLEAN.replace("0.6", "n/a"), "row 5 .* 'dög' is 'n/a'"),
        (CLEAN.replace("0.6", ""), "row 5 .* is empty"),
        (CLEAN.replace("0.6", "0,6"), "Row 5 .* 5 cells"),
        (CLEAN.replace("0.6", "1.6"), "row 5 .* sum to 2.*from_logits"),
        (CLEAN.replace("\n2,", "\n3,"), "row 4 .* label '3' is none of 0, 1, 2"),
        (CLEAN.replace("emu", "Cat"), "two columns named 'cat'"),
        (HEADER, "no rows"),
        (b"PK\x03\x04\x14\0\x06\0\x08\0\0\0!\0b\xee\x9dh^\x01\0\0\x90\x04\0\0", "workbook"),
    ],
)
def test_bad_csv_names_row_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        scored(tmp_path, content)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"probs": [[2.0, -1.0]], "labels": [0]}, {}, "row 0 .* name the array logits"),
        ({"logits": [[0.0, 1.0]], "labels": [2]}, {}, "0 to 1"),
        ({"logits": [[0.0, 1.0]], "labels": [0, 1]}, {}, "does not fit"),
        ({"logits": [[0.0, 1.0]]}, {}, "no labels"),
        ({"mean": [0.0], "variance": [-1.0], "targets": [0.0]}, {}, "positive"),
        ({"logits": [[0.0, 1.0]], "labels": [0]}, {"calibrate": True}, "never on test data"),
    ],
)
def test_bad_arrays(arrays, options, message):
    with pytest.raises(InputError, match=message):
        uqjax.score(arrays, **options)


def trained(folder, data):
    dataset, workdir = tiny.saved(folder / "data.npz", data), folder / "run"
    flags = {"model": "mlp", "epochs": 3, "validation_fraction": 0.5, "unfamiliar_rate": 0}
    flags |= {"sampling_rate": 0.1}
    assert command("train", method="mcdo", dataset=dataset, workdir=workdir, **flags).status == 0
    return {"workdir": workdir, "num_samples": 2, "ood": dataset, "save_samples": folder / "s.npz"}


def test_decisions_come_from_validation_and_are_stored(tmp_path):
    flags = trained(tmp_path, tiny.blobs())
    goals = {"calibrate": True, "scale_samples": False, "target_risk": 0.05}
    results = command("evaluate", "--json", num_keys=3, **goals, **flags).json
    saved = np.load(flags["save_samples"])
    log_mean = np.log(special.softmax(saved["val_logits"].astype(float), axis=-1).mean(axis=0))
    best = tiny.best_temperature(log_mean, saved["val_labels"])
    stored = json.loads((flags["workdir"] / "decisions.json").read_text())
    assert stored["scaling"]["fitted"]["temperature"] == pytest.approx(best, rel=1e-3)
    assert stored["abstention"].items() < results["decisions"]["abstention"].items()
    assert 0 < results["std_over_keys"]["nll"] < 0.2

    rescored = command("score", str(flags["save_samples"]), "--json", **goals).json
    del results["ood"]["sha256"], rescored["dataset"]
    # These scores need the model, and not only its samples.
    for name in ("knn", "mahalanobis", "prototype"):
        del results["ood"][f"auroc_{name}"]
    assert rescored.pop("calibrated").items() < results["calibrated"].items()
    for name, entry in rescored.pop("decisions").items():
        assert entry.items() < results["decisions"][name].items()
    assert rescored == {name: results[name] for name in rescored}
    goals = {"calibrate": True, "coverage": 0.9, "conformal_score": "aps"}
    text = command("evaluate", "--all_figures", **goals, **flags).stdout
    assert "conformal, fitted on 40 validation examples" in text
    assert "FPR at 95% TPR, OOD positive" in text
    overwriting = flags | {"save_samples": flags["ood"]}
    assert "is an input" in command("evaluate", **overwriting).message


@pytest.mark.slow
def test_regression_decisions(tmp_path):
    flags = trained(tmp_path, tiny.lines())
    results = command("evaluate", "--json", "--calibrate", **flags).json
    saved = np.load(flags["save_samples"])
    variance = saved["val_variance"].mean(axis=0) + saved["val_mean"].var(axis=0)
    scale = ((saved["val_targets"] - saved["val_mean"].mean(axis=0)) ** 2 / variance).mean(axis=0)
    assert results["decisions"]["scaling"]["fitted"]["variance_scale"] == pytest.approx(
        scale, rel=1e-3
    )
    assert results["intervals"]["rmse"][0] < results["rmse"] < results["intervals"]["rmse"][1]
    rescored = uqjax.score(flags["save_samples"], coverage=0.8)
    assert rescored["crps"] == pytest.approx(results["crps"])
    assert rescored["decisions"]["conformal"]["test"]["coverage"] == pytest.approx(0.8, abs=0.15)
    assert "for classification" in command("evaluate", target_risk=0.1, **flags).message


def test_headers_decide_which_columns_are_which_classes(tmp_path):
    assert scored(tmp_path, "label,P(1),P(0)\n1,.9,.1\n0,.1,.9")["error"] == 0
    assert scored(tmp_path, "label,p_dog,p_cat\ncat,.1,.9")["error"] == 0
    rows = "\n17,0,3.5,-1\n4,1,-2,5.5"
    with pytest.warns(UserWarning, match="Passing over the column 'image'"):
        assert scored(tmp_path, "image,label,l0,l1" + rows, from_logits=True)["error"] == 0
    with pytest.raises(InputError, match=r"'image' .* whole numbers"):
        scored(tmp_path, "image,label,a,b" + rows, from_logits=True)
    with pytest.raises(InputError, match="lone column"):
        scored(tmp_path, "label,p_0\n0,.9")


def test_targets_far_from_zero():
    mean = 1.7e9 + np.arange(4.0)
    results = uqjax.score({"mean": mean, "variance": np.ones(4), "targets": mean + 10})
    assert results["rmse"] == pytest.approx(10)

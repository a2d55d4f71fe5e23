import contextlib
import csv
import html
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import log_loss, roc_auc_score

import uqjax
from tests import tiny
from tests.tiny import KEY, command

ODD = "=1+1 <b>&_$x$"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each run's results by its directory, in a folder that is the working directory."""
    with contextlib.chdir(tmp_path_factory.mktemp("compare")):
        tiny.saved("data.npz", tiny.images() | {"classes": ["<script>", "$a^$", "b"]})
        flags = {"dataset": "data.npz", "ood": "data.npz", "model": "mlp", "epochs": 1}
        settings = {
            ODD: {"method": "det"},
            "seed1": {"method": "det", "seed": 1},
            "longer": {"method": "det", "epochs": 2},
            "heads": {"method": "sub_ensemble", "num_members": 2},
            "toy": {"method": "det", "dataset": "toy", "ood": "toy"},
        }
        yield {
            name: command("train", "--json", workdir=name, **flags | own).json
            for name, own in settings.items()
        }


def test_seeds_share_a_row(runs):
    rows = command("compare", ODD, "seed1", "./seed1", "longer", "heads", "--json").json["rows"]
    names = ["deterministic epochs=1", "deterministic epochs=2", "sub_ensemble"]
    assert [(row["name"], row["seeds"]) for row in rows] == list(zip(names, [2, 1, 1], strict=True))
    nlls = [runs[name]["nll"] for name in (ODD, "seed1")]
    assert (rows[0]["nll"], rows[0]["nll_std"]) == pytest.approx(
        (np.mean(nlls), np.std(nlls, ddof=1))
    )
    assert rows[2]["prediction_flops"] == runs["heads"]["cost"]["prediction_flops"]
    paired = command("compare", "seed1", "heads").stdout.splitlines()[-1]
    assert f"{runs['heads']['nll'] - runs['seed1']['nll']:.4f} (" in paired


@pytest.mark.slow
def test_names_stay_text(runs):
    outputs = [f"--output=out.{suffix}" for suffix in ("html", "csv", "tex")]
    assert command("compare", ODD, "heads", *outputs).status == 0
    page = Path("out.html").read_text(encoding="utf-8")
    assert html.escape(ODD) in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("<img") == page.count('src="data:image/png') == 12
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["runs"] == "'" + ODD
    assert (
        rf"sub\_ensemble & mlp & 1 & {100 * runs['heads']['error']:.2f}\%"
        in Path("out.tex").read_text()
    )


def test_regression_page(runs):
    crps = runs["toy"]["calibrated"]["crps"]
    assert f"{crps:.4f}" in command("compare", "toy", output="toy.html").stdout
    assert "The prediction of deterministic" in Path("toy.html").read_text(encoding="utf-8")


def test_other_test_data_is_never_mixed(runs):
    data = tiny.images()
    tiny.saved("fewer.npz", data | {"x_test": data["x_test"][:9], "y_test": data["y_test"][:9]})
    command("train", method="det", dataset="fewer.npz", model="mlp", epochs=1, workdir="fewer")
    assert "different test data" in command("compare", "seed1", "fewer").message
    rows = command("compare", "seed1", "fewer", "--json", dataset="data.npz").json["rows"]
    assert [row["nll"] for row in rows] == pytest.approx([runs["seed1"]["nll"], runs[ODD]["nll"]])


def test_runs_ensembles_and_files_side_by_side(runs):
    labels = tiny.images()["y_test"]
    probs = np.random.default_rng(0).dirichlet([1, 1, 1], len(labels))
    np.savez("theirs.npz", probs=probs, labels=labels)
    np.savetxt("logits.csv", np.c_[labels, np.log(probs)], "%g", ",", header="label,a,b,c")
    ensemble = uqjax.fit("det", "mlp", "data.npz", key=KEY, epochs=1, loss=lambda x, y: x**2)
    models = ["theirs.npz", "seed1", uqjax.load(ODD), ensemble, "logits.csv"]
    rows = uqjax.compare(models, output="mixed.html", from_logits=True)["rows"]
    assert [(row["name"], row["seeds"]) for row in rows] == [
        ("theirs", 1),
        ("deterministic loss=None", 2),
        ("deterministic loss=custom", 1),
        ("logits", 1),
    ]
    assert [rows[0]["nll"], rows[3]["nll"]] == pytest.approx([log_loss(labels, probs)] * 2, 1e-4)
    assert rows[1]["nll"] == pytest.approx((runs["seed1"]["nll"] + runs[ODD]["nll"]) / 2)
    assert "label (prediction)" in Path("mixed.html").read_text(encoding="utf-8")
    assert command("compare", "theirs.npz", "heads", "--json").json == uqjax.compare(
        ["theirs.npz", "heads"]
    )

    named = uqjax.compare({"both": [ensemble, "heads"], "file": {"probs": probs, "labels": labels}})
    assert [(row["name"], row["seeds"]) for row in named["rows"]] == [("both", 2), ("file", 1)]
    np.savez("shuffled.npz", probs=probs[::-1], labels=np.roll(labels, 1))
    assert "different test data" in command("compare", "shuffled.npz", "heads").message


def test_a_regression_file_far_from_zero_joins_a_run(runs):
    stored = np.load("toy/predictions.npz")
    np.savez("wide.npz", **{n: np.float64(stored[n]) for n in ("mean", "variance", "targets")})
    ours, theirs = uqjax.compare(["toy", "wide.npz"], output="wide.html")["rows"]
    assert theirs["rmse"] == pytest.approx(ours["rmse"], rel=1e-4)


def test_several_ood_sets(runs):
    x, ensemble = tiny.images()["x_test"], uqjax.load("heads")
    sets = {"dark.npy": x // 4, "light.npy": 255 - x // 4}
    for name, images in sets.items():
        np.save(name, images)
    flags = [f"--ood={name}" for name in sets]
    results = command("evaluate", "--json", *flags, workdir="heads").json
    assert results["ood"] == results["ood_sets"]["dark.npy"]

    def doubt(images):
        return entropy(softmax(uqjax.sample(ensemble, images, key=KEY), 2).mean(0), axis=1)

    expected = [roc_auc_score(np.arange(38) >= 19, [*doubt(x), *doubt(o)]) for o in sets.values()]
    in_python = uqjax.evaluate(ensemble, "data.npz", key=KEY, ood=list(sets.values()))
    for each in (results, in_python):
        assert [ood["auroc"] for ood in each["ood_sets"].values()] == pytest.approx(
            expected, abs=1e-6
        )
    (row,) = command("compare", "heads", *flags, "--json").json["rows"]
    assert [row["ood_auroc"], row["ood_auroc light.npy"]] == pytest.approx(expected, abs=1e-6)
    splits = ["--ood_split=[:3]", "--ood_split=[:5]"]
    assert "3 and 5 OOD examples" in command("evaluate", *flags, *splits, workdir="heads").stdout

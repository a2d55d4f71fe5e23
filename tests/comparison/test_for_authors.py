"""A paper's table of methods and seeds: corruptions, OOD columns, bold cells and differences."""

import contextlib
import csv
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

import uqjax
from tests import tiny
from tests.tiny import command
from uqjax.comparison import tables
from uqjax.comparison.compare import run_comparison

OOD = ["--ood=dark.npz", "--ood=bright.npz"]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The rows of one comparison, in a working directory that has its runs and its files."""
    with contextlib.chdir(tmp_path_factory.mktemp("authors")):
        data = tiny.images(count=400)
        tiny.saved("data.npz", data)
        tiny.saved("dark.npz", {"x": data["x_test"] // 8})
        tiny.saved("bright.npz", {"x": 255 - data["x_test"] // 8})
        for name, epochs in (("short", 1), ("long", 4)):
            flags = {"method": "det", "model": "mlp", "epochs": epochs, "seeds": 2}
            assert command("train", dataset="data.npz", workdir=name, **flags).status == 0
        outputs = [f"--output=out.{suffix}" for suffix in ("csv", "tex", "pdf")]
        flags = ["--corruptions", "--ood_score=knn", "--json", *OOD, *outputs]
        yield command("compare", "short", "long", *flags).json["rows"]


def test_a_corrupted_score_is_that_of_predict_on_the_corrupted_images(rows):
    data, model = tiny.images(count=400), uqjax.load("long/seed-0")
    found = command("evaluate", "--json", "--corruptions", workdir="long/seed-0").json
    low, high = int(data["x_test"].min()), int(data["x_test"].max())
    brighter = (data["x_test"] + 0.3 * (high - low)).clip(low, high).round()
    expected = log_loss(data["y_test"], model.apply(brighter).probs)
    cells = found["corruptions"]["by_corruption"]
    assert cells["brightness"]["3"]["calibrated"]["nll"] == pytest.approx(expected, rel=0.02)
    assert expected > 2 * found["calibrated"]["nll"]
    at_five = np.mean([each["5"]["nll"] for each in cells.values()])
    assert found["corruptions"]["by_severity"]["5"]["nll"] == pytest.approx(at_five)
    assert "ECE at severity" in command("evaluate", "--corruptions", workdir="long/seed-0").stdout


def test_a_row_has_the_mean_and_spread_of_its_seeds(rows):
    options = {"corruptions": True, "ood": ["dark.npz", "bright.npz"]}
    seeds = [uqjax.evaluate(uqjax.load(f"long/seed-{s}"), **options) for s in (0, 1)]
    nlls = [x["corruptions"]["by_severity"]["4"]["calibrated"]["nll"] for x in seeds]
    step = rows[1]["by_severity"]["4"]["calibrated"]
    assert (step["nll"], step["nll_std"]) == pytest.approx((np.mean(nlls), np.std(nlls, ddof=1)))
    for name in options["ood"]:
        aurocs = [x["ood_sets"][name]["auroc_knn"] for x in seeds]
        assert rows[1][f"ood_auroc {name}"] == pytest.approx(np.mean(aurocs))
    axes = uqjax.plots.severity_curve({"long": seeds})
    assert axes.lines[0].get_ydata()[[0, 4]] == pytest.approx(
        [rows[1]["calibrated"]["nll"], step["nll"]]
    )


def test_every_form_has_the_paired_differences(rows):
    gap = rows[1]["calibrated"]["nll"] - rows[0]["calibrated"]["nll"]
    paired = rows[1]["paired"]
    assert "paired" not in rows[0]
    assert (paired["minus"], paired["difference"]["nll"]) == (
        rows[0]["name"],
        pytest.approx(gap, abs=1e-5),
    )
    low, high = paired["intervals"]["nll"]
    assert low < gap < high
    line = list(csv.DictReader(Path("out.csv").read_text().splitlines()))[1]
    assert [float(line[f"nll_difference{end}"]) for end in ("_low", "_high")] == [low, high]
    assert (
        float(line["severity_2_calibrated_ece"]) == rows[1]["by_severity"]["2"]["calibrated"]["ece"]
    )
    assert low < 0
    assert f"{gap:.4f} ({low:.4f} to {high:.4f})".replace("-", "$-$") in Path("out.tex").read_text()
    in_python = uqjax.compare(["short", "long"])["rows"][1]["paired"]
    assert in_python["intervals"]["nll"] == pytest.approx([low, high], abs=1e-5)


def test_the_best_value_is_bold_and_each_ood_set_is_named(rows):
    latex = Path("out.tex").read_text()
    assert "AUROC dark.npz by knn & AUROC bright.npz by knn & corrupted error" in latex
    best, other = sorted(row["calibrated"]["nll"] for row in rows)
    assert rf"\textbf{{{best:.4f} " in latex
    assert rf"\textbf{{{other:.4f} " not in latex
    assert rf"\textbf{{{max(row['ood_auroc'] for row in rows):.4f} " in latex
    comparison = run_comparison(["short", "long"])
    in_terminal = tables.as_text(comparison, shows_bold=True)
    assert re.search(rf"\x1b\[1m *{best:.4f}", in_terminal)
    assert re.sub(r"\x1b\[\dm", "", in_terminal) == tables.as_text(comparison)


def test_only_an_earlier_output_is_replaced(rows):
    again = ["compare", "short", "--corruptions", "--output=out2.tex", "--output=out2.pdf"]
    for suffix in ("tex", "pdf"):
        Path(f"out2.{suffix}").write_bytes(Path(f"out.{suffix}").read_bytes())
    assert command(*again).status == 0
    Path("out2.pdf").write_bytes(b"%PDF-1.4 my paper")
    assert "no output of this command" in command(*again).message


def test_what_cannot_be_done_is_refused_by_name(rows):
    assert "add --corruptions" in command("compare", "short", output="a.png").message
    assert "add --ood" in command("compare", "short", ood_score="knn").message
    assert "entropy" in command("compare", "short", *OOD, ood_score="nearest").message
    table = tiny.random_ensemble(uqjax.methods.Deterministic(), "mlp", tiny.blobs())
    with pytest.raises(uqjax.InputError, match="corruptions is for images"):
        uqjax.evaluate(table, tiny.blobs(), corruptions=True)

import json

import pytest

from evaluate.experiments import mcsd_report, mcsd_runs, mcsd_tables
from tests import tiny

TINY = {
    "training": "--model=resmlp --epochs=1",
    "drop_rates": {"mcsd": [0.2], "mc_dropout": [0.1, 0.3]},
    "sampling_factors": [1.0],
}


@pytest.fixture(autouse=True)
def _tiny_size(monkeypatch, tmp_path):
    monkeypatch.setitem(mcsd_tables.SIZES, "reduced", TINY)
    monkeypatch.chdir(tmp_path)


def test_end_to_end_and_again_without_any_work(tmp_path, monkeypatch, capsys):
    tiny.saved("cifar10.npz", tiny.blobs())
    argv = "--dataset=cifar10.npz --ood=cifar10.npz --methods mcsd --num_samples=1 --workdir=w"
    mcsd_tables.main(argv.split())
    table = capsys.readouterr().out
    assert "| *MCSD, paper* | *0.058* | *0.039* | *0.041* | *0.189* |" in table
    (figures,) = json.loads((tmp_path / "w/results.json").read_text())["methods"]["MCSD"]
    assert (figures["sampling_rate"], figures["ood_auroc"]) == pytest.approx((0.2, 0.5))
    assert {"error", "brier_top_label", "ece", "nll"} <= set(figures["intervals"])
    assert {path.name for path in tmp_path.glob("w/*.png")} == {
        "reliability.png",
        "entropy_cdf.png",
    }

    monkeypatch.setattr(mcsd_runs, "run", None)
    mcsd_tables.main(argv.split())
    assert capsys.readouterr().out == table


def test_rates_come_from_tune_and_sbn_from_the_deterministic_run(monkeypatch):
    calls = []

    def run(command, *arguments, **flags):
        calls.append((command, str(flags["workdir"]), arguments[2:], str(flags.get("init"))))
        flags["workdir"].mkdir(parents=True, exist_ok=True)
        return {"drop_rate": 0.3, "sampling_rate": 0.3, "workdir": flags["workdir"], "trials": []}

    def score(protocol, trained, sampling_rate, averaged):
        tiny.saved(averaged, {})
        return {}

    monkeypatch.setattr(mcsd_runs, "run", run)
    monkeypatch.setattr(mcsd_runs, "_score", score)
    monkeypatch.setattr(mcsd_tables, "write_report", lambda *arguments: "")
    mcsd_tables.main(["--methods", "sbn", "mc_dropout", "--seeds=2", "--workdir=w"])
    assert [call for call in calls if "-1" in call[1]] == [
        ("train", "w/deterministic-1/run", (), "None"),
        ("train", "w/sbn-1/run", (), "w/deterministic-1/run"),
        ("tune", "w/mc_dropout-1/run", ("--rates", 0.3), "None"),
        ("tune", "w/mc_dropout-1/run", (), "None"),
    ]
    assert ("tune", "w/mc_dropout-0/run", ("--rates", 0.1, 0.3), "None") in calls


def test_several_seeds_give_a_mean_and_standard_deviation():
    assert mcsd_report._cell("nll", [{"nll": x} for x in (0.1, 0.2, 0.3)]) == "0.2000 ± 0.1000"

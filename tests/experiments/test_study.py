import json

import numpy as np
import pytest
from scipy.special import softmax

from evaluate.experiments import all_methods, mcsd_tables, report, study, sub_ensembles, toy
from evaluate.experiments.study import Entry, Study
from tests import tiny

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_mcsd_tables_end_to_end_and_again_without_any_work(tmp_path, monkeypatch, capsys):
    size = {"training": "--model=resmlp --epochs=1", "drop_rates": {"mcsd": [0.2]}}
    monkeypatch.setitem(mcsd_tables.SIZES, "reduced", size | {"sampling_factors": [0.5]})
    tiny.saved("cifar10.npz", tiny.blobs())
    argv = "--dataset=cifar10.npz --ood=cifar10.npz --methods mcsd --num_samples=1 --workdir=w"
    mcsd_tables.main(argv.split())
    table = capsys.readouterr().out
    assert "| *MCSD, paper* | *0.058* | *0.039* | *0.041* | *0.189* |" in table
    (figures,) = results(tmp_path / "w")["methods"]["MCSD"]
    assert mcsd_tables.table({"DET": [figures]}, "digits")[2][:5] == [
        *("DET, with a fitted temperature", "", ""),
        *(f"{figures[name]:.4f}" for name in ("scaled_ece", "scaled_nll")),
    ]
    assert (figures["sampling_rate"], figures["ood_auroc"]) == pytest.approx((0.1, 0.5))
    assert {"error", "brier_top_label", "ece", "nll"} <= set(figures["intervals"])
    assert {path.stem for path in tmp_path.glob("w/*.png")} == {"reliability", "entropy_cdf"}

    monkeypatch.setattr(study, "run", None)
    mcsd_tables.main(argv.split())
    assert capsys.readouterr().out == table


def test_the_reports_of_real_runs(tmp_path, monkeypatch):
    """Two of the entries stand in for all, because each costs seconds of compiling."""
    tiny.saved("data.npz", tiny.blobs())
    training = ["--model=mlp", "--epochs=1"]
    entries = {
        "single": Entry("deterministic", training),
        "SE-1": Entry("sub_ensemble", training, 2, base="single"),
        "left out": Entry("a method that would fail"),
    }
    monkeypatch.setattr(sub_ensembles, "_entries", lambda *_: entries)
    data = ["--dataset=data.npz", "--ood=data.npz"]
    sub_ensembles.main([*data, "--setup=mnist", "--workdir=w", "--only", "SE-1"])
    assert list(results(tmp_path / "w")["methods"]) == ["SE-1"]
    (shared,) = results(tmp_path / "w")["methods"]["SE-1"]
    single = json.loads((tmp_path / "w/single-seed0/run/results.json").read_text())
    # The curve is worked out apart from `uqjax evaluate`, and must meet it at both ends.
    for name in ("error", "nll", "ece"):
        ends = [point[name] for point in shared["curve"]]
        assert ends == pytest.approx([single[name], shared[name]], abs=1e-5)
    assert len(list(tmp_path.glob("w/*.png"))) == 7

    outcome = Study(tmp_path / "w", entries, "data.npz", "data.npz", None, "error", True).outcome
    report_of, settings = all_methods.all_methods_report, {"entries": {"deterministic": {}}}
    earlier = report_of.Earlier({"kept": [shared]}, {"kept": 7.5})
    report_of.write(tmp_path, settings, {"deterministic": [outcome("SE-1", 0)]}, earlier)
    assert 0 < results(tmp_path)["timing"]["plain_milliseconds"] < 100
    table = (tmp_path / "table.md").read_text()
    assert f"| {shared['temperature']:.2f} |" in table
    assert "| kept | 2 | 7.5 |" in table
    assert report_of.earlier_rows(tmp_path, settings).costs == {"kept": 7.5, "deterministic": 1}
    with pytest.raises(SystemExit, match="made with other dataset"):
        report_of.earlier_rows(tmp_path, settings | {"dataset": "other"})


def test_rates_are_searched_on_the_first_seed_and_bases_come_first(tmp_path, monkeypatch):
    calls = []

    def run(command, *arguments, workdir, **flags):
        init = flags.get("init") and flags["init"].parent.name
        calls.append((command, workdir.parent.name, arguments, flags.get("drop_rate"), init))
        workdir.mkdir(parents=True, exist_ok=True)
        return {"workdir": workdir, "trials": []}

    def score(self, entry, trained, sampling_rate, arrays):
        tiny.saved(arrays, dict.fromkeys(("counts", "labels", "logits"), np.zeros(1)))
        return {}

    monkeypatch.setattr(study, "run", run)
    monkeypatch.setattr(study, "_drop_rate", lambda trained: 0.3)
    monkeypatch.setattr(Study, "_score", score)
    entries = {"a": Entry("mcsd", drop_rates=[0.1, 0.3]), "b": Entry("sbn", base="a")}
    Study(tmp_path, entries, "digits").outcome("b", 1)
    assert calls == [
        ("tune", "a-seed0", ("--rates", 0.1, 0.3), None, None),
        ("train", "a-seed1", (), 0.3, None),
        ("train", "b-seed1", (), None, "a-seed1"),
    ]


def test_all_eleven_methods_are_compared_unless_they_start_from_weights():
    entries = all_methods._entries([], None, 2, 4, [0.1])
    assert len({entry.method for entry in entries.values()}) == 11
    assert set(entries) - set(all_methods._entries([], "w", 2, 4, [0.1])) == {"deep ensemble"}


def test_new_heads_get_the_epochs_of_fine_tuning():
    entries = all_methods._entries([], "weights", 2, 4, [0.1])
    assert all("--epochs=10" in entries[name].flags for name in ("MCSD", "sub-ensemble"))


@pytest.mark.parametrize(
    ("experiment", "argv", "message"),
    [
        (all_methods, "--init=weights", "--validation_split"),
        (mcsd_tables, "--init=weights --validation_split=test[50:]", "--test_split"),
        (sub_ensembles, "--seed=3", "sets --seed itself"),
        (sub_ensembles, "--only SE-3", "no row 'SE-3'. Use some of ['SE-1', 'SE-2', 'deep"),
        (toy, "--num-members=3", "sets --num_members itself"),
        (mcsd_tables, "--tensorboard", "tensorboard"),
        (all_methods, "--num-samples=7", "multiple of the 4 members"),
    ],
)
def test_flags_that_would_mislead_are_refused_at_once(experiment, argv, message, capsys):
    with pytest.raises(SystemExit):
        experiment.main(argv.split())
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_toy_figures_of_members_that_know_the_truth():
    offsets = np.array([-1, 1])[:, None] * 0.5 * (np.abs(toy._X) > np.pi)
    variance = np.broadcast_to((1.1 * toy.toy_noise(toy._X)) ** 2, offsets.shape)
    figures = toy._figures(toy.metrics.Gaussian(*np.atleast_3d(np.sin(toy._X) + offsets, variance)))
    found = [figures[n] for n in ("noise_error", "epistemic_std_inside", "epistemic_std_outside")]
    assert found == pytest.approx([0.1, 0, 0.5], abs=1e-5)
    assert figures["nll_outside"] == pytest.approx(np.log(2 * np.pi * 0.25) / 2, abs=0.1)


def test_trunks_are_correlated_with_their_ensembles():
    ends = zip((1, 2, 3, 4), (1, 3, 2, 4), strict=True)
    trunks = [{"curve": [{"error": a, "nll": a}, {"error": b, "nll": -a}]} for a, b in ends]
    _, error, nll = sub_ensembles.sub_ensembles_report._trunks_table(trunks)
    # Fisher's interval for four points is tanh(atanh(0.8) ± 1.96).
    assert (error[3], nll[3][:5]) == ("0.80 (-0.70 to 1.00)", "-1.00")


def test_running_means():
    logits = np.random.default_rng(0).normal(size=(4, 3, 2))
    expected = [softmax(logits[:count], axis=-1).mean(axis=0) for count in range(1, 5)]
    np.testing.assert_allclose(np.exp(study._running_means(logits)), expected)


def test_several_seeds_give_a_mean_and_standard_deviation():
    assert report.cell("nll", [{"nll": x} for x in (0.1, 0.2, 0.3)]) == "0.2000 ± 0.1000"

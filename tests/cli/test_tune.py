import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY, command, contents
from uqjax.data.dataset import load_dataset
from uqjax.inference.tune import bracket

RATES = ("--rates", "0.05", "0.9")
VALIDATION = load_dataset(tiny.blobs()).hold_out(0.1).validation


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("tune"), tiny.blobs()
    data["y_test"] = np.roll(data["y_test"], 1)  # A search that looked would prefer the high rate.
    flags = {"method": "mc_dropout", "model": "mlp", "epochs": 20, "workdir": folder / "search"}
    flags["dataset"] = tiny.saved(folder / "data.npz", data)
    return flags, command("tune", "--json", *RATES, **flags).json


def test_drop_rate_is_chosen_on_validation_data(search):
    flags, results = search
    assert results["drop_rate"] == 0.05
    for trial in results["trials"]:
        ensemble = uqjax.load(flags["workdir"] / f"drop_rate-{trial['drop_rate']}")
        assert ensemble.noise.rate == trial["drop_rate"]
        assert trial["nll"] == pytest.approx(uqjax.evaluate(ensemble, VALIDATION, key=KEY)["nll"])


def test_a_search_reuses_its_runs(search):
    flags, results = search
    again = command("tune", "--json", *RATES, criterion="error", **flags)
    assert again.stderr.count("finished already") == 2
    assert again.json["trials"] == results["trials"]
    assert again.json["criterion"] == "error"


def test_sampling_rate_of_a_finished_run(search):
    workdir = search[0]["workdir"] / "drop_rate-0.05"
    before = contents(workdir)
    results = command("tune", "--json", *RATES, workdir=workdir).json
    assert results["sampling_rate"] == 0.05
    expected = uqjax.evaluate(uqjax.load(workdir), VALIDATION, key=KEY, sampling_rate=0.9)
    assert results["trials"][1]["nll"] == pytest.approx(expected["nll"])
    assert "best by NLL" in command("tune", *RATES, workdir=workdir).stdout
    assert "leave out epochs" in command("tune", workdir=workdir, epochs=1).message
    assert contents(workdir) == before


def test_earlier_trials_stay_and_other_settings_are_refused(search):
    flags, results = search
    assert command("tune", "--json", rates=0.9, **flags).json == results
    assert "seed is 0 there" in command("tune", rates=0.3, seed=1, **flags).message
    assert not (flags["workdir"] / "drop_rate-0.3").exists()


def test_warns_if_init_trained_on_the_validation_rows(search, tmp_path):
    flags = {"init": search[0]["workdir"] / "drop_rate-0.05", "validation_fraction": 0.2}
    outcome = command("tune", method="mcdo", rates=0.05, epochs=0, workdir=tmp_path, **flags)
    assert "16 of the 32 validation rows" in outcome.stderr


@pytest.mark.parametrize(
    ("optimum", "expected"),
    [
        (0.013, [0.00625, 0.0125, 0.025, 0.05, 0.1]),
        (0.65, [0.05, 0.1, 0.2, 0.4, 0.7, 0.85]),
        (1e-9, [0.00156, 0.00313, 0.00625, 0.0125, 0.025, 0.05, 0.1]),
    ],
)
def test_a_search_goes_on_until_the_best_is_inside_or_the_range_ends(optimum, expected):
    tried = []
    bracket(lambda rate: (tried.append(rate) or abs(np.log(rate / optimum)),), [0.05, 0.1])
    assert sorted(tried) == expected


def test_without_rates_the_best_by_scaled_nll_is_bracketed_or_flagged(search):
    workdir = search[0]["workdir"] / "drop_rate-0.9"
    outcome = command("tune", "--json", workdir=workdir, num_samples=8)
    results, rates = outcome.json, [trial["sampling_rate"] for trial in outcome.json["trials"]]
    best = min(results["trials"], key=lambda trial: trial["scaled_nll"])
    assert results["sampling_rate"] == best["sampling_rate"]
    assert results["bracketed"] == (rates[0] < best["sampling_rate"] < rates[-1])
    assert results["bracketed"] != ("at the edge" in outcome.stderr)
    options = {"sampling_rate": best["sampling_rate"], "num_samples": 8, "validation": VALIDATION}
    scaled = uqjax.evaluate(uqjax.load(workdir), VALIDATION, key=KEY, **options)["baseline"]
    assert best["scaled_nll"] == pytest.approx(scaled["method"]["nll"], abs=1e-5)
    assert best["temperature"] == pytest.approx(scaled["method"]["temperature"])

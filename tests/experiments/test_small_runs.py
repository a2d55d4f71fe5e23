import json

import numpy as np
import pytest

import uqjax
from evaluate.experiments import head_lengths, short_runs, small_runs
from tests import tiny
from uqjax.training.run_data import dataset_of

pytestmark = pytest.mark.slow


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """Gives a function that runs an experiment on one tiny case, and returns its NLLs."""
    data = tiny.saved(tmp_path / "data.npz", tiny.images(count=200, side=4))
    rows = {"train_split": "[:64]", "validation_split": "train[-50:]", "test_split": "[:20]"}
    monkeypatch.setattr(small_runs, "ROWS", rows)

    def reported(experiment):
        case = ["--case", "resnet8", str(data), "4", "1"]
        experiment.main([*case, "--seeds=1", f"--workdir={tmp_path}"])
        results = json.loads((tmp_path / "results.json").read_text())
        (found,) = results["calibrated_validation_nll"].values()
        return found

    return reported


def validation_nll(model):
    inputs, targets = dataset_of(model.spec).validation
    return float(-np.log(model.apply(inputs).probs[np.arange(50), targets]).mean())


def test_short_runs_reports_the_nll_of_the_validation_predictions(reported, tmp_path, monkeypatch):
    monkeypatch.setattr(short_runs, "RATES", (0.1,))
    by_rate = reported(short_runs)
    plain = uqjax.load(tmp_path / "resnet8-data-4-1/rate0-seed0")
    assert by_rate["0"] == pytest.approx([validation_nll(plain)], abs=1e-4)
    assert by_rate["0.1"] != by_rate["0"]


def test_head_lengths_reports_heads_of_each_length(reported, tmp_path, monkeypatch):
    monkeypatch.setattr(head_lengths, "LENGTHS", (2,))
    by_length = reported(head_lengths)
    assert list(by_length) == ["0", "2", "1"]
    model = uqjax.load(tmp_path / "resnet8-data-4-1/heads2-seed0")
    assert by_length["2"] == pytest.approx([validation_nll(model)], abs=1e-4)
    assert [row["epoch"] for row in model.history if row["member"] == 1] == [1, 2]

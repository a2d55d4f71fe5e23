import json

import numpy as np
import pytest

import uqjax
from evaluate.experiments import short_runs
from tests import tiny
from uqjax.training.run_data import dataset_of


@pytest.mark.slow
def test_the_plain_nll_is_that_of_the_predictions_for_the_validation_rows(tmp_path, monkeypatch):
    data = tiny.saved(tmp_path / "data.npz", tiny.images(count=200, side=4))
    rows = {"train_split": "[:64]", "validation_split": "train[-50:]", "test_split": "[:20]"}
    monkeypatch.setattr(short_runs, "ROWS", rows)
    monkeypatch.setattr(short_runs, "RATES", (0.1,))
    case = ["--case", "resnet8", str(data), "4", "1"]
    short_runs.main([*case, "--seeds=1", f"--workdir={tmp_path}"])
    results = json.loads((tmp_path / "results.json").read_text())
    (by_rate,) = results["calibrated_validation_nll"].values()
    plain = uqjax.load(tmp_path / "resnet8-data-4-1/rate0-seed0")
    validation = dataset_of(plain.spec).validation
    probs = plain.apply(validation.inputs).probs
    expected = -np.log(probs[np.arange(50), validation.targets]).mean()
    assert by_rate["0"] == pytest.approx([float(expected)], abs=1e-4)
    assert by_rate["0.1"] != by_rate["0"]

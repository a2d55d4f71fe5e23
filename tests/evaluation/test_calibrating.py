"""A temperature for each sample, and calibration by cross-validation."""

import json

import numpy as np
import pytest
from scipy import special

import uqjax
from tests import tiny
from tests.tiny import KEY, command
from uqjax import InputError
from uqjax.core.rows import row_hashes
from uqjax.data.dataset import load_dataset
from uqjax.evaluation.text import results_as_text
from uqjax.runs.fit import prepare_again
from uqjax.runs.unseen_rows import cross_validated
from uqjax.training import loop


def calibrated(samples, sample_temperature, temperature):
    mean = special.softmax(np.float64(samples) / sample_temperature, axis=-1).mean(axis=0)
    return special.softmax(np.log(mean) / temperature, axis=-1)


def nll(probs, labels):
    return -np.log(probs[np.arange(len(labels)), labels]).mean()


def test_both_temperatures_are_the_best_on_validation_rows():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, 1200)
    logits = np.float32(5 * (np.eye(4)[labels] + random.normal(size=(6, 1200, 4))))
    data = {"logits": logits[:, 600:], "labels": labels[600:]}
    data |= {"val_logits": logits[:, :600], "val_labels": labels[:600]}

    def best(first):
        log_probs = first * np.log(calibrated(logits[:, :600], first, 1))
        return first, tiny.best_temperature(log_probs, labels[:600]) / first

    pairs = map(best, (1, 2, 4, 8, 16))
    pair = min(pairs, key=lambda each: nll(calibrated(logits[:, :600], *each), labels[:600]))
    entry = uqjax.score(data, calibrate=True)["decisions"]["scaling"]
    expected = dict(zip(("sample_temperature", "temperature"), pair, strict=True))
    assert entry["fitted"] == pytest.approx(expected, rel=1e-3)
    on_test = nll(calibrated(logits[:, 600:], *expected.values()), labels[600:])
    assert entry["test"]["nll"] == pytest.approx(on_test, rel=1e-3)
    assert (
        on_test < 0.9 * uqjax.score(data, calibrate=True, scale_samples=False)["calibrated"]["nll"]
    )


def test_predict_applies_both_temperatures():
    data = tiny.blobs()
    model = tiny.random_ensemble(uqjax.methods.DeepEnsemble(), "mlp", data)
    decisions = {"scaling": {"fitted": {"sample_temperature": 4.0, "temperature": 0.1}}}
    columns = uqjax.predict(model, data["x_test"], key=KEY, decisions=decisions)
    expected = calibrated(uqjax.sample(model, data["x_test"], key=KEY), 4, 0.1).max(axis=1)
    np.testing.assert_allclose(columns["confidence"], expected, atol=1e-5)


def test_probabilities_get_the_temperatures_of_their_logits():
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 300)
    logits = np.float32(4 * (np.eye(3)[labels] + random.normal(size=(4, 300, 3))))
    found = [
        uqjax.score(
            {kind: x, f"val_{kind}": x, "labels": labels, "val_labels": labels}, calibrate=True
        )
        for kind, x in (("logits", logits), ("probs", special.softmax(logits, axis=-1)))
    ]
    first, second = (each["decisions"]["scaling"]["fitted"] for each in found)
    assert first["sample_temperature"] > 1
    assert second == pytest.approx(first, rel=1e-3)
    with pytest.raises(InputError, match="needs calibrate"):
        uqjax.score({"logits": logits, "labels": labels}, scale_samples=True, calibrate=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    flags = {"method": "deterministic", "model": "mlp", "epochs": 3, "validation_fraction": 0}
    dataset = tiny.saved(folder / "lines.npz", tiny.lines())
    assert command("train", workdir=folder / "run", dataset=dataset, folds=3, **flags).status == 0
    return folder / "run"


def test_each_row_is_predicted_by_a_model_that_never_saw_it(run, monkeypatch):
    trained, train = [], loop.train_to_end
    monkeypatch.setattr(loop, "train_to_end", lambda job: trained.append(job) or train(job))
    each = cross_validated(prepare_again(uqjax.load(run).spec), 3).folds
    for job, fold in zip(trained, each, strict=True):
        assert len(job.data.train.inputs) == 106
        assert not set(row_hashes(job.data.train.inputs)) & set(row_hashes(fold.unseen.inputs))
    held = np.concatenate([fold.unseen.inputs for fold in each])
    assert sorted(row_hashes(held)) == sorted(row_hashes(load_dataset(tiny.lines()).train.inputs))

    samples = (uqjax.sample(fold.model, fold.unseen.inputs, key=KEY) for fold in each)
    squares = [
        (f.unseen.targets - m[0]) ** 2 / v[0] for f, (m, v) in zip(each, samples, strict=True)
    ]
    results = command("evaluate", "--json", "--calibrate", workdir=run).json
    stored = json.loads((run / "decisions.json").read_text())["scaling"]
    assert (results["folds"], stored["num_examples"]) == (3, 160)
    assert "fitted on 160 training examples by cross-validation" in results_as_text(results)
    expected = np.concatenate(squares).mean(axis=0)
    np.testing.assert_allclose(stored["fitted"]["variance_scale"], expected, rtol=1e-4)


def test_folds_that_cannot_work_are_refused(run, tmp_path):
    assert "there is none" in command("evaluate", "--calibrate", workdir=run, folds=0).message
    assert (
        "too few for 90 folds" in command("evaluate", "--calibrate", workdir=run, folds=90).message
    )
    assert command("train", method="det", init=run, epochs=0, workdir=tmp_path).status == 0
    assert "init may have" in command("evaluate", "--calibrate", workdir=tmp_path, folds=2).message
    assert "init may have" in command("train", method="det", init=run, folds=2).message
    assert "such as --calibrate" in command("evaluate", workdir=run, folds=2).message


def test_a_run_from_an_unsaved_ensemble_calibrates_on_its_validation_split(tmp_path):
    data, run = tiny.blobs(), tmp_path / "run"
    init = uqjax.fit("deterministic", "mlp", data, key=KEY, epochs=1, calibrate=False)
    options = {"init": init, "new_output": True, "epochs": 1, "folds": 2, "workdir": run}
    model = uqjax.fit(
        "deterministic", None, tiny.saved(tmp_path / "a.npz", data), key=KEY, **options
    )
    assert model.spec.training.folds == 2
    assert "folds" not in command("evaluate", "--json", "--calibrate", workdir=run).json
    assert "no run stores" in command("evaluate", "--calibrate", workdir=run, folds=2).message

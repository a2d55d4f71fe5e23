"""Training ends with a calibrated model, or says why it does not."""

import json
import warnings

import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.inference import noisy
from tests.inference.noisy import QUICK, fitted
from tests.tiny import KEY, command
from uqjax.core.rows import row_hashes
from uqjax.runs import unseen_rows
from uqjax.runs.fit import prepare
from uqjax.tasks import Classification
from uqjax.tasks.decisions import Goals

DATA = noisy.arrays()


def test_fit_gives_both_temperatures_that_are_best_on_the_validation_rows():
    model = uqjax.fit("mc_dropout", "mlp", DATA, key=KEY, sampling_rate=0.5, **QUICK)
    samples, labels = uqjax.sample(model, DATA["x_val"], key=KEY), DATA["y_val"]

    def best(first):
        def nll(second):
            return -np.log(noisy.scaled(samples, first, second)[np.arange(240), labels]).mean()

        second = tiny.best_temperature(first * np.log(noisy.scaled(samples, first, 1)), labels)
        return nll(second / first), {"sample_temperature": first, "temperature": second / first}

    _, expected = min(map(best, (1, 2, 4, 8, 16)), key=lambda each: each[0])
    assert fitted(model)["scaling"] == pytest.approx(expected, rel=1e-3)
    on_test = noisy.scaled(uqjax.sample(model, DATA["x_test"], key=KEY), *expected.values())
    columns = uqjax.predict(model, DATA["x_test"])
    np.testing.assert_allclose(noisy.probabilities(columns), on_test, atol=1e-3)


def test_fit_gives_the_variance_scale_of_each_target():
    data = noisy.arrays(regression=True)
    model = uqjax.fit("deep_ensemble", "mlp", data, key=KEY, num_members=2, **QUICK)
    means, variances = np.float64(uqjax.sample(model, data["x_val"], key=KEY))
    squares = (data["y_val"] - means.mean(0)) ** 2 / (variances.mean(0) + means.var(0))
    np.testing.assert_allclose(fitted(model)["scaling"]["variance_scale"], squares.mean(0), 1e-4)
    found = model.apply(data["x_val"])
    np.testing.assert_allclose((((data["y_val"] - found.mean) / found.std) ** 2).mean(0), 1, 1e-4)


def test_train_stores_what_it_reports_and_leads_with_it(tmp_path):
    run, dataset = tmp_path / "run", tiny.saved(tmp_path / "data.npz", DATA)
    flags = {"method": "mc_dropout", "model": "mlp", "epochs": 4, "num_samples": 8}
    flags |= {"sampling_rate": 0.1}
    text = command("train", workdir=run, dataset=dataset, **flags).stdout
    results = json.loads((run / "results.json").read_text())
    probs = noisy.probabilities(uqjax.predict(uqjax.load(run), DATA["x_test"]))
    nll = -np.log(probs[np.arange(200), DATA["y_test"]]).mean()
    assert results["calibrated"]["nll"] == pytest.approx(nll, rel=1e-5)
    assert results["nll"] > 1.01 * nll
    assert f"{nll:.4f}" in text
    full = command("evaluate", "--all_figures", workdir=run, num_samples=8).stdout
    for report in (full, command("compare", str(run)).stdout):
        assert report.index(f"{nll:.4f}") < report.index(f"{results['nll']:.4f}")
    assert command("evaluate", workdir=run).stdout == text

    raw = command(
        "train", "--json", workdir=tmp_path / "raw", dataset=dataset, calibrate=False, **flags
    )
    assert raw.json["calibrated"]["nll"] == pytest.approx(results["nll"], rel=1e-5)
    assert not (tmp_path / "raw/decisions.json").exists()
    assert "not calibrated" not in raw.stderr


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        (tiny.blobs(), {}, "takes 30 unseen validation rows, and there are 16"),
        (tiny.blobs(), {"validation_fraction": 0}, "there are 0"),
        (tiny.blobs(), {"folds": 100}, "too few for 100 folds"),
    ],
)
def test_one_line_says_why_a_model_is_not_calibrated(data, options, reason):
    data = data | {"x_train": data["x_train"] + 9 * np.eye(4)[data["y_train"]]}
    with pytest.warns(UserWarning, match=f"^The model is not calibrated.*{reason}") as caught:
        model = uqjax.fit("deterministic", "mlp", data, key=KEY, **QUICK | options)
    assert [str(each.message).count("\n") for each in caught] == [0]
    assert fitted(model) == {}


def test_a_run_on_learned_rows_is_told_to_hold_them_out_of_its_init():
    data, options = tiny.blobs(), {"key": KEY, "feature_scores": False}

    def laplace_after(fraction):
        first = {"validation_fraction": fraction, "folds": 0, "calibrate": False, "epochs": 1}
        init = uqjax.fit("deterministic", "mlp", data, **options | first)
        return uqjax.fit("laplace", None, data, init=init, **options)

    with pytest.warns(UserWarning, match="Train init with folds 0 and a greater"):
        laplace_after(0.1)
    assert fitted(laplace_after(0.3))


def test_a_fit_on_few_mistakes_hardly_harms_a_calibrated_model():
    random, task = np.random.default_rng(0), Classification(("a", "b"))
    logits = np.c_[np.zeros(20_000), random.normal(0, 40, 20_000)].astype(np.float32)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)

    def nll(temperature):
        return np.logaddexp(0, (1 - 2 * labels) * logits[:, 1] / temperature).mean()

    assert 0.01 < (logits.argmax(axis=1) != labels).mean() < 0.02
    parts = zip(np.split(logits, 200), np.split(labels, 200), strict=True)
    fits = [task.fit_scaling(x[None], y, Goals())["temperature"] for x, y in parts]
    assert np.mean(list(map(nll, fits))) < 1.05 * nll(1)


def test_few_validation_rows_calibrate_by_folds():
    data = {name: x for name, x in DATA.items() if "val" not in name}
    model = uqjax.fit("deterministic", "mlp", data, key=KEY, folds=2, **QUICK)
    assert tuple(model.calibration.decisions.scaling.source) == (360, 2, False)
    more = uqjax.calibrate(model, coverage=0.9, progress=False)
    assert tuple(more.calibration.decisions.conformal.source) == (360, 2, False)
    again = uqjax.calibrate(model, progress=False)
    assert fitted(again) == fitted(model)


def test_nothing_is_fitted_on_rows_that_init_has_learned():
    data = {name: x for name, x in DATA.items() if "val" not in name}
    options = QUICK | {"key": KEY, "calibrate": False}
    init = uqjax.fit("deterministic", "mlp", data, validation_fraction=0, **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = uqjax.fit(
            "deterministic", None, data, key=KEY, init=init, validation_fraction=0.4, **QUICK
        )
    assert fitted(model) == {}
    assert "not calibrated. That takes 30 unseen" in str(caught[-1].message)

    # A new output layer on the same rows has its validation split, and no folds.
    init = uqjax.fit("deterministic", "mlp", data, validation_fraction=0.4, **options)
    given = {"init": init, "new_output": True, "validation_fraction": 0.4, "folds": 2}
    model = uqjax.fit("deterministic", None, data, key=KEY, **given, **QUICK)
    assert tuple(model.calibration.decisions.scaling.source) == (160, 0, False)
    job = prepare({"method": "deterministic", "dataset": data} | given)
    (fold,) = unseen_rows.held_out(model, job.data).folds
    assert not np.isin(row_hashes(fold.unseen.inputs), init.spec.provenance.rows["training"]).any()


def test_learned_rows_stay_out_along_a_chain_of_runs_and_after_a_move(tmp_path):
    data = tiny.saved(tmp_path / "d.npz", {n: x for n, x in DATA.items() if "val" not in n})
    (runs := tmp_path / "runs").mkdir()
    options = {"key": KEY, "progress": False, "folds": 0}
    uqjax.fit("deterministic", "mlp", data, workdir=runs / "a", epochs=1, **options)
    options |= {"epochs": 0, "validation_fraction": 0.5}
    for name, init in ("b", "a"), ("c", "b"):
        model = uqjax.fit("det", None, None, init=runs / init, workdir=runs / name, **options)
        assert model.calibration.decisions.scaling.source.num_examples == 40
    moved = uqjax.calibrate(uqjax.load(runs.rename(tmp_path / "moved") / "c"), coverage=0.9)
    assert moved.calibration.decisions.conformal.source.num_examples == 40


def test_a_refit_uses_the_rows_as_the_first_fit_did():
    model = uqjax.fit("mc_dropout", "mlp", DATA, key=KEY, num_samples=4, **QUICK)
    for calibrate, count in (None, 240), (True, 120):
        first = uqjax.calibrate(model, coverage=0.9, calibrate=calibrate)
        again = uqjax.calibrate(first, num_samples=8).calibration.decisions
        assert [each.source.num_examples for each in again[:2]] == [count, count]


def test_a_resumed_run_keeps_the_sampling_that_it_was_asked_for(tmp_path, monkeypatch):
    options = QUICK | {"key": KEY, "workdir": tmp_path}
    with monkeypatch.context() as patch:
        tiny.interrupt_after(patch, 1)
        with pytest.raises(KeyboardInterrupt):
            uqjax.fit("mc_dropout", "mlp", DATA, num_samples=4, sampling_rate=0.1, **options)
    assert uqjax.fit(None, None, DATA, **options).calibration.scheme.num_samples == 4
    with pytest.raises(uqjax.InputError, match="has finished, with other num_samples"):
        uqjax.fit(None, None, DATA, num_samples=8, **options)


def test_seeds_and_tune_from_python_are_those_of_the_commands(tmp_path):
    dataset = tiny.saved(tmp_path / "data.npz", DATA)
    options = {"epochs": 4, "num_samples": 8}
    models = uqjax.fit(
        "mc_dropout", "mlp", dataset, key=KEY, seeds=2, workdir=tmp_path / "a", **options
    )
    flags = options | {"method": "mc_dropout", "model": "mlp", "dataset": dataset, "seeds": 2}
    summary = command("train", "--json", workdir=tmp_path / "b", **flags).json
    nlls = [uqjax.evaluate(model)["calibrated"]["nll"] for model in models]
    assert nlls[0] != nlls[1]
    assert summary["calibrated"]["mean"]["nll"] == pytest.approx(np.mean(nlls), rel=1e-6)
    assert fitted(uqjax.load(tmp_path / "a/seed-1")) == fitted(models[1])

    with warnings.catch_warnings(action="ignore"):  # The best of two is at an edge.
        found = uqjax.tune(models[0], rates=[0.05, 0.3])
        trained = uqjax.tune("mc_dropout", "mlp", DATA, rates=[0.1, 0.3], **options)
    expected = command("tune", "--json", "--rates", "0.05", "0.3", workdir=tmp_path / "a/seed-0")
    assert found == expected.json
    rate = models[0].spec.method.drop_rate
    own = next(trial for trial in trained["trials"] if trial["drop_rate"] == rate)
    assert own["temperature"] == pytest.approx(fitted(models[0])["scaling"]["temperature"])


def test_the_method_and_the_network_may_be_left_to_fit():
    model = uqjax.fit(None, None, DATA, key=KEY, **QUICK)
    assert uqjax.evaluate(model)["calibrated"]["error"] < 0.45

"""A decision is never dropped or misapplied."""

import pickle
import shutil

import chex
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.inference import noisy
from tests.inference.noisy import QUICK, fitted, probabilities
from tests.tiny import KEY, command
from uqjax import InputError
from uqjax.evaluation.decisions import Rows, fit_decisions
from uqjax.tasks import Classification
from uqjax.tasks.decisions import Goals

DATA = noisy.arrays()
X, ALL = DATA["x_test"], {"coverage": 0.8, "per_class": False, "target_risk": 0.2}
SETTINGS = QUICK | {"unfamiliar_rate": 0, "key": KEY, "drop_rate": 0.5, "num_samples": 8}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    dataset = tiny.saved(folder / "data.npz", DATA)
    uqjax.fit("mc_dropout", "mlp", dataset, workdir=folder / "run", **SETTINGS)
    return folder / "run"


@pytest.fixture
def run(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "run")


@pytest.fixture(scope="module")
def model(stored):
    return uqjax.calibrate(uqjax.load(stored), **ALL)


def by_hand(model, decisions, **sampling):
    """The probabilities, the sizes of the sets and the abstentions, from raw samples."""
    probs = noisy.scaled(uqjax.sample(model, X, **sampling), **decisions["scaling"])
    sizes = (-np.log(probs) <= decisions["conformal"]["threshold"]).sum(axis=1).clip(1)
    return probs, sizes, probs.max(axis=1) < decisions["abstention"]["threshold"]


def assert_predicts(columns, expected):
    found = probabilities(columns), columns["set_size"], columns["abstain"]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_one_more_decision_keeps_the_others(run):
    steps = [fitted(uqjax.load(run))]
    for flags in ({"coverage": 0.8}, {"target_risk": 0.1}, {"coverage": 0.95}):
        assert command("evaluate", workdir=run, **flags).status == 0
        steps.append(fitted(uqjax.load(run)))
    assert [len(step) for step in steps] == [1, 2, 3, 3]
    assert all(step["scaling"] == steps[0]["scaling"] for step in steps)
    assert steps[2]["conformal"] == steps[1]["conformal"] != steps[3]["conformal"]
    assert steps[3]["abstention"] == steps[2]["abstention"]
    before = tiny.contents(run)
    assert (
        "abstention" in command("evaluate", "--json", workdir=run, num_samples=4).json["decisions"]
    )
    assert tiny.contents(run) == before


def test_decisions_hold_under_another_key(model):
    key = jax.random.key(9)
    assert_predicts(
        uqjax.predict(model, X, key=key), by_hand(model, fitted(model), key=key, num_samples=8)
    )


@pytest.mark.parametrize("change", [{"num_samples": 2}, {"sampling_rate": 0.1}])
def test_decisions_are_fitted_again_for_another_sampling(model, change):
    sampling = {"key": KEY, "num_samples": 8} | change
    saved = {"logits": uqjax.sample(model, X, **sampling), "labels": DATA["y_test"]}
    saved |= {
        "val_logits": uqjax.sample(model, DATA["x_val"], **sampling),
        "val_labels": DATA["y_val"],
    }
    entries = uqjax.score(saved, calibrate=True, target_risk=0.2)["decisions"]
    expected = {name: entry["fitted"] for name, entry in entries.items()}
    probs = noisy.scaled(saved["val_logits"], **expected["scaling"])
    scores = np.sort(-np.log(probs[np.arange(240), DATA["y_val"]]))
    expected["conformal"] = {"threshold": scores[192]}  # 80% of 241 rows, rounded up, is 193.
    assert abs(scores[192] - fitted(model)["conformal"]["threshold"]) > 1e-3
    assert_predicts(uqjax.predict(model, X, **change), by_hand(model, expected, **sampling))


def test_decisions_survive_jit_pickle_and_a_move(model, run):
    expected = by_hand(model, fitted(model), key=KEY, num_samples=8)
    uqjax.save(model, run)
    loaded = uqjax.load(run)
    moved = run.rename(run.with_name("moved"))
    uqjax.save(loaded, run.with_name("copy"))
    others = uqjax.load(moved), uqjax.load(run.with_name("copy")), pickle.loads(pickle.dumps(model))
    for each in (loaded, jax.jit(lambda model: model)(model), *others):
        assert_predicts(uqjax.predict(each, X), expected)
    inside = jax.jit(lambda model, x: model.apply(x).probs)(model, X)
    np.testing.assert_allclose(inside, expected[0], atol=1e-5)


def test_without_its_rows_another_sampling_is_refused_with_the_way_out(tmp_path):
    uqjax.fit("mc_dropout", "mlp", DATA, workdir=tmp_path, **SETTINGS)
    model, test = uqjax.load(tmp_path), (X, DATA["y_test"])
    with pytest.raises(InputError, match=r"num_samples=8, not 4.*arrays.*calibrate to false"):
        uqjax.predict(model, X, num_samples=4)
    with pytest.raises(InputError, match="num_samples=8, not 4"):
        uqjax.export(model, tmp_path / "model.stablehlo", num_samples=4)
    raw = noisy.scaled(uqjax.sample(model, X, key=KEY, num_samples=4), 1, 1)
    found = uqjax.predict(model, X, num_samples=4, calibrate=False)
    np.testing.assert_allclose(probabilities(found), raw, atol=1e-5)
    with pytest.warns(UserWarning, match="only raw figures"):
        assert not uqjax.evaluate(model, test, num_samples=4).keys() & {"calibrated", "decisions"}


def test_decisions_on_given_rows_are_fitted_again_on_those_alone(model, tmp_path):
    given = uqjax.calibrate(
        model, rows := (X[:120], DATA["y_test"][:120]), scale_samples=False, calibrate=True
    )
    directly = uqjax.calibrate(given, rows, num_samples=4, scale_samples=False)
    chex.assert_trees_all_equal(
        probabilities(uqjax.predict(given, X, num_samples=4)),
        probabilities(uqjax.predict(directly, X)),
    )
    uqjax.save(given, tmp_path)
    with pytest.raises(InputError, match="given in Python"):
        uqjax.predict(uqjax.load(tmp_path), X, num_samples=4)


def test_given_decisions_bring_their_sampling_and_refuse_another(stored):
    model = uqjax.load(stored)
    entries = uqjax.evaluate(model, sampling_rate=0.2, **ALL)["decisions"]
    values = {name: entry["fitted"] for name, entry in entries.items()}
    expected = by_hand(model, values, key=KEY, num_samples=8, sampling_rate=0.2)
    assert_predicts(uqjax.predict(model, X, decisions=entries), expected)
    with pytest.raises(InputError, match=r"sampling_rate=0.2, not 0.5.*uqjax.calibrate"):
        uqjax.predict(model, X, decisions=entries, sampling_rate=0.5)
    with pytest.raises(InputError, match="no decisions for this model"):
        uqjax.predict(model, X, decisions={"scaling": {"fitted": {"variance_scale": 2}}})


def test_a_table_with_text_is_calibrated_and_sampled_from_python():
    frame, fresh = noisy.table(), noisy.table(400, seed=1)
    model = uqjax.fit("mc_dropout", "mlp", frame, target="kind", **SETTINGS)
    assert model.calibration.decisions.scaling.source.num_examples == 120
    own = uqjax.evaluate(model, frame, calibrate=True)
    assert (own["num_examples"], own["overlap"]["test_in_training"]) == (300, 0)
    assert own["decisions"]["scaling"]["fitted"] == fitted(model)["scaling"]

    pair = fresh.drop(columns="kind"), fresh["kind"]
    for validation in (fresh, pair, {"train": frame, "validation": fresh}):
        results = uqjax.evaluate(model, frame, validation=validation, coverage=0.9)
        assert results["decisions"]["conformal"]["num_examples"] == 400
    sets = np.asarray(uqjax.calibrate(model, fresh, coverage=0.9, per_class=False).apply(fresh).set)
    assert sets[np.arange(400), np.searchsorted(noisy.CLASSES, fresh["kind"])].sum() in (360, 361)
    with pytest.raises(InputError, match="none is for validation"):
        uqjax.calibrate(model, {"train": frame, "test": fresh})

    how = {"num_samples": 8, "sampling_rate": model.calibration.scheme.rate}  # Validation chose it.
    samples = uqjax.sample(model, fresh[["home", "b", "a"]], key=KEY, **how)
    expected = noisy.scaled(samples, **fitted(model)["scaling"])
    columns = uqjax.predict(model, fresh)
    assert list(columns)[-3:] == ["p_cat", "p_dog", "p_owl"]
    np.testing.assert_allclose(probabilities(columns), expected, atol=1e-5)
    assert b"barn" in pickle.dumps(model)
    assert frame["a"].to_numpy()[:2].tobytes() not in pickle.dumps(model)


def test_models_of_other_seeds_share_a_structure_and_have_gradients(model, stored):
    other = uqjax.calibrate(uqjax.load(stored), key=jax.random.key(2**32 - 1), **ALL)
    assert jax.tree.structure(other) == jax.tree.structure(model)
    chex.assert_trees_all_close(other.apply(X), other.apply(X, key=jax.random.key(2**32 - 1)))
    slopes = jax.grad(lambda model: model.apply(X).log_probs[:, 0].sum())(model)
    chex.assert_tree_all_finite(slopes)
    assert slopes.calibration.decisions.scaling["temperature"] != 0


def test_coverage_holds_on_the_rows_that_fitted_the_temperature():
    """One more decision uses all rows. With 100 of them, that must cost no measurable coverage."""
    random, task, covered = np.random.default_rng(0), Classification(tuple("abcde")), []

    def draw(count):
        logits = 2 * random.normal(size=(count, 5))
        labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
        return np.float32(3 * logits + random.normal(size=(4, count, 5))), labels

    for _ in range(200):
        rows, (samples, labels) = draw(100), draw(500)
        scaled = fit_decisions(task, Rows(*rows), Goals(calibrate=True))
        both = fit_decisions(task, Rows(*rows), Goals(coverage=0.9, per_class=False), kept=scaled)
        covered.append(task.predict_in_blocks(samples, both).set[np.arange(500), labels].mean())
    assert np.mean(covered) > 0.9 - 2 * np.std(covered) / np.sqrt(200)
    assert np.mean(covered) < 0.915


def test_a_column_for_each_of_many_classes_only_on_request():
    labels = np.arange(404) % 101
    data = tiny.with_test_split(np.random.default_rng(0).normal(size=(404, 2)), labels, 4)
    model = tiny.random_ensemble(uqjax.methods.Deterministic(), "mlp", data)
    assert "p_0" not in uqjax.predict(model, data["x_test"])
    found = probabilities(uqjax.predict(model, data["x_test"], probabilities=True))
    np.testing.assert_allclose(found, model.apply(data["x_test"]).probs, atol=1e-6)

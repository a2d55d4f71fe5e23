"""`predict`, `evaluate`, `apply` and both exports agree, with all decisions on."""

import collections

import jax
import numpy as np
import pytest
from scipy import spatial, special, stats

import uqjax
from tests.export import exported
from tests.inference import noisy
from tests.tiny import KEY
from uqjax import metrics
from uqjax.methods.registry import all_methods
from uqjax.tasks import Classification
from uqjax.tasks.decisions import Decisions

OPTIONS = collections.defaultdict(dict) | {
    "deep_ensemble": {"num_members": 2},
    "sub_ensemble": {"num_members": 2},
    "batch_ensemble": {"ensemble_size": 2},
    "swag": {"num_iterates": 3, "num_draws": 4},
    "sngp": {"random_features": 32},
}
SCORES = dict(zip(all_methods(), ["aps", "raps", "lac"] * 9, strict=False))
each_method = pytest.mark.parametrize(
    "method",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "mcsd")) for name in all_methods()],
)


def every_way(model, x, folder):
    """The outputs of `jit(apply)` and of both files, by name."""
    found = jax.jit(lambda model, x: model.apply(x))(model, x)
    yield {"probabilities": getattr(found, "probs", None)} | found._asdict()
    for name in ("model.onnx", "model.stablehlo"):
        uqjax.export(model, folder / name)
        yield exported.run(folder / name, x)


def trained(method, data, **decisions):
    model = uqjax.fit(method, "tabular", data, key=KEY, **noisy.QUICK | OPTIONS[method])
    return uqjax.calibrate(model, **decisions, progress=False)


def sets_by_hand(probs, score, threshold):
    threshold, is_top = np.array(threshold), probs == probs.max(axis=1, keepdims=True)
    if score == "lac":
        return is_top | (probs >= np.exp(-threshold))
    is_likelier = probs[:, None, :] > probs[:, :, None]
    before = (probs[:, None, :] * is_likelier).sum(axis=2)  # With three classes, raps adds nothing.
    return before <= (threshold if score == "raps" else -np.expm1(-threshold))


def unfamiliar_by_hand(model, x):
    known = model.calibration.known.prototypes
    nearest = spatial.distance.cdist((x - known.mean) / known.std, known.centres).min(axis=1)
    flags = nearest > noisy.fitted(model)["unfamiliar"]["threshold"]
    assert 0 < flags.mean() < 0.15
    return flags


@each_method
def test_classes(method, tmp_path):
    data = noisy.arrays()
    model = trained(method, data, coverage=0.9, conformal_score=SCORES[method], target_risk=0.25)
    x, labels, rows, fitted = data["x_test"], data["y_test"], np.arange(200), noisy.fitted(model)
    samples = uqjax.sample(model, x, key=KEY)
    probs = noisy.scaled(samples, **fitted["scaling"])
    sets = sets_by_hand(probs, SCORES[method], fitted["conformal"]["threshold"])
    unfamiliar = unfamiliar_by_hand(model, x)
    abstain = unfamiliar | (probs.max(axis=1) < fitted["abstention"]["threshold"])
    assert 0 < abstain.mean() < 1 < sets.sum(axis=1).mean() < 3
    expected = exported.summary(samples) | {"probabilities": probs, "set": sets, "abstain": abstain}
    expected["unfamiliar"] = unfamiliar

    columns = uqjax.predict(model, x)
    in_set = [[name in text.split("|") for name in model.classes] for text in columns["set"]]
    columns |= {"probabilities": noisy.probabilities(columns), "set": np.array(in_set)}
    for found in (columns, *every_way(model, x, tmp_path)):
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-4, err_msg=name)

    results, wrong = uqjax.evaluate(model), probs.argmax(axis=1) != labels
    tested = {name: entry["test"] for name, entry in results["decisions"].items()}
    assert results["calibrated"]["nll"] == pytest.approx(-np.log(probs[rows, labels]).mean(), 1e-4)
    assert results["calibrated"]["error"] == wrong.mean()
    ece = float(metrics.expected_calibration_error(probs, labels))
    assert results["calibrated"]["ece"] == pytest.approx(ece, abs=1e-4)
    assert tested["conformal"] == {
        "coverage": sets[rows, labels].mean(),
        "lowest_class_coverage": min(sets[labels == c, c].mean() for c in range(3)),
        "set_size": sets.sum() / 200,
    }
    assert tested["abstention"] == {"answered": (~abstain).mean(), "risk": wrong[~abstain].mean()}


@each_method
def test_values(method, tmp_path):
    data = noisy.arrays(regression=True)
    model, x, y = trained(method, data, coverage=0.9), data["x_test"], data["y_test"]
    fitted, raw = noisy.fitted(model), exported.summary(uqjax.sample(model, x, key=KEY))
    factor, radius = np.sqrt(fitted["scaling"]["variance_scale"]), fitted["conformal"]["radius"]
    expected = raw | {name: raw[name] * factor for name in raw if name.endswith("std")}
    mean, std = expected["mean"], expected["std"]
    expected |= {"low": mean - radius * std, "high": mean + radius * std}

    columns = uqjax.predict(model, x)
    flags = columns["unfamiliar"]
    columns = {name: np.c_[columns[f"{name}_0"], columns[f"{name}_1"]] for name in expected}
    for found in (columns | {"unfamiliar": flags}, *every_way(model, x, tmp_path)):
        np.testing.assert_array_equal(found["unfamiliar"], unfamiliar_by_hand(model, x))
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, 1e-4, 1e-3, err_msg=name)

    results = uqjax.evaluate(model)
    nll = -stats.norm.logpdf(y, mean, std).sum(axis=1).mean()
    assert results["calibrated"]["nll"] == pytest.approx(nll, rel=1e-4)
    covered = (expected["low"] <= y) & (y <= expected["high"])
    assert results["decisions"]["conformal"]["test"]["coverage"] == pytest.approx(covered.mean())


def test_one_function_computes_them_all(tmp_path, monkeypatch):
    data = noisy.arrays()
    model, usual = trained("deterministic", data), Classification.predict

    def always_uniform(self, samples, *others):
        return usual(self, 0 * samples, *others)

    monkeypatch.setattr(Classification, "predict", always_uniform)
    jax.clear_caches()
    try:
        ways = [each["probabilities"] for each in every_way(model, data["x_test"], tmp_path)]
        ways.append(noisy.probabilities(uqjax.predict(model, data["x_test"])))
        np.testing.assert_allclose(ways, 1 / 3, rtol=1e-5)
        assert uqjax.evaluate(model)["calibrated"]["nll"] == pytest.approx(np.log(3))
    finally:
        jax.clear_caches()


def test_impossible_classes_and_equal_samples():
    logits = np.float32([[[0, -np.inf, 1], [2, 0, -200]]] * 3)
    found = Classification(tuple("abc")).predict(logits, Decisions())
    np.testing.assert_allclose(found.log_probs, special.log_softmax(logits[0], axis=1), rtol=1e-6)
    np.testing.assert_allclose(found.total, stats.entropy(found.probs, axis=1), rtol=1e-5)
    assert found.epistemic.tolist() == [0, 0]

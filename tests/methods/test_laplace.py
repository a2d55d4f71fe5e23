import dataclasses
import types

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import optimize, special, stats

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.machine import devices
from uqjax.methods import laplace

FLAGS = {"key": KEY, "validation_fraction": 0.0, "calibrate": False}
DRAWS = 40_000


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


def weights_of(layer):
    return np.vstack([layer["kernel"], layer["bias"]])


def assert_has_covariance(samples, expected):
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    found = np.cov(np.asarray(samples, float).reshape(len(samples), -1).T)
    np.testing.assert_allclose(found / scale, expected / scale, atol=0.04)


def test_regression_is_bayesian_linear_regression(monkeypatch):
    monkeypatch.setattr(devices, "examples_per_chunk", lambda shape: 48)  # The last batch is short.
    data, x = tiny.lines(), 3 * tiny.lines()["x_test"][:4]
    model = uqjax.fit("laplace", nn.Dense(4), data, prior_precision=30.0, epochs=5, **FLAGS)
    outputs = with_ones(data["x_train"]) @ weights_of(model.member_variables(0)["params"])
    samples = uqjax.sample(model, x, key=KEY, num_samples=DRAWS)
    plain = uqjax.sample(model, x, key=KEY, num_samples=1, sampling_rate=0.0)
    for target, unit in enumerate(data["y_train"].std(axis=0)):
        design, noise = with_ones(data["x_train"]), np.logaddexp(0, outputs[:, 2 + target])
        posterior = np.linalg.inv(design.T / noise @ design + 30 * np.eye(5))
        expected = unit**2 * with_ones(x) @ posterior @ with_ones(x).T
        means = np.asarray(samples.mean[..., target], float)
        assert_has_covariance(means, expected)
        assert (
            abs(means.mean(0) - plain.mean[0, :, target]) < 0.03 * np.diag(expected) ** 0.5
        ).all()
    np.testing.assert_allclose(samples.variance[-1], plain.variance[0], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("hessian", ["full", "kronecker"])
def test_a_classifier_against_the_hessian_of_jax(hessian, monkeypatch):
    data, module = tiny.blobs(), nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(3)])
    monkeypatch.setattr(laplace, "_prior_by_training", lambda start, nll_of: start)
    model = uqjax.fit("laplace", module, data, hessian=hessian, epochs=5, **FLAGS)
    variables = model.member_variables(0)
    weights = weights_of(variables["params"]["layers_2"])
    seen, x = (with_ones(uqjax.features(model, data[name])) for name in ("x_train", "x_test"))

    def loss(logits):
        return optax.softmax_cross_entropy_with_integer_labels(logits, data["y_train"]).sum()

    if hessian == "full":
        curvature = jax.hessian(lambda w: loss(seen @ w))(weights).reshape(15, 15)
    else:
        by_output = jax.hessian(lambda shift: loss(seen @ weights + shift))(jnp.zeros(3))
        curvature = np.kron(seen.T @ seen, by_output / len(seen))

    def precision(prior):
        return np.asarray(curvature, float) + prior * np.eye(15)

    def minus_evidence(prior):
        return prior * (weights**2).sum() + np.linalg.slogdet(precision(prior) / prior)[1]

    best = optimize.minimize_scalar(minus_evidence, bounds=(1e-3, 1e3), method="bounded").x
    assert variables["posterior"]["layers_2"]["prior_precision"] == pytest.approx(best, rel=1e-3)

    to_logits = np.kron(x[:2], np.eye(3))
    joint = to_logits @ np.linalg.inv(precision(best)) @ to_logits.T
    for independent, expected in ((False, joint), (True, joint * np.tile(np.eye(3), (2, 2)))):
        each = tiny.with_noise(model, dataclasses.replace(model.noise, independent=independent))
        samples = uqjax.sample(each, data["x_test"][:2], key=KEY, num_samples=DRAWS)
        assert_has_covariance(samples, expected)
        np.testing.assert_allclose(samples[6] + samples[7], 2 * x[:2] @ weights, atol=1e-4)


@pytest.mark.slow
def test_on_a_trained_run_it_trains_nothing_and_runs_the_hidden_layers_once():
    data, calls = tiny.blobs(), []

    class Body(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.tanh(nn.Dense(3)(x))
            jax.debug.callback(lambda x: calls.append(len(x)), x)
            return x

    plain = uqjax.fit("deterministic", [Body(), nn.Dense(3)], data, epochs=1, **FLAGS)
    model = uqjax.fit("laplace", None, data, init=plain, key=KEY)
    chex.assert_trees_all_equal(*(m.member_variables(0)["params"] for m in (plain, model)))
    jax.effects_barrier()
    calls.clear()
    samples = uqjax.sample(model, data["x_test"], key=KEY, num_samples=200).block_until_ready()
    jax.effects_barrier()
    assert calls == [40]
    assert samples.std(axis=0).min() > 0.01


def test_the_cost_counts_the_hidden_layers_once():
    model = uqjax.fit("laplace", "mlp", tiny.blobs(), epochs=1, **FLAGS)
    cost = uqjax.evaluate(model, tiny.blobs(), key=KEY)["cost"]
    assert cost["prediction_flops"] == 2 * (5 * 64 + 2 * 65 * 64) + 50 * 2 * 65 * 3


@pytest.mark.slow
def test_an_nnx_module_without_a_bias_under_a_strong_prior():
    def build(rngs):
        return nnx.Sequential(
            nnx.Linear(4, 4, rngs=rngs), nnx.Linear(4, 2 * 3, use_bias=False, rngs=rngs)
        )

    data = tiny.lines()
    data |= {name: data[name][:, [0, 1, 0]] for name in ("y_train", "y_test")}
    model = uqjax.fit("laplace", build, data, epochs=1, prior_precision=1e6, **FLAGS)
    # So strong a prior leaves each weight a standard deviation of 0.001.
    lengths = np.linalg.norm(uqjax.features(model, data["x_test"]), axis=1)
    spread = uqjax.sample(model, data["x_test"], key=KEY, num_samples=4000).mean.std(axis=0)
    np.testing.assert_allclose(spread, 1e-3 * np.outer(lengths, data["y_train"].std(0)), rtol=0.06)


def prior_of(model):
    return float(model.member_variables(0)["posterior"]["output"]["linear"]["prior_precision"])


@pytest.mark.parametrize(
    ("nlls", "is_density", "expected"),
    [
        ({0.2: 0.9, 20: 0.8}, False, 20),
        ({0.2: 0.803, 200: 0.8}, False, 0.2),  # A tie, and 0.2 is nearer to 2.
        ({2: 0.1045, 200: 0.1}, False, 200),
        ({2: 0.1045, 200: 0.1}, True, 2),
        ({20: -1.996, 200: -2}, True, 20),
    ],
)
def test_among_priors_that_tie_the_nearest_to_the_start_wins(nlls, is_density, expected):
    def nll_of(priors):
        return jnp.array([nlls.get(round(float(prior), 2), 1.0) for prior in priors])

    found = laplace._prior_by_validation(
        jnp.float32(2), nll_of, laplace._POWERS, is_density=is_density
    )
    assert found == pytest.approx(expected)


def test_a_prior_stops_short_of_infinity():
    def nll_of(priors):
        return 0.1 + 0.2 / priors

    # The spread may cost 0.0005 on validation rows, and 0.0015 on training rows.
    found = laplace._prior_by_validation(1.0, nll_of, laplace._POWERS, is_density=False)
    assert found == pytest.approx(1000)
    assert laplace._prior_by_training(1.0, nll_of) == pytest.approx(10**2.5)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised_networks")
def test_on_the_digits_it_is_no_worse_than_its_network():
    options = {"key": KEY, "calibrate": False, "feature_scores": False}
    plain = uqjax.fit("deterministic", "resnet8", "digits", epochs=15, **options)
    network = uqjax.evaluate(plain, "digits")
    for fraction in (0.1, 0.0):
        model = uqjax.fit(
            "laplace", None, None, init=plain, validation_fraction=fraction, **options
        )
        report = uqjax.evaluate(model, "digits")
        assert report["error"] == network["error"]
        assert report["nll"] < 1.01 * network["nll"] + (0 if fraction else 0.001)
        assert report["ece"] < network["ece"] + 0.005
        assert report["mutual_information"] > 1e-4


@pytest.mark.slow
def test_the_mutual_information_of_a_large_table_is_that_of_the_joint_posterior():
    random = np.random.default_rng(0)
    x = random.normal(size=(20_200, 4)).astype(np.float32)
    data = tiny.with_test_split(x, (x[:, 0] + random.logistic(size=len(x)) > 0).astype(int), 200)
    model = uqjax.fit("laplace", "mlp", data, epochs=1, **FLAGS)
    seen, new = (with_ones(uqjax.features(model, data[name])) for name in ("x_train", "x_test"))
    # With two classes this is logistic regression on the difference of the two columns.
    weights = weights_of(model.member_variables(0)["params"]["output"]["linear"]) @ [-1, 1]
    p, q = special.expit(seen @ weights), special.expit(new @ weights)
    precision = seen.T * (p * (1 - p)) @ seen + prior_of(model) / 2 * np.eye(len(weights))
    variance = (new @ np.linalg.inv(precision) * new).sum(axis=1)
    samples = uqjax.sample(model, data["x_test"], key=KEY, num_samples=2000)
    found = uqjax.metrics.mutual_information(samples, from_logits=True)
    assert found.mean() == pytest.approx((q * (1 - q) * variance / 2).mean(), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("make_data", [tiny.blobs, tiny.lines])
def test_the_chosen_prior_ties_with_the_best_on_the_validation_rows(make_data, monkeypatch):
    scored, choose = {}, laplace._prior_by_validation

    def spy(start, nll_of, powers, **options):
        priors = jnp.array([1.0, 30.0, 1e6])
        scored.update(zip(priors.tolist(), nll_of(priors).tolist(), strict=True))
        return choose(start, nll_of, powers, **options)

    monkeypatch.setattr(laplace, "_prior_by_validation", spy)
    monkeypatch.setattr(laplace, "_NUM_PAIRS", 2000)
    data, options = make_data(), {"key": KEY, "validation_split": "test", "calibrate": False}
    model = uqjax.fit("laplace", "mlp", data, epochs=5, **options)

    def nll(model):
        samples = uqjax.sample(model, data["x_test"], key=KEY, num_samples=4000)
        if model.classes:
            probs = special.softmax(samples, axis=-1).mean(axis=0)
            return -np.log(probs[np.arange(40), data["y_test"]]).mean()
        each = stats.norm.pdf(data["y_test"], samples.mean, np.sqrt(samples.variance)).mean(axis=0)
        return -np.log(each * data["y_train"].std(axis=0) * np.sqrt(2 * np.pi)).mean()

    true = {
        prior: nll(uqjax.fit("laplace", None, data, init=model, prior_precision=prior, **options))
        for prior in scored
    }
    assert scored == pytest.approx(true, rel=0.05, abs=0.01)
    assert nll(model) < min(true.values()) + 0.01


@pytest.mark.slow
def test_the_spread_does_the_job_of_a_temperature_only_if_none_is_fitted():
    random = np.random.default_rng(0)
    x = random.normal(size=(2600, 10)).astype(np.float32)
    y = (3 * x[:, :5] + random.gumbel(size=(len(x), 5))).argmax(axis=1)
    data = tiny.with_test_split(x, y, 2300)
    options = {"key": KEY, "validation_split": "test[:300]", "feature_scores": False}
    options |= {"test_split": "test[300:]"}
    network = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(5)])
    overfit = {"epochs": 200, "optimizer": "adam", "learning_rate": 0.01, "weight_decay": 0}
    model = uqjax.fit("deterministic", network, data, **overfit, **options)
    after = [
        uqjax.fit("laplace", None, data, init=model, calibrate=x, **options) for x in (True, False)
    ]
    test = data["x_test"][300:], data["y_test"][300:]
    plain, scaled, raw = (uqjax.evaluate(each, test) for each in (model, *after))
    assert scaled["calibrated"]["nll"] < 1.005 * plain["calibrated"]["nll"]
    assert 0.001 < scaled["mutual_information"] < raw["mutual_information"] / 2
    assert raw["nll"] < 0.6 * plain["nll"]


def test_the_scored_rows_are_evenly_spaced_over_all_batches(monkeypatch):
    monkeypatch.setattr(laplace, "_MOST_ROWS", 7)
    batches = [(part, None) for part in np.array_split(np.arange(20), 5)]
    forward = types.SimpleNamespace(last_layer=lambda *_: batches)
    rows = [some for *_, some in laplace._with_scored_rows(forward, {}, range(20))]
    assert np.concatenate(rows).tolist() == [0, 3, 6, 9, 12, 15, 18]


def test_each_view_gets_both_halves_of_a_pair():
    data = tiny.images()
    model = uqjax.fit("laplace", "mlp", data, epochs=1, flip=True, prior_precision=1.0, **FLAGS)
    x, options = data["x_test"], {"key": KEY, "mirror": True}
    samples = np.asarray(uqjax.sample(model, x, num_samples=8, **options))
    plain = uqjax.sample(model, x, num_samples=2, sampling_rate=0.0, **options)
    pairs = samples.reshape(2, 2, *plain.shape)
    np.testing.assert_allclose(pairs.mean(axis=1), [plain, plain], atol=1e-4)
    assert abs(pairs[0] - pairs[1]).mean() > 0.1
    np.testing.assert_allclose(
        uqjax.sample(model, x, num_samples=6, **options), samples[:6], atol=1e-4
    )


def test_refusals(monkeypatch):
    with pytest.raises(InputError, match="found 2 such layers"):
        uqjax.fit("laplace", nn.Sequential([nn.Dense(3), nn.Dense(3)]), tiny.blobs(), key=KEY)
    with pytest.raises(InputError, match="straight from one dense layer"):
        uqjax.fit("laplace", nn.Sequential([nn.Dense(3), lambda x: 10 * x]), tiny.blobs(), key=KEY)
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2**20)
    with pytest.raises(InputError, match="Set hessian to kronecker"):
        tiny.job(methods.Laplace(hessian="full"), "mlp", tiny.blobs())
    assert tiny.job(methods.Laplace(hessian="kronecker"), "mlp", tiny.blobs()).num_steps

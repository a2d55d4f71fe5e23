import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import optimize

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.machine import devices

FLAGS = {"key": KEY, "validation_fraction": 0.0}
DRAWS = 20_000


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
def test_a_classifier_against_the_hessian_of_jax(hessian):
    data, module = tiny.blobs(), nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(3)])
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


def test_refusals(monkeypatch):
    with pytest.raises(InputError, match="found 2 such layers"):
        uqjax.fit("laplace", nn.Sequential([nn.Dense(3), nn.Dense(3)]), tiny.blobs(), key=KEY)
    with pytest.raises(InputError, match="straight from one dense layer"):
        uqjax.fit("laplace", nn.Sequential([nn.Dense(3), lambda x: 10 * x]), tiny.blobs(), key=KEY)
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2**20)
    with pytest.raises(InputError, match="Set hessian to kronecker"):
        tiny.job(methods.Laplace(hessian="full"), "mlp", tiny.blobs())
    assert tiny.job(methods.Laplace(hessian="kronecker"), "mlp", tiny.blobs()).num_steps

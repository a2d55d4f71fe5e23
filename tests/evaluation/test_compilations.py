import functools

import jax
import numpy as np
import pytest

import uqjax
from evaluate.benchmark.compilations import count_programs
from tests import tiny
from uqjax import methods, metrics
from uqjax.machine.small_programs import jit_by_size

pytestmark = pytest.mark.slow


def count_scoring(method, data, **options):
    model, options = tiny.random_ensemble(method, "mlp", data), options | {"key": tiny.KEY}
    inputs = data["x_test"]
    validation = inputs + 0.01, data["y_test"]

    def score():
        uqjax.evaluate(model, data, validation=validation, ood=inputs + 3, **options)
        uqjax.predict(model, inputs, **options)

    return count_programs(score)


def assert_no_growth(few, many):
    assert 0 < many["programs"] == few["programs"]
    assert many["lines"] < 1.05 * few["lines"]


def test_the_count_sees_each_new_shape():
    double = jax.jit(lambda x: 2 * x)
    assert count_programs(lambda: [double(np.ones(n)) for n in (1, 2, 2, 3)])["programs"] == 3


def test_more_members_compile_nothing_more():
    counts = (count_scoring(methods.DeepEnsemble(num_members=m), tiny.lines()) for m in (2, 9))
    assert_no_growth(*counts)


def test_more_passes_compile_nothing_more():
    counts = (count_scoring(methods.MCDropout(), tiny.blobs(), num_samples=t) for t in (3, 60))
    assert_no_growth(*counts)


def test_training_more_members_compiles_nothing_more():
    fit = functools.partial(uqjax.fit, "deep_ensemble", "mlp", tiny.lines(), key=tiny.KEY, epochs=1)
    few, many = (count_programs(functools.partial(fit, num_members=m)) for m in (2, 6))
    assert 0 < many["programs"] == few["programs"]


def test_a_smaller_set_shares_the_test_sets_program_and_keeps_its_figures(caplog):
    jax.clear_caches()
    data = tiny.blobs()
    model, inputs = tiny.random_ensemble(methods.MCDropout(), "mlp", data), data["x_test"]
    with jax.log_compiles():
        results = uqjax.evaluate(model, data, key=tiny.KEY, num_samples=7, ood=inputs[:11] + 3)
    assert caplog.text.count("Compiling jit(by_example)") == 2  # With noise, and without.
    samples = uqjax.sample(model, inputs[:11] + 3, key=tiny.KEY, num_samples=7)
    entropy = metrics.predictive_entropy(samples, from_logits=True).mean()
    assert results["ood"]["entropy"] == pytest.approx(float(entropy), rel=1e-5)


@pytest.mark.parametrize("size", [4, 5])
def test_a_program_of_either_size_agrees_with_numpy_under_any_transformation(size):
    power = jit_by_size(lambda x, n: (x**n).sum(), most_values=5, static_argnums=1)
    x = np.linspace(1, 2, size, dtype=np.float32)
    for found in (
        power(x, 3),
        jax.jit(lambda: power(x, 3))(),
        jax.vmap(lambda x: power(x, 3))(x[None]),
    ):
        np.testing.assert_allclose(found, (x**3).sum(), rtol=1e-6)
    np.testing.assert_allclose(jax.grad(power)(x, 3), 3 * x**2, rtol=1e-6)

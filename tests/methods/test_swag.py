import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.machine import devices
from uqjax.machine.stacking import take

DATA = tiny.blobs()
# There are 5 steps in an epoch.
FLAGS = {"key": KEY, "batch_size": 32, "validation_fraction": 0.0}


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0], float)


def rows_of(tree):
    return np.asarray(jax.vmap(lambda each: ravel_pytree(each)[0])(tree), float)


def test_the_gaussian_has_the_mean_and_covariance_of_the_recorded_iterates():
    seen = {}

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Watched(methods.SWAG):
        def after_step(self, variables, step, num_steps):
            weights = ravel_pytree(variables["params"])[0]
            jax.debug.callback(lambda i, w: seen.update({int(i): np.array(w)}), step, weights)
            return super().after_step(variables, step, num_steps)

    method = Watched(num_iterates=5, num_draws=1000)
    found = uqjax.fit(method, nn.Dense(3), DATA, epochs=8, **FLAGS).member_variables(0)
    late = np.array([seen[step] for step in range(20, 40)], float)
    mean, recorded = late.mean(axis=0), late[3::4]
    np.testing.assert_allclose(flat(found["params"]), mean, atol=1e-5)
    np.testing.assert_allclose(flat(found["variance"]), late.var(axis=0), rtol=1e-2)
    np.testing.assert_array_equal(rows_of(found["iterates"]), recorded)

    covariance = (np.diag(late.var(axis=0)) + (recorded - mean).T @ (recorded - mean) / 4) / 2
    whitened = np.linalg.solve(
        np.linalg.cholesky(covariance), (rows_of(found["drawn_params"]) - mean).T
    )
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=0.12)
    np.testing.assert_allclose(np.cov(whitened), np.eye(15), atol=0.16)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(5)(x)
        return nn.Dense(3)(nn.BatchNorm(not train)(x))


@pytest.mark.slow
def test_each_stored_network_has_its_own_batch_statistics_and_is_one_sample():
    data = DATA | {name: DATA[name][:100] for name in ("x_train", "y_train")}
    method = methods.SWAG(num_iterates=3, num_draws=3, posterior_scale=5.0)
    model = uqjax.fit(method, Normalised(), data, epochs=2, augment=lambda key, x: 2 * x, **FLAGS)
    found, samples = model.member_variables(0), uqjax.sample(model, data["x_test"], key=KEY)
    assert len(samples) == 3
    for index, sample in enumerate(samples):
        own = {name: take(found[f"drawn_{name}"], index) for name in ("params", "batch_stats")}
        first, stored = own["params"]["Dense_0"], own["batch_stats"]["BatchNorm_0"]
        hidden = 2 * data["x_train"] @ np.asarray(first["kernel"]) + np.asarray(first["bias"])
        np.testing.assert_allclose(stored["mean"], hidden.mean(axis=0), atol=1e-3)
        np.testing.assert_allclose(stored["var"], hidden.var(axis=0), rtol=1e-3)
        np.testing.assert_allclose(
            sample, Normalised().apply(own, data["x_test"], False), atol=1e-4
        )


@pytest.mark.slow
def test_networks_are_drawn_again_at_another_scale_without_training():
    first = uqjax.fit("swag", "mlp", DATA, epochs=2, num_iterates=3, num_draws=2, **FLAGS)
    again = uqjax.fit("swag", None, DATA, init=first, epochs=0, posterior_scale=2.0, key=KEY)
    narrow, wide = (
        rows_of(v["drawn_params"]) - flat(v["params"])
        for v in (first.member_variables(0), again.member_variables(0))
    )
    assert narrow.std() > 1e-4
    np.testing.assert_allclose(wide, 2 * narrow, atol=1e-6)
    for other in ({"num_iterates": 4}, {"head_depth": 1}):
        with pytest.raises(InputError, match="has 0 steps"):
            uqjax.fit("swag", None, DATA, init=first, epochs=0, key=KEY, **other)


def test_stopping_during_the_burn_in_gives_the_latest_weights_and_no_spread():
    options = {"epochs": 4, "num_iterates": 3, "num_draws": 2, "callback": lambda row: True}
    found = uqjax.fit("swag", nn.Dense(3), DATA, **options, **FLAGS).member_variables(0)
    np.testing.assert_array_equal(rows_of(found["drawn_params"]), [flat(found["params"])] * 2)


def test_the_learning_rate_stays_up():
    training = tiny.job(methods.SWAG(), "resnet8", tiny.images(), batch_size=8).spec.training
    rates = training.learning_rates(100)
    assert [rates(step) for step in (5, 50, 99)] == pytest.approx([0.1, 0.05, 0.05])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"keep_best": True}, "off keep_best"), ({"ema": 0.9}, "off ema"), ({"epochs": 2}, "4 steps")],
)
def test_what_makes_no_sense_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        tiny.job(methods.SWAG(), "mlp", DATA, **options)


def test_what_would_not_fit_is_refused_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr(devices, "memory_bytes", lambda: 2**20)
    with pytest.raises(InputError, match=r"swag would need .* set head_depth"):
        tiny.job(methods.SWAG(), "mlp", DATA)
    assert tiny.job(methods.SWAG(head_depth=0), "mlp", DATA).spec.trunk.stages


@pytest.mark.parametrize(
    ("weights", "expected"), [(10**6, (20, 30)), (22 * 10**6, (7, 10)), (10**9, (4, 4))]
)
def test_a_large_network_gets_fewer_copies(weights, expected):
    shapes = {"params": jax.ShapeDtypeStruct((weights,), np.float32)}
    method = methods.SWAG().adapt(shapes, 0)
    assert (method.num_iterates, method.num_draws) == expected
    assert methods.SWAG(num_draws=12).adapt(shapes, 0).num_draws == 12

import dataclasses

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.models.modules import Mode


def plain_member(ensemble, member):
    """An ordinary network whose kernels are multiplied out in NumPy."""
    variables = jax.device_get(ensemble.member_variables(0))
    params = flatten_dict(variables["params"])
    for layer in [path[:-1] for path in params if path[-1] == "kernel"]:
        r, s = (params.pop((*layer, name))[member] for name in ("in_factors", "out_factors"))
        params[*layer, "kernel"] = params[*layer, "kernel"] * np.outer(r, s)
        if (*layer, "bias") in params:
            params[*layer, "bias"] = (
                params[*layer, "bias"] * s + params.pop((*layer, "biases"))[member]
            )
    spec = dataclasses.replace(ensemble.spec, method=methods.Deterministic())
    layers = spec.network.from_flax(variables | {"params": unflatten_dict(params)})
    return tiny.ensemble_of(spec, [layers])


def with_spread_factors(model, data):
    ensemble = tiny.random_ensemble(methods.BatchEnsemble(ensemble_size=3), model, data)

    def spread(path, leaf):
        return 1 + 4 * leaf if path[-1].key.endswith("factors") else leaf

    return ensemble.replace(heads=jax.tree.map_with_path(spread, ensemble.heads))


@pytest.mark.parametrize(("model", "data"), [("resnet8", tiny.images()), ("resmlp", tiny.lines())])
def test_each_member_is_a_plain_network_with_the_multiplied_out_kernels(model, data):
    ensemble, x = with_spread_factors(model, data), data["x_test"][:7]
    plain = [uqjax.sample(plain_member(ensemble, k), x, key=KEY) for k in range(3)]
    expected = jax.tree.map(lambda *each: np.concatenate(each), *plain)
    assert jax.tree.leaves(expected)[0].std(axis=0).mean() > 0.01
    for sampler in ("loop", "vmap"):
        found = uqjax.sample(ensemble, x, key=KEY, sampler=sampler)
        chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(
        uqjax.features(ensemble, x), uqjax.features(plain_member(ensemble, 0), x), atol=1e-4
    )


def test_in_training_the_members_take_turns_over_the_batch():
    ensemble, x = with_spread_factors("mlp", tiny.blobs()), tiny.blobs()["x_test"][:7]
    mode = Mode(noise=ensemble.spec.method.training_noise(), key=KEY)
    found, _ = ensemble.network.apply(ensemble.member(0), ensemble.scaling(x), mode)
    expected = uqjax.sample(ensemble, x, key=KEY)[np.arange(7) % 3, np.arange(7)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_every_member_counts_equally_and_sees_both_views():
    ensemble, x = with_spread_factors("mlp", tiny.images()), tiny.images()["x_test"]
    one, other = (uqjax.sample(ensemble, view, key=KEY) for view in (x, x[:, :, ::-1]))
    with pytest.warns(UserWarning, match="without flips"):
        both = uqjax.sample(ensemble, x, key=KEY, mirror=True)
    np.testing.assert_allclose(both, np.stack([one, other], 1).reshape(both.shape), atol=1e-5)
    np.testing.assert_array_equal(uqjax.sample(ensemble, x, key=KEY, num_samples=6)[3:], one)
    with pytest.raises(InputError, match="has 3 different samples"):
        uqjax.sample(ensemble, x, key=KEY, num_samples=4)


def test_a_module_of_your_own_trains_the_factors_of_every_member():
    class Module(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.tanh(nn.Dense(8)(inputs=x))
            return nn.Dense(3, use_bias=False)(x)

    with pytest.raises(InputError, match="found neither"):
        uqjax.fit("batch_ensemble", nn.DenseGeneral(3), tiny.blobs(), key=KEY)
    model = uqjax.fit("batch_ensemble", Module(), tiny.blobs(), key=KEY, factor_std=0.0, epochs=2)
    factors = model.member_variables(0)["params"]["Dense_0"]["in_factors"]
    assert (factors != 1).all()
    assert len(np.unique(factors, axis=0)) == 4


def test_factors_start_closer_to_1_on_trained_weights_and_must_train():
    data = tiny.blobs()
    init = tiny.random_ensemble(methods.Deterministic(), "mlp", data)
    assert tiny.job(methods.BatchEnsemble(), "mlp", data).spec.method.factor_std == 0.1
    assert tiny.job(methods.BatchEnsemble(), "mlp", data, init).spec.method.factor_std == 0.03
    with pytest.raises(InputError, match="must train its factors"):
        tiny.job(methods.BatchEnsemble(), "mlp", data, init, epochs=0)
    with pytest.raises(InputError, match="Raise batch_size to 4"):
        tiny.job(methods.BatchEnsemble(), "mlp", data, batch_size=3)
    with pytest.warns(UserWarning, match="give ensemble_size=3"):
        tiny.job(methods.BatchEnsemble(num_members=3), "mlp", data)

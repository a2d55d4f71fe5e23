import flax.linen as nn
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from sklearn.datasets import make_moons
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods, metrics
from uqjax.evaluation.cost import cost
from uqjax.methods.sngp import AMPLITUDE, GaussianProcess


def exact_norm(kernel):
    """The largest singular value. A convolution has those of its kernel's Fourier transform."""
    if kernel.ndim == 4:
        kernel = np.fft.fft2(kernel, (32, 32), axes=(0, 1))
    return np.linalg.svd(kernel, compute_uv=False).max()


@pytest.mark.slow
@pytest.mark.parametrize(("model", "data"), [("resmlp", tiny.blobs()), ("resnet8", tiny.images())])
def test_training_holds_each_hidden_layer_at_the_bound(model, data):
    options = {"spectral_bound": 1.0, "random_features": 16, "epochs": 12, "batch_size": 8}
    trained = uqjax.fit("sngp", model, data, key=KEY, learning_rate=1e-3, **options)
    params = flatten_dict(trained.member_variables(0)["params"])
    norms = [exact_norm(w) for p, w in params.items() if p[-1] == "kernel" and p[0] != "output"]
    assert len(norms) == (9 if model == "resmlp" else 7)
    np.testing.assert_allclose(norms, 1, atol=0.05)


def test_a_layer_within_the_bound_is_left_as_it_is():
    method, random = methods.SNGP(spectral_bound=2.0), np.random.default_rng(0)
    kernel = random.normal(size=(6, 5)).astype(np.float32)
    kernel /= exact_norm(kernel)
    params = {
        "a": {"kernel": kernel},
        "b": {"kernel": 3 * kernel},
        "output": {"kernel": 9 * kernel},
    }
    variables = {"params": params} | method.extra_variables({"params": params})
    for _ in range(50):
        variables = jax.jit(method.after_step)(variables, 0, 1)
    for name, factor in {"a": 1, "b": 2, "output": 9}.items():
        np.testing.assert_allclose(variables["params"][name]["kernel"], factor * kernel, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("data", [tiny.blobs(), tiny.lines()])
def test_the_spread_of_samples_is_that_of_an_exact_gaussian_process(data):
    data = data | {name: data[name][:12] for name in ("x_train", "y_train")}
    options = {"epochs": 1, "validation_fraction": 0.0, "length_scale": 1.5}
    model = uqjax.fit("sngp", "mlp", data, key=KEY, random_features=2048, **options)
    x = data["x_test"][:8] * np.array([0.5, 1, 1, 2, 2, 4, 8, 30])[:, None]
    samples = uqjax.sample(model, x, key=KEY, num_samples=1500)
    noise = np.ones((12, 3))
    if model.classes is None:
        unit = data["y_train"].std(axis=0)
        noise = uqjax.sample(model, data["x_train"], key=KEY, num_samples=1).variance[0] / unit**2
        spread = samples.mean.std(axis=0) / unit
    else:
        spread = samples.std(axis=0)

    seen, new = (uqjax.features(model, inputs) for inputs in (data["x_train"], x))
    kernel = AMPLITUDE**2 * kernels.RBF(1.5 * np.sqrt(seen.shape[1]))
    for column, found in enumerate(spread.T):
        exact = GaussianProcessRegressor(kernel, alpha=np.array(noise[:, column]), optimizer=None)
        expected = exact.fit(seen, np.zeros(12)).predict(new, return_std=True)[1]
        assert expected.max() > 3 * expected.min()
        np.testing.assert_allclose(found, expected, rtol=0.1)


def test_uncertainty_grows_with_the_distance_from_two_moons():
    x, y = make_moons(400, noise=0.1, random_state=0)
    model = uqjax.fit("sngp", "resmlp", (x, y), key=KEY, epochs=30, test_fraction=0.0)
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    rings = [x.mean(axis=0) + r * np.c_[np.cos(angles), np.sin(angles)] for r in (2, 3, 6)]
    samples = uqjax.sample(model, np.concatenate([x[:60], *rings]), key=KEY, num_samples=200)
    assert (samples[:, :60].mean(axis=0).argmax(axis=1) == y[:60]).mean() > 0.98
    entropy = metrics.predictive_entropy(samples, from_logits=True).reshape(4, 60)
    assert (np.diff(entropy.mean(axis=1)) > 0).all()
    # Far away it is unsure in every direction, which a linear output layer never is.
    assert entropy[0].mean() < 0.1
    assert entropy[-1].min() > 0.6


def test_the_length_scale_is_not_among_the_weights_that_init_passes_on():
    x, layers = np.ones((1, 5), np.float32), [GaussianProcess(2, 8, scale) for scale in (1.0, 3.0)]
    variables = layers[0].init(KEY, x)
    np.testing.assert_allclose(
        layers[1].apply(variables, 3 * x), layers[0].apply(variables, x), atol=1e-6
    )


def test_the_cost_counts_the_random_features_once():
    model = tiny.random_ensemble(methods.SNGP(random_features=16), "mlp", tiny.blobs())
    once = 2 * (5 * 64 + 2 * 65 * 64 + 64 * 16)
    assert (
        cost(model, tiny.sampling(model, num_samples=50))["prediction_flops"]
        == once + 50 * 2 * 17 * 3
    )


def test_refusals():
    data = tiny.blobs()
    init = tiny.random_ensemble(methods.Deterministic(), "mlp", data)
    with pytest.raises(InputError, match="must train with these options"):
        tiny.job(methods.SNGP(), "mlp", data, init, epochs=0)
    init = tiny.random_ensemble(methods.SNGP(random_features=8), "mlp", data)
    with pytest.raises(InputError, match="must train with these options"):
        tiny.job(methods.SNGP(random_features=8, length_scale=2.0), "mlp", data, init, epochs=0)
    with pytest.raises(InputError, match="do not carry over to laplace"):
        tiny.job(methods.Laplace(), "mlp", data, init)
    with pytest.raises(InputError, match="Lower random_features"):
        tiny.job(methods.SNGP(random_features=10**6), "mlp", data)
    with pytest.raises(InputError, match="replaces layers"):
        uqjax.fit("sngp", nn.Dense(3), data, key=KEY)

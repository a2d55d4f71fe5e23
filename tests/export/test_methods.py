"""Each method and each kind of layer is in one case at least."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.export.exported import assert_gives, summary
from uqjax import methods

KEY = jax.random.key(7)
pytestmark = pytest.mark.filterwarnings("ignore:This model was trained without flips")


def check(ensemble, data, paths, **sampling):
    x = data["x_train"][:37]
    expected = summary(uqjax.sample(ensemble, x, key=KEY, **sampling))
    assert expected.get("epistemic", expected.get("epistemic_std")).max() > 1e-4
    for path in paths:
        uqjax.export(ensemble, path, key=KEY, **sampling)
        assert_gives(path, x, expected)


def weight_bytes(ensemble):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(ensemble))


def test_mcsd_stores_its_weights_once_for_all_passes_and_views(tmp_path):
    ensemble = tiny.random_ensemble(methods.MCSD(), "resnet8", data := tiny.images())
    paths = tmp_path / "model.onnx", tmp_path / "model.stablehlo"
    check(ensemble, data, paths, num_samples=24, sampling_rate=0.5, views=4)
    assert max(path.stat().st_size for path in paths) < 1.2 * weight_bytes(ensemble)


def test_dropconnect_stores_a_bit_for_each_weight_and_pass(tmp_path):
    ensemble = tiny.random_ensemble(methods.MCDropConnect(), "mlp", data := tiny.lines())
    check(ensemble, data, [path := tmp_path / "model.onnx"], num_samples=32)
    assert path.stat().st_size < 2.5 * weight_bytes(ensemble)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "model", "num_samples"),
    [
        (methods.SubEnsemble(num_members=2, head_depth=1), "dinov2_2x8x2_patch4", None),
        (methods.MCDropout(num_members=2, head_depth=2, dropout="ordinary"), "cnn", 4),
        (methods.BatchEnsemble(ensemble_size=2), "mlp", 4),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_heads_and_members(method, model, num_samples, tmp_path):
    ensemble = tiny.random_ensemble(method, model, data := tiny.images())
    if method.name == "batch_ensemble":  # Its random factors would shrink every layer to nothing.
        grown = lambda path, x: 1 + 5 * x if path[-1].key.endswith("factors") else x  # noqa: E731
        ensemble = ensemble.replace(heads=jax.tree.map_with_path(grown, ensemble.heads))
    check(ensemble, data, [tmp_path / "model.onnx"], num_samples=num_samples)


class Small(nn.Module):
    """A user's module, which asks for the length of its batch."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(not train)(nn.Dense(8)(x.reshape(len(x), -1)))
        return nn.Dense(4)(nn.gelu(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "network"),
    [
        (methods.SBN(), Small()),
        (methods.SWAG(num_iterates=2, num_draws=3), Small()),
        (methods.Laplace(), Small()),
        (methods.SNGP(random_features=16), "mlp"),
    ],
    ids=lambda value: getattr(value, "name", None) or "",
)
def test_methods_that_fit_their_noise(method, network, tmp_path):
    data = tiny.lines()
    ensemble = uqjax.fit(method, network, data, key=KEY, epochs=2, batch_size=32, progress=False)
    check(ensemble, data, [tmp_path / "model.onnx"], num_samples=3)


@dataclasses.dataclass(frozen=True)
class Jitter(methods.Noise):
    def gate(self, key, depth, batch_size):
        return jax.random.uniform(key)

    def on_activation(self, key, x, depth):
        return x + 0.3 * jax.random.normal(key, x.shape[1:])


@pytest.mark.slow
def test_a_users_noise_with_two_hooks(tmp_path):
    ensemble = tiny.random_ensemble(methods.Deterministic(), "resmlp", data := tiny.blobs())
    check(tiny.with_noise(ensemble, Jitter()), data, [tmp_path / "model.onnx"], num_samples=3)


def test_bfloat16_is_exported_in_float32(tmp_path):
    data, method = tiny.blobs(), methods.DeepEnsemble(num_members=2)
    halved = tiny.random_ensemble(method, uqjax.Architecture("mlp", dtype="bfloat16"), data)
    with pytest.warns(UserWarning, match="its export in float32"):
        uqjax.export(halved, path := tmp_path / "model.onnx")
    x = np.float32(data["x_test"])
    samples = uqjax.sample(tiny.random_ensemble(method, "mlp", data), x, key=KEY)
    assert_gives(path, x, summary(samples))


def test_too_much_noise_is_refused_before_it_is_drawn(tmp_path):
    wide = uqjax.Architecture("mlp", width=8)
    ensemble = tiny.random_ensemble(methods.MCDropConnect(), wide, tiny.blobs())
    # 527,872 weights, at a bit each for 40,000 passes.
    with pytest.raises(uqjax.InputError, match=r"2\.46 GiB.*Lower num_samples"):
        uqjax.export(ensemble, tmp_path / "model.onnx", num_samples=40_000)

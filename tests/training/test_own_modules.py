import functools
import subprocess
import sys

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax.layers import Residual, StochasticDepth, stochastic_depth
from uqjax.methods import Noise


class LinenHead(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Dense(16)(x)))
        return nn.Dense(3)(nn.Dropout(0.1, deterministic=not train)(x))


def nnx_head():
    class NNXHead(nnx.Module):
        def __init__(self, rngs):
            self.first, self.last = nnx.Linear(4, 16, rngs=rngs), nnx.Linear(16, 3, rngs=rngs)
            self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
            self.mixing = nnx.Variable(
                jax.random.normal(rngs(), (4, 4))
            )  # Drawn once, never trained.
            self.dropout = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x):
            return self.last(self.dropout(nnx.relu(self.norm(self.first(x @ self.mixing[...])))))

    return NNXHead


@pytest.mark.parametrize("make_head", [LinenHead, nnx_head], ids=["linen", "nnx"])
def test_heads_with_batch_norm_and_dropout_on_a_closure(make_head):
    head = make_head()
    data, offset = tiny.blobs(), jnp.full(4, 100.0)  # Only learned statistics undo this.
    options = {"num_members": 2, "learning_rate": 0.02, "batch_size": 16}
    trunk = jax.tree_util.Partial(lambda x, on: x + offset if on else x, on=True)
    ensemble = uqjax.fit("sub_ensemble", head, data, trunk=trunk, key=KEY, **options)
    logits = uqjax.sample(ensemble, data["x_test"], key=KEY)
    assert (logits.argmax(axis=2) == data["y_test"]).mean() > 0.9
    assert abs(logits[0] - logits[1]).max() > 0.1
    np.testing.assert_array_equal(
        logits, uqjax.sample(ensemble, data["x_test"], key=jax.random.key(1))
    )


@pytest.mark.parametrize(
    ("method", "network", "message"),
    [
        ("mcsd", LinenHead(), "uqjax.monte_carlo"),
        ("sub_ensemble", LinenHead(), "list of stages, or a trained function as trunk="),
        ("deep_ensemble", nn.Dense(5), r"must give \[N, 3\].* gives \(2, 5\)"),
    ],
)
def test_what_cannot_work_is_refused(method, network, message):
    with pytest.raises(uqjax.InputError, match=message):
        uqjax.fit(method, network, tiny.blobs(), key=KEY)


def linen_stages():
    class Branch(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(not train, momentum=0.8, name="norm.1")(nn.Dense(8)(x))
            return nn.Dropout(0.1, deterministic=not train)(nn.relu(x))

    return [nn.Dense(8), Residual(Branch()), Residual(Branch()), nn.Dense(3)]


def nnx_stages():
    def branch(rngs):
        layers = nnx.Linear(8, 8, rngs=rngs), nnx.BatchNorm(8, momentum=0.8, rngs=rngs)
        return nnx.Sequential(*layers, nnx.relu, nnx.Dropout(0.1, rngs=rngs))

    first, last = (functools.partial(nnx.Linear, *sizes) for sizes in ((4, 8), (8, 3)))
    return [first, Residual(branch), Residual(branch), last]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "make_stages"),
    [
        *((method, linen_stages) for method in ("mcsd", "mc_dropout", "sub_ensemble")),
        *((method, nnx_stages) for method in ("mc_dropconnect", "sbn", "sub_ensemble")),
    ],
)
def test_own_stages_resume_load_and_sample_under_any_method(method, make_stages, tmp_path):
    data, x = tiny.blobs(), tiny.blobs()["x_test"]
    options = {"key": KEY, "epochs": 8, "learning_rate": 0.03, "num_members": 2}
    fit = functools.partial(uqjax.fit, method, make_stages(), data, **options)
    with pytest.raises(KeyboardInterrupt):
        fit(workdir=tmp_path, callback=tiny.interrupt_at(3))
    fit(workdir=tmp_path, callback=lambda row: None)
    loaded = uqjax.load(tmp_path, make_stages())
    chex.assert_trees_all_equal(loaded.member(1), fit().member(1))
    assert bool(loaded.trunk) == (method == "sub_ensemble")

    logits = uqjax.sample(loaded, x, key=KEY)
    np.testing.assert_allclose(logits, uqjax.sample(loaded, x, key=KEY, sampler="vmap"), atol=1e-4)
    assert (logits.mean(axis=0).argmax(axis=1) == data["y_test"]).mean() > 0.9
    assert abs(logits[:: 1 if loaded.trunk else 2] - logits[0]).max() > 0.01
    last, plain = loaded.member_variables(0)["params"]["output"], tiny.with_noise(loaded, Noise())
    np.testing.assert_allclose(
        uqjax.features(loaded, x) @ last["kernel"] + last["bias"],
        uqjax.sample(plain, x, key=KEY)[0],
        atol=1e-4,
    )


def test_one_module_on_a_trunk_is_saved_grown_and_applied_by_flax(tmp_path):
    data, x, head = tiny.blobs(), tiny.blobs()["x_test"], LinenHead()
    trunk = jax.tree_util.Partial(lambda scale, x: scale * x, jnp.arange(1.0, 5))
    fit = functools.partial(uqjax.fit, "sub_ensemble", data=data, key=KEY)
    uqjax.save(fit(head, trunk=trunk, epochs=2, num_members=2), tmp_path)
    loaded = uqjax.load(tmp_path, head, trunk=trunk)
    grown = fit(None, init=loaded, num_members=3)
    chex.assert_trees_all_equal(grown.member_variables(1), loaded.member_variables(1))
    for member, logits in enumerate(uqjax.sample(grown, x, key=KEY)):
        expected = head.apply(grown.member_variables(member), trunk(x), train=False)
        np.testing.assert_allclose(logits, expected, atol=1e-5)

    assert "LinenHead on a trunk" in tiny.command("evaluate", workdir=tmp_path).message
    with pytest.raises(uqjax.InputError, match=r"does not fit your own modules \(Dense"):
        uqjax.load(tmp_path, nn.Dense(3), trunk=trunk)
    with pytest.raises(uqjax.InputError, match="same network and trunk"):
        uqjax.load(tmp_path, head)
    other = jax.tree.map(lambda scale: scale + 1, trunk)
    with pytest.raises(uqjax.InputError, match=r"the given trunk\) has changed"):
        fit(head, trunk=other, workdir=tmp_path)


@pytest.mark.slow
def test_own_modules_train_on_several_devices_as_on_one():
    script = """if True:
        import jax, uqjax
        from tests import tiny
        from tests.training.test_own_modules import linen_stages
        for spread in (False, True):
            options = {"epochs": 2, "num_members": 3, "spread_members": spread, "key": tiny.KEY}
            ensemble = uqjax.fit("sub_ensemble", linen_stages(), tiny.blobs(), **options)
            print(jax.device_count(), *(row["loss"] for row in ensemble.history))
    """
    options = {"cwd": tiny.ROOT, "env": tiny.environment(4), "text": True}
    output = subprocess.check_output([sys.executable, "-c", script], **options)
    one = uqjax.fit("sub_ensemble", linen_stages(), tiny.blobs(), key=KEY, epochs=2, num_members=3)
    expected = sorted([4, *(row["loss"] for row in one.history)])
    np.testing.assert_allclose(np.sort(np.loadtxt(output.splitlines())), [expected] * 2, rtol=1e-4)


def linen(key, x, train):
    return StochasticDepth(0.2).apply({}, x, train=train, rngs={"stochastic_depth": key})


def test_a_built_nnx_module_is_refused():
    built = nnx_head()(nnx.Rngs(0))
    with pytest.raises(uqjax.InputError, match="own first weights"):
        uqjax.fit("deep_ensemble", built, tiny.blobs(), key=KEY)


@pytest.mark.slow
def test_nnx_is_imported_only_on_use():
    code = "import sys, uqjax.cli.train, uqjax.layers; print('flax.nnx' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tiny.ROOT).strip() == b"False"


def with_nnx(key, x, train):
    layer = uqjax.layers.NNXStochasticDepth(0.2)
    layer.train() if train else layer.eval()
    return layer(x, rngs=nnx.Rngs(key))


def plain(key, x, train):
    return stochastic_depth(x, 0.2, key=key, per_example=train)


@pytest.mark.parametrize("layer", [linen, with_nnx, plain])
@pytest.mark.parametrize("train", [True, False])
def test_a_branch_is_kept_whole_and_scaled(layer, train):
    gates = uqjax.monte_carlo(
        lambda k: layer(k, jnp.ones((4, 3)), train), key=KEY, num_samples=2000
    )
    assert set(np.unique(gates)) == {0, 1.25}
    assert (gates == 0).mean() == pytest.approx(0.2, abs=0.03)
    assert (gates == gates[..., :1]).all()
    assert (gates == gates[:, :1]).all() != train


def test_layers_keep_the_branch_without_a_key_and_refuse_to_train_without_one():
    x, layer = jnp.ones(3), uqjax.layers.NNXStochasticDepth(0.9)
    for train in (lambda: layer(x), lambda: StochasticDepth(0.9).apply({}, x, train=True)):
        with pytest.raises(uqjax.InputError, match="needs rngs"):
            train()
    layer.eval()
    assert layer(x).tolist() == StochasticDepth(0.9).apply({}, x).tolist() == [1, 1, 1]


def test_monte_carlo_equals_a_loop():
    def noisy(key, tree):
        return {"y": tree["x"] + jax.random.normal(key, (2,))}

    tree = {"x": jnp.array([1.0, 2.0])}
    expected = [noisy(jax.random.fold_in(KEY, s), tree)["y"] for s in range(7)]
    samples = uqjax.monte_carlo(noisy, tree, key=KEY, num_samples=7, chunk_size=3)
    np.testing.assert_allclose(samples["y"], expected, rtol=1e-6)
